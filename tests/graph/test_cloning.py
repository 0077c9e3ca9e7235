import onnx_ir as ir
from hypothesis import given, settings
from random_graphs import models

from mowork.graph import Snapshot, load
from mowork.graph.cloning import clone
from mowork.graph.provenance import Origin, origin, stamp


@settings(max_examples=25)
@given(models())
def test_a_clone_is_what_onnx_ir_gives_and_shares_no_node_or_tensor(proto):
    model = load(proto)
    stamp(node := model.nodes()[-1], Origin("rewrite", "site"))
    copy = Snapshot(clone(model.model), model.source)
    assert ir.to_proto(copy.model) == ir.to_proto(model.model.clone())
    assert origin(copy.node(node.name)) == origin(node)
    own = {*model.nodes(), *model.values.values()}
    assert own.isdisjoint(item for n in copy.nodes() for item in (n, *n.inputs, *n.outputs))
