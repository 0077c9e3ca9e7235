import onnx
import pytest
from support import noise, parse

from mowork import Edit, Workbench, engine, op
from mowork.engine.versions import WRITTEN_FOR
from mowork.rewrites import BUILT_IN


def test_gemm_of_opset_29_is_refused():
    statistics = {key: abs(noise(4, seed=seed)) + 1 for seed, key in enumerate("sbmv")}
    text = "g (float[2,4,3] x) => (float[2,4,4] y) {t = Gemm(x, w) y = BatchNormalization(t, s, b, m, v)}"
    bench = Workbench(parse(text, 29, w=noise(3, 4), **statistics)).enable("fold-batchnorm")
    assert "opset 29" in bench.matches("fold-batchnorm")[0].reason
    assert [node.op_type for node in bench.proto().graph.node] == ["Gemm", "BatchNormalization"]


@pytest.mark.parametrize("rewrite", BUILT_IN, ids=lambda rewrite: rewrite.name)
def test_no_rewrite_edits_an_opset_from_the_future(rewrite):
    model = onnx.parser.parse_model(rewrite.example)
    model.opset_import[0].version = max(WRITTEN_FOR, onnx.defs.onnx_opset_version()) + 1
    assert not Workbench(model).enable(rewrite.name, **rewrite.example_parameters).state.history.commits


@pytest.mark.parametrize(
    ("matched", "made", "applies"), [("Neg", "Neg", True), ("Neg", "Relu", False), ("Relu", "Neg", False)]
)
def test_only_the_operators_that_an_edit_matches_or_makes_count(matched, made, applies):
    @engine.rewrite(opset=13)  # Relu changed in opset 14.
    def swap(model):
        return [Edit(node, op("Abs", op(made, node.inputs[0]))) for node in model.nodes(matched)]

    model = parse("g (float[2] x) => (float[2] y) {t = Neg(x) y = Relu(t)}")
    assert bool(Workbench(model).enable(swap).matches(swap).applied) is applies
