"""TensorFlow is imported only in child processes, here as in mowork."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import noise, parse, run

import mowork
from mowork import MoworkError, Workbench
from mowork.graph import tensorflow as importer
from mowork.graph.tensorflow import convert, is_tensorflow
from mowork.ui.widget import widget_of

MAKE = """
import tensorflow as tf
v1 = tf.compat.v1

class Model(tf.Module):
    def __init__(self):
        self.gain = tf.Variable([1.0, 2.0, 3.0])

spec, model = tf.TensorSpec([None, 3], name="x"), Model()
signatures = {
    "another": tf.function(lambda x: {"y": -x}).get_concrete_function(spec),
    "serving_default": tf.function(lambda x: {"y": x * model.gain}).get_concrete_function(spec),
}
tf.saved_model.save(model, "saved", signatures)

with tf.Graph().as_default() as graph:
    x, y = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.float32, [None, 3], "y")
    total = tf.add(x, y) * v1.placeholder_with_default(2.0, [], "gain")
    tf.math.top_k(total, 2, name="best")
    tf.nn.relu(total, name="positive")
    v1.summary.scalar("mean", tf.reduce_mean(total))
    v1.assert_less(x, 99.0)
    tf.constant(1.0, name="stray")
    open("FROZEN.PB", "wb").write(graph.as_graph_def().SerializeToString())
    x * v1.Variable(1.0)
    open("unfrozen.pb", "wb").write(graph.as_graph_def().SerializeToString())
"""
TFLITE = b"\x1c\0\0\0TFL3"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MOWORK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def made(tensorflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorflow")
    subprocess.run([sys.executable, "-c", MAKE], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def tflite(tmp_path):
    (tmp_path / "broken.TFLITE").write_bytes(TFLITE)
    return tmp_path / "broken.TFLITE"


def quiet(_):
    pass


def test_an_onnx_model_named_pb_is_not_tensorflow(tmp_path, tflite):
    onnx.save(parse("g (float[1] x) => (float[1] y) { y = Relu (x) }"), tmp_path / "saved_model.pb")
    assert not is_tensorflow(tmp_path / "saved_model.pb")
    assert not is_tensorflow(tmp_path / "missing.pb")
    assert is_tensorflow(tflite)


def test_without_the_extra_the_error_gives_the_command(tflite, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(MoworkError, match=r'pip install "\.\[tensorflow\]"'):
        convert(tflite, quiet)


def test_a_frozen_graph_s_inputs_and_outputs_are_found(made):
    x, y = noise(2, 3), noise(2, 3, seed=1)
    found = run(convert(made / "FROZEN.PB", quiet), {"x:0": x, "y:0": y})
    assert list(found) == ["best:0", "best:1", "positive:0"]
    np.testing.assert_allclose(found["positive:0"], np.maximum(2 * (x + y), 0))


def test_a_frozen_graph_opens_through_the_widget(made):
    bench = mowork.Workbench()
    widget = widget_of(bench)
    widget.click("drawer", "open")
    widget.drawers["open"].model.value = str(made / "FROZEN.PB")
    assert widget.scheduler.wait_until_idle(300)
    assert "FROZEN.PB" in widget.heading.value
    assert "Relu" in widget.viewer._opening["picture"]["panes"][0]
    assert 'data-verdict="identical"' in widget.verdict.panel.value
    assert "positive:0" in widget.tabs.content.value


def test_a_saved_model_is_converted_once_wherever_it_lies(made, tmp_path, cache):
    stages = []
    converted = convert(made / "saved", stages.append)
    assert run(converted, {"x": np.ones((1, 3), np.float32)})["y"].tolist() == [[1, 2, 3]]
    assert str(made).encode() not in converted.read_bytes()
    copy = shutil.copytree(made / "saved", tmp_path / "copy")
    assert convert(copy / "saved_model.pb", stages.append) == converted
    assert len(stages) == 4
    assert list(cache.iterdir()) == [converted]

    (copy / "variables" / "variables.index").write_bytes(b"other weights")
    with pytest.raises(MoworkError, match="Cannot convert the SavedModel"):
        convert(copy, quiet)


def test_an_unfrozen_graph_is_told_to_freeze(made):
    with pytest.raises(MoworkError, match="Freeze the graph"):
        convert(made / "unfrozen.pb", quiet)


def test_a_broken_file_is_reported_and_not_cached(tensorflow, tflite, cache):
    with pytest.raises(MoworkError, match="damaged"):
        convert(tflite, quiet)
    assert not list(cache.iterdir())


def test_an_interrupt_ends_the_worker(tensorflow, tflite, monkeypatch):
    workers, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: workers.append(start(*a, **k)) or workers[-1])

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(tflite, interrupt)
    assert workers[0].poll() is not None


def test_the_worker_ends_when_its_parent_is_gone(tensorflow, tflite):
    command = [sys.executable, "-P", importer.WORKER, "TFLite file", tflite]
    worker = subprocess.run(command, input=b"", capture_output=True)
    assert worker.returncode == 1
    assert b"2 of 4" not in worker.stdout


@pytest.mark.parametrize("name", ["blazeface_short_range_fp16", "resnet8_cifar10_float", "vww_96_int8"])
def test_tflite_files_agree_with_tflite_s_own_interpreter(tensorflow, corpus, tmp_path, name):
    interpret = """
import sys, numpy as np, tensorflow as tf
lite = tf.lite.Interpreter(sys.argv[1])
lite.allocate_tensors()
(fed,) = lite.get_input_details()
top = 100 if fed["dtype"] == np.int8 else 1
x = np.random.default_rng(0).uniform(0, top, fed["shape"]).astype(fed["dtype"])
lite.set_tensor(fed["index"], x)
lite.invoke()
np.savez(sys.argv[2], **{t["name"]: lite.get_tensor(t["index"]) for t in [fed, *lite.get_output_details()]})
"""
    source, answers = corpus / "tflite" / f"{name}.tflite", tmp_path / "answers.npz"
    subprocess.run([sys.executable, "-c", interpret, source, answers], check=True, capture_output=True)
    (fed, x), *expected = np.load(answers).items()
    found = run(convert(source, quiet), {fed: x})
    for output, values in expected:
        np.testing.assert_allclose(found[output], values, rtol=1e-3, atol=3 if "int8" in name else 1e-3)


def test_a_frozen_detector_opens_and_loses_its_preprocessor(tensorflow, corpus, tmp_path):
    bench = Workbench(
        corpus / "detectors/ssdlite_pedestrian/frozen.pb", sample=corpus / "photos/astronaut.png"
    )
    bench.enable("remove-preprocessor", dtype="float32")
    bench.save(tmp_path / "detector.onnx")
    assert bench.feeds()["image_tensor:0"].shape == (1, 300, 300, 3)
    scores = run(tmp_path / "detector.onnx", bench.feeds())["detection_scores:0"]
    assert scores.max() == pytest.approx(0.9024, abs=1e-4)


def test_the_worker_leaves_standard_input_free_for_imports():
    code = f"import runpy, os; runpy.run_path({str(importer.WORKER)!r})['end_with_parent'](); print(os.read(0, 1))"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        assert child.wait(60) == 0 and child.stdout.read().strip() == b"b''"
