import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import noise, parse, run

from mowork import Edit, MoworkError, Runtime, Workbench, op
from mowork.cli import main
from mowork.graph import saving


def model(body, outputs="float[N,4] y", **weights):
    return parse(f"g (float[N,4] x) => ({outputs}) {{{body}}}", **weights)


def scaled(factor, middle="b"):
    return model(f"a = Tanh(x) {middle} = MatMul(a, w) y = Sin({middle})", w=noise(4, 4) * np.float32(factor))


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def script(folder):
    """With mowork and onnx out of reach."""
    code = "import runpy, sys; sys.modules.update(mowork=None, onnx=None); runpy.run_path(sys.argv[1])"
    done = subprocess.run(
        [sys.executable, "-c", code, folder / "reproduce.py"], capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout


def shows(bench, folder):
    code, said = script(bench.reproducer(folder))
    assert code == 1 and "agree" not in said
    return operators(folder / "after.onnx")


def test_the_fault_alone_is_written_and_the_script_tells_it_from_a_sound_pair(tmp_path):
    assert shows(Workbench(scaled(1), against=scaled(1.1, "other")), tmp_path) == ["MatMul"]
    feeds = dict(np.load(tmp_path / "inputs.npz"))
    (old,), (new,) = (run(tmp_path / f"{side}.onnx", feeds).values() for side in ("before", "after"))
    np.testing.assert_allclose(new, old * 1.1, 1e-4)
    onnx.checker.check_model(tmp_path / "after.onnx", full_check=True)
    (tmp_path / "after.onnx").write_bytes((tmp_path / "before.onnx").read_bytes())
    assert script(tmp_path)[0] == 0


@pytest.mark.parametrize(("first", "verdict"), [("Neg(x)", "diverged"), ("MatMul(x, w)", "suspect")])
def test_a_fault_of_the_search(tmp_path, first, verdict):
    def capped(graph):
        for node in graph.nodes("Relu"):
            yield Edit(node, op("Clip", node.inputs[0], np.float32(0), np.float32(50)))

    original = model(f"a = {first} r = Relu(a) y = Neg(r)", w=noise(4, 4) * np.float32(1e-20))
    bench = Workbench(original).enable(capped)
    assert (bench.compare(search=False).verdict, bench.compare().verdict) == ("identical", verdict)
    assert shows(bench, tmp_path) == ["Clip"]


def test_a_fault_in_a_late_iteration_of_a_body(tmp_path):
    def looping(limit):
        return model(
            "y = Loop(n, , x) <body = b (int64 i, bool go, float[N,4] v) => (bool on, float[N,4] u) "
            "{on = Identity(go) s = Add(v, ten) m = Min(s, limit) u = Identity(m)}>",
            n=np.array(5),
            ten=np.float32(10),
            limit=np.float32(limit),
        )

    assert shows(Workbench(looping(100), against=looping(35)), tmp_path) == ["Min"]


def test_a_side_that_fails_at_another_size(tmp_path):
    sides = [model("a = Neg(x) y = Reshape(a, s)", s=[size, 4]) for size in (-1, 1)]
    assert shows(Workbench(sides[0], against=sides[1]), tmp_path) == ["Reshape"]


def test_an_overflow_in_float16_shows_as_one(tmp_path):
    wide = model("a = Exp(x) m = Mul(a, k) y = Div(m, k)", k=np.float32(6e4))
    narrow = model(
        "a = Exp(x) h = Cast<to = 10>(a) m = Mul(h, j) f = Cast<to = 1>(m) y = Div(f, k)",
        j=np.float16(6e4),
        k=np.float32(6e4),
    )
    code, said = script(Workbench(wide, against=narrow).reproducer(tmp_path))
    assert code == 1 and ": inf instead of" in said and "Exp" not in operators(tmp_path / "after.onnx")


def test_a_model_that_fails_where_a_function_does_not(tmp_path):
    baked = model("a = Neg(x) y = Reshape(a, s)", s=[1, 4])
    assert shows(Workbench(baked, against=np.negative), tmp_path) == ["Reshape"]


def test_a_lost_output(tmp_path):
    both = model("y = Neg(x) z = Abs(x)", "float[N,4] y, float[N,4] z")
    assert shows(Workbench(both, against=model("y = Neg(x)")), tmp_path) == ["Neg"]


def test_sides_that_are_fed_differently(tmp_path):
    picture = parse("g (float[1,3,8,8] x) => (float[1,3,8,8] y) {y = Neg(x)}")
    bench = Workbench(picture, preprocessing={"std": 2}, against=picture, against_preprocessing={"std": 3})
    assert shows(bench, tmp_path) in ([], ["Neg"])


def test_two_runtimes(tmp_path):
    fused = model(
        "a = Neg(x) r = Div(one, a) m = Mul(r, k) y = Neg(m)", one=np.float32(1), k=np.full(4, 1e-9, "f")
    )
    bench = Workbench(fused, {"x": np.array([[1e-39, 1, 2, 3]], "f")}, against=Runtime(optimize=True))
    assert shows(bench, tmp_path) == ["Div", "Mul"]


def test_a_function_leaves_its_result_in_place_of_a_model(tmp_path):
    Workbench(scaled(1), against=scaled(2)).reproducer(tmp_path)
    assert shows(Workbench(model("y = Tanh(x)"), against=np.sin), tmp_path) == ["Tanh"]
    assert {file.name for file in tmp_path.iterdir()} == {
        "after.onnx",
        "expected.npz",
        "inputs.npz",
        "reproduce.py",
    }


def test_names_stay_text(tmp_path):
    second = scaled(2)
    second.graph.node[1].name = '\'"""\nraise SystemExit(7)\n# \\ é'
    assert shows(Workbench(scaled(1), against=second), tmp_path) == ["MatMul"]


def test_only_an_unedited_reproducer_is_replaced(tmp_path):
    bench = Workbench(scaled(1), against=scaled(2))
    folder = bench.reproducer(bench.reproducer(tmp_path / "case"))
    with pytest.raises(MoworkError, match="source model"):
        Workbench(folder / "before.onnx", against=folder / "after.onnx").reproducer(folder)
    (folder / "after.onnx").write_bytes(b"mine")
    (tmp_path / "inputs.npz").write_bytes(b"mine")
    for taken in (folder, tmp_path, tmp_path / "inputs.npz"):
        with pytest.raises(MoworkError, match=r"unedited|is a file"):
            bench.reproducer(taken)
    assert (folder / "after.onnx").read_bytes() == (tmp_path / "inputs.npz").read_bytes() == b"mine"
    with pytest.raises(MoworkError, match="no divergence"):
        Workbench(scaled(1), against=scaled(1)).reproducer(tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_the_command_takes_a_reference_and_writes_a_reproducer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    onnx.save(model("y = Tanh(x)"), "m.onnx")
    (tmp_path / "ref.py").write_text("from numpy import sin, tanh")
    assert [main(["diff", "m.onnx", b]) for b in ("ref.py:tanh", "runtime:optimize", "ref.py:cos")] == [
        0,
        0,
        2,
    ]
    assert main(["diff", "m.onnx", "ref.py:sin", "--report", "ref.py"]) == 2
    assert main(["diff", "m.onnx", "ref.py:sin", "--reproducer", "case", "--report", "case"]) == 2
    capsys.readouterr()
    assert main(["diff", "m.onnx", "ref.py:sin", "--reproducer", "case", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["reproducer"] == "case" and script(tmp_path / "case")[0] == 1


def test_too_many_weights_are_refused_by_name_and_nothing_is_written(tmp_path, monkeypatch):
    bench = Workbench(scaled(1), against=scaled(2))
    assert bench.compare().verdict == "diverged"
    monkeypatch.setattr(saving, "_PROTOBUF_LIMIT", 10)
    with pytest.raises(MoworkError, match="more than 2 GB of weights, the limit"):
        bench.reproducer(tmp_path / "case")
    assert not list(tmp_path.iterdir())
