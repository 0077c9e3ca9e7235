import subprocess
import sys

import onnx

PROGRAM = """
import sys
from mowork.cli import main

code = main()
print(code, "sympy" in sys.modules)
import onnx_ir, sympy

size = onnx_ir.SymbolicDim("max(a, 2) + floor(b / 2)")
print(size.evaluate({"a": 1, "b": 7}), onnx_ir.SymbolicDim(sympy.Symbol("n") + 1), sympy.Max is onnx_ir._core.sympy.Max)
"""


def test_a_command_runs_without_sympy_and_leaves_it_usable(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    done = subprocess.run([sys.executable, "-c", PROGRAM, "diff", path, path], capture_output=True, text=True)
    assert done.stdout.splitlines()[-2:] == ["0 False", "5 n + 1 True"], done.stderr
