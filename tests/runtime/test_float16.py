import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import noise, parse

from mowork import graph
from mowork.runtime import Runtime, Subgraph

SQUARE = "h = Cast<to = 10>(x) s = Mul(h, h) r = Sqrt(s) y = Cast<to = 1>(r)"
MODELS = {
    "plain": f"g (float[8] x) => (float[8] y) {{ {SQUARE} }}",
    "casts alone": "g (float[8] x) => (float[8] y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }",
    "branch": f"""g (float[8] x) => (float[8] z) <bool go = {{1}}> {{
        z = If(go) <then_branch = a () => (float[8] y) {{ {SQUARE} }},
                    else_branch = b () => (float[8] n) {{ n = Neg(x) }}> }}""",
    "function": f"""<ir_version: 8, opset_import: ["": 17, "l": 1]>
        g (float[8] x) => (float[8] z) {{ z = l.f(x) }}
        <domain: "l", opset_import: ["": 17]> f (x) => (y) {{ {SQUARE} }}""",
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_float16_rounds_and_overflows_as_the_reference_does(text, optimize):
    proto, feeds = parse(text), {"x": noise(8) * np.float32(300)}
    model, output = graph.load(proto), proto.graph.output[0].name
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(proto).run(None, feeds)
    found = Subgraph(model, [output], feeds).run(feeds, Runtime(optimize=optimize))[output]
    assert not np.array_equal(expected, np.abs(feeds["x"]))
    np.testing.assert_array_equal(found, expected)
