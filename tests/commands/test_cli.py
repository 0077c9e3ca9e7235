import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import TRAPS, run

import mowork
from mowork.cli import main
from mowork.commands.lab import copy_notebooks
from mowork.commands.opening import read_settings

pytestmark = pytest.mark.usefixtures("scratch")

BROKEN = """
import mowork

@mowork.rewrite
def halve(model):
    node = model.nodes("Conv")[0]
    yield mowork.Edit(node, mowork.op("Mul", node.outputs[0], 0.5))
"""


def test_rewrite_saves_a_model_and_a_recipe_that_repeats_it(tmp_path, capsys):
    apply = "--apply mean-std --apply input-format dtype=uint8 layout=NHWC --apply fold-batchnorm,fold-preprocessing"
    assert (
        main(f"rewrite example:classifier {apply} -o a.onnx --save-recipe r.json --report r.html".split())
        == 0
    )
    assert "caller must now" in capsys.readouterr().out and (tmp_path / "r.html").exists()
    assert main(["rewrite", "example:classifier", "--recipe", "r.json", "-o", "b.onnx", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["saved"], result["first_divergence"], len(result["outputs"])) == ("b.onnx", None, 1)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    frame = mowork.examples.picture("blue circle", height=32, width=32)
    (scores,) = run("b.onnx", {"image": frame[None]}).values()
    assert mowork.examples.LABELS[np.argmax(scores)] == "blue circle"


def test_a_diverged_rewrite_fails_and_saves_nothing_unless_forced(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(BROKEN)
    command = ["rewrite", "example:shapes", "--define", "mine.py", "--apply", "halve", "-o", "out.onnx"]
    assert main([*command, "--json", "result.json"]) == 1 and not (tmp_path / "out.onnx").exists()
    assert json.loads((tmp_path / "result.json").read_text())["first_divergence"]["rewrite"] == "halve"
    assert main([*command, "--force"]) == 1
    capsys.readouterr()
    assert main(["diff", "example:shapes", "out.onnx"]) == 1
    assert "first differ at" in capsys.readouterr().out


def test_diff_exit_codes(capsys):
    model = onnx.load(TRAPS / "relu1_chain.onnx")
    mowork.Workbench(model).enable("relu1").save("b.onnx")
    assert main(["diff", "--json", str(TRAPS / "relu1_chain.onnx"), "b.onnx"]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "identical"
    model.graph.node[0].op_type = "Unheard"
    onnx.save(model, "c.onnx")
    assert main(["diff", "b.onnx", "c.onnx"]) == 1
    assert main(["diff", "c.onnx", "b.onnx"]) == 3
    assert "c.onnx cannot run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("suffix", "start"), [("svg", b"<svg"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")]
)
def test_draw(tmp_path, suffix, start):
    assert main(["draw", "example:shapes", "--apply", "relu1", "-o", f"graph.{suffix}"]) == 0
    assert (tmp_path / f"graph.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rewrite missing.onnx --apply relu1", "No such file"),
        ("rewrite example:shapes --apply relu", "Did you mean 'relu1'"),
        ("rewrite example:shapes -o out.onnx", "--apply with one of"),
        ("rewrite example:shapes --define none.py", "none.py failed"),
        ("draw example:shapes -o graph.bmp", "svg"),
        ("lab missing.onnx", "no model at"),
    ],
)
def test_bad_input_is_one_plain_line(tmp_path, capsys, command, message):
    assert main(command.split()) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "mean-std mean=1, 2, 3 std=[4 5 6]",
        "mean-std:mean=1, 2, 3,std=[4 5 6]",
        " mean-std; mean = 1, 2, 3; std=[4 5 6]",
    ],
)
def test_parameters_as_people_type_them(text):
    assert read_settings(text) == ("mean-std", {"mean": "1, 2, 3", "std": "[4 5 6]"})


def test_lab_brings_the_notebooks_and_keeps_edits(tmp_path):
    copy_notebooks(tmp_path / "notes")
    (tmp_path / "notes/workbench.ipynb").write_text("my work")
    copy_notebooks(tmp_path / "notes")
    assert (tmp_path / "notes/workbench.ipynb").read_text() == "my work"


def test_help_starts_without_the_graph_libraries():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mowork", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rsplit("|", 1)[-1].strip() for line in result.stderr.splitlines()}
    assert "mowork.cli" in imported and not imported & {
        "onnx",
        "onnx_ir",
        "onnxruntime",
        "networkx",
        "graphviz",
    }


def test_a_rewrite_that_changes_nothing_warns_or_with_strict_fails(tmp_path, capsys):
    command = ["rewrite", "example:classifier", "--apply", "input-format", "dtype=uint8", "-o", "out.onnx"]
    assert main([*command, "--strict"]) == 1 and not (tmp_path / "out.onnx").exists()
    assert main(command) == 0 and "input-format changed nothing" in capsys.readouterr().err


def test_the_simplifying_rewrites_that_find_nothing_share_one_line(capsys):
    assert main(["rewrite", "example:classifier", "--simplify", "--no-search"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "fold-batchnorm: 3 applied" in lines
    (line,) = (line for line in lines if "gelu" in line or "prelu" in line)
    assert line.startswith("Nothing to simplify for")
