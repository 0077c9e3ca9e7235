import numpy as np
import onnx
import pytest
from support import noise, parse, run

import mowork
from mowork import MoworkError, graph

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format")
SUFFIXES = ["onnxtxt", "onnxtext", "textproto", "txtpb", "prototxt", "pbtxt", "json", "onnxjson"]


def model():
    text = """g (float[N, 16] x) => (float[N, 16] y)
    { i = Identity(x)  m = MatMul(i, w)  y = Elu<alpha = 0.123456789>(m) }"""
    return parse(text, w=noise(16, 16))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_text_model_opens_as_people_save_it_and_saves_exactly(tmp_path, suffix):
    onnx.save(model(), clean := tmp_path / f"clean.{suffix}")
    path = tmp_path / f"M.{suffix.upper()}"
    path.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    saved = onnx.load(mowork.Workbench(path).enable("cleanup").save(tmp_path / f"out.{suffix}"))
    assert [node.op_type for node in saved.graph.node] == ["MatMul", "Elu"]
    np.testing.assert_array_equal(*(run(each, {"x": noise(2, 16)})["y"] for each in (saved, model())))


@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
def test_a_text_model_takes_a_side_file(tmp_path, suffix):
    path = mowork.Workbench(model()).save(tmp_path / f"m.{suffix}", external_data=True)
    opened = graph.load(path)
    assert opened.source.side_files and (opened.constant(opened.value("w")) == noise(16, 16)).all()


@pytest.mark.parametrize("suffix", ["onnxtxt", "pbtxt", "json"])
@pytest.mark.parametrize("text", ['node { op: "Const" }', '{"format": "recipe"}', "[1]", "3"])
def test_other_text_is_named(tmp_path, suffix, text):
    (path := tmp_path / f"m.{suffix}").write_text(text)
    with pytest.raises(MoworkError, match="not an ONNX model"):
        graph.load(path)


def test_the_text_syntax_loses_nothing_silently(tmp_path):
    source = model()
    source.graph.node[0].doc_string = "about"
    with pytest.warns(UserWarning, match="doc strings"):
        mowork.Workbench(source).save(tmp_path / "m.onnxtxt")
    source.training_info.add().algorithm.name = "step"
    with pytest.raises(MoworkError, match="cannot hold this model"):
        mowork.Workbench(source).save(tmp_path / "n.onnxtxt")
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnxtxt"]


def test_the_runtimes_own_format_is_named(tmp_path):
    (path := tmp_path / "m.ort").write_bytes(b"\x14\0\0\0ORTM" + bytes(64))
    with pytest.raises(MoworkError, match="ONNX Runtime's own format"):
        graph.load(path)
    with pytest.raises(MoworkError, match="ONNX Runtime's own format"):
        mowork.Workbench(model()).save(tmp_path / "out.ORT")
