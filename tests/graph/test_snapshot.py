import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import models
from support import parse

from mowork.graph import load
from mowork.graph.protos import infer_types
from mowork.graph.topology import reachable
from mowork.shapes import show_shape

MODEL = """
<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1, "own": 1]>
g (float[unk__3, N] x, float[1] default) => (float[unk__3, N] y) <float[1] default = {2}> {
    [copy] copied = Identity(default)
    [outer] a = ai.onnx.ml.LabelEncoder(x)
    [call] b = own.F(a)
    [add] y = Add(b, copied)
}
<domain: "own", opset_import: ["": 13, "ai.onnx.ml": 2]>
F (p) => (q) { [inner] q = ai.onnx.ml.LabelEncoder(p) }"""


@pytest.mark.parametrize(("node", "version"), [("add", 14), ("outer", 1), ("inner", 2), ("call", None)])
def test_a_schema_follows_the_opset_imported_for_its_domain(node, version):
    model = load(parse(MODEL))
    schema = model.schema(model.node(node))
    assert (schema and schema.since_version) == version


def test_a_default_is_a_weight_but_no_constant():
    model = load(parse(MODEL))
    assert model.tensor(model.value("default")) is None
    assert model.weight(model.value("copied")) is None
    np.testing.assert_array_equal(model.weight(model.value("copied"), through=("Identity",)).numpy(), [2])


def test_a_placeholder_size_is_shown_as_unknown():
    model = load(parse(MODEL))
    assert show_shape(model.shape(model.value("x"))) == "[?, N]"


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_reachable_agrees_with_networkx(edges):
    graph = nx.DiGraph([(0, 0), *edges])
    assert list(reachable([0, 0], graph.successors)) == list(nx.bfs_tree(graph, 0))


@settings(max_examples=25)
@given(models())
def test_types_from_the_definitions_agree_with_onnxs_inference(proto):
    model = load(proto)
    for key, (dtype, _) in infer_types(model.model).items():
        assert dtype is None or model.dtype(model.value(key)) == dtype


def test_common_types_need_no_inference(monkeypatch):
    monkeypatch.setattr("mowork.graph.protos.infer_types", None)
    text = """g (float[N] x) => (double[N] y) {
        sizes = Shape(x)  less = Less(x, x)  wide = Cast<to = 11>(x)  chosen = Where(less, wide, wide)  y = Neg(chosen)
    }"""
    model = load(parse(text))
    assert [model.dtype(model.value(key)).name for key in ("sizes", "less", "chosen")] == [
        "INT64",
        "BOOL",
        "DOUBLE",
    ]
