import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import noise, parse, run

import mowork
from mowork import MoworkError
from mowork.cli import main
from mowork.graph import tensorflow
from mowork.state import State
from mowork.workers import ONNX_RUNTIME

pytestmark = pytest.mark.usefixtures("scratch")

READS = "m.json --recipe r.json --define own.py --labels labels.json --sample pictures --preprocessing mean=mean.png"


@pytest.fixture
def inputs():
    text = "g (float[1,3,8,8] x) => (float[1,16,6,6] y) { i = Identity(x)  y = Conv(i, w) }"
    model = parse(text, w=noise(16, 3, 3, 3))
    mowork.Workbench(model).enable("cleanup").recipe.save("r.json")
    onnx.save(model, "m.json", save_as_external_data=True, location="weights.bin")
    Path("pictures/deep").mkdir(parents=True)
    for name in ("pictures/a.png", "pictures/deep/z.png", "mean.png"):
        Image.new("RGB", (8, 8)).save(name)
    Path("labels.json").write_text('["a", "b"]')
    Path("config.json").write_text('{"height": 8, "width": 8}')
    Path("own.py").write_text("# nothing\n")
    os.link("labels.json", "alias.json")
    return contents()


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_no_output_replaces_what_the_command_reads(inputs, monkeypatch, capsys):
    monkeypatch.setattr(State, "compare", None)  # Nothing may run first.
    for victim in inputs:
        for option in ("-o", "--json", "--report", "--save-recipe"):
            words = [
                *READS.split(),
                "--apply",
                "remove-preprocessor",
                "config=config.json",
                f"{option}={victim}",
            ]
            assert main(["rewrite", *words]) == 2
            message = capsys.readouterr().err
            assert "never overwritten" in message or "not a text file" in message
    assert main(["draw", "m.json", "--preprocessing", "mean=mean.png", "-o", "mean.png"]) == 2
    assert contents() == inputs


@pytest.mark.parametrize(
    "options",
    [
        "-o a.json --json ./a.json",
        "--report a --save-recipe a",
        "-o a.onnx --report no/r.html",
        "-o a.ort",
        "--counterexample a",
    ],
)
def test_bad_outputs_are_refused_before_the_model_is_opened(options, monkeypatch):
    monkeypatch.setattr(State, "open", None)
    assert main(["rewrite", "example:shapes", "--apply", "relu1", *options.split()]) == 2
    assert not contents()


def test_no_output_replaces_what_the_workbench_read(inputs):
    bench = mowork.Workbench("m.json", "pictures", recipe="r.json")
    bench.labels, bench.preprocessing = "labels.json", {"mean": "mean.png"}
    bench.enable("remove-preprocessor", config="config.json")
    for victim in inputs.keys() - {Path("own.py")}:
        for write in (bench.save, bench.report, bench.draw, *[bench.recipe.save] * (victim.name != "r.json")):
            with pytest.raises(MoworkError, match=r"never overwritten|not a text file"):
                write(victim)
    assert contents() == inputs
    bench.recipe.save("r.json")
    assert "remove-preprocessor" in mowork.Recipe.load("r.json")


def test_a_saved_models_files_are_kept(inputs, monkeypatch):
    names = ["saved_model.pb", "fingerprint.pb", "variables/variables.index", "assets/words/a.txt"]
    for path in (Path("saved", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    monkeypatch.setattr(tensorflow, "convert", lambda *_: Path("m.json").absolute())
    bench = mowork.Workbench("saved")
    for name in names:
        with pytest.raises(MoworkError, match="belongs to the source model"):
            bench.save(Path("saved", name))


def test_the_search_writes_a_counterexample_that_reads_back(capsys):
    header = "g (float[4] file) => (float[4] y) "
    onnx.save(parse(header + "{ y = Min(file, top) }", top=np.float32(60)), "a.onnx")
    onnx.save(parse(header + "{ y = Identity(file) }"), "b.onnx")
    command = ["diff", "a.onnx", "b.onnx", "--json"]
    assert main([*command, "--no-search", "--counterexample", "c.npz"]) == 0
    assert "no search" in json.loads(capsys.readouterr().out)["tried"] and not Path("c.npz").exists()
    assert main([*command, "--counterexample", "c.npz"]) == 1
    assert json.loads(capsys.readouterr().out)["counterexample_file"] == "c.npz"
    feeds = dict(np.load("c.npz"))
    assert (run("a.onnx", feeds)["y"] != run("b.onnx", feeds)["y"]).any()
    assert main([*command, "--no-search", "--sample", "c.npz"]) == 1


def test_no_search_holds_for_saving_and_the_report(monkeypatch):
    monkeypatch.setattr("mowork.state.search_for_faults", None)
    options = ["--no-search", "-o", "a.onnx", "--report", "r.html"]
    assert main(["rewrite", "example:shapes", "--apply", "relu1", *options]) == 0
    assert Path("a.onnx").exists()


@pytest.mark.parametrize("search", [[], ["--no-search"]])
def test_an_unchecked_edit_fails_strict_and_is_saved_only_by_force(search):
    text = (
        '<ir_version: 8, opset_import: ["": 17, "own": 1]> g (float[4] x) => (float[4] y) { y = own.Odd(x) }'
    )
    onnx.save(parse(text), "m.onnx")
    Path("own.py").write_text(
        "import mowork\n@mowork.rewrite\ndef swap(model):\n    (node,) = model.nodes()\n"
        "    yield mowork.Edit(node, mowork.op('Neg', node.inputs[0]))\n"
    )
    command = ["rewrite", "m.onnx", "--define", "own.py", "--apply", "swap", *search]
    assert main(command) == 0 and main([*command, "--strict"]) == 1
    assert main([*command, "-o", "a.onnx"]) == 1 and not Path("a.onnx").exists()
    assert main([*command, "-o", "a.onnx", "--force"]) == 1 and Path("a.onnx").exists()


def test_drawing_starts_no_runtime(monkeypatch):
    monkeypatch.setattr(ONNX_RUNTIME, "workers", set())
    monkeypatch.setattr(ONNX_RUNTIME, "_start", None)
    assert main(["draw", "example:shapes", "--apply", "relu1", "-o", "a.svg"]) == 0


def test_a_narrow_pipe_is_no_failure():
    command = [
        sys.executable,
        "-m",
        "mowork",
        "rewrite",
        "example:shapes",
        "--apply",
        "relu1",
        "-o",
        "модель.onnx",
    ]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert done.returncode == 0 and b"Wrote \\u043c" in done.stdout
