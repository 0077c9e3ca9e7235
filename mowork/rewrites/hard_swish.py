from mowork.engine import Edit, Refusal, Variable, op, rewrite
from mowork.engine.patterns import substitute
from mowork.graph import Snapshot
from mowork.rewrites.kernels import refuse_type

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
hard_swish (float[N, 8] x) => (float[N, 8] y) <float zero = {0}, float three = {3}, float six = {6}> {
    shifted = Add(x, three)
    gate = Clip(shifted, zero, six)
    product = Mul(x, gate)
    y = Div(product, six)
}"""

x = Variable("x")
_SHIFTED = op("Add", x, 3)
_RELU6 = [
    op("Clip", _SHIFTED, 0, 6),
    op("Min", op("Relu", _SHIFTED), 6),
    op("Min", op("Max", _SHIFTED, 0), 6),
    op("Max", op("Min", _SHIFTED, 6), 0),
]
_GATES = [
    op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    *(op("Div", relu6, 6) for relu6 in _RELU6),
    op("Clip", op("Add", op("Div", x, 6), 0.5), 0, 1),
    op("Clip", op("Div", _SHIFTED, 6), 0, 1),
]


@rewrite(
    purpose="fusion",
    nothing="nothing in this model is multiplied by its own hard sigmoid",
    example=EXAMPLE,
    simplifies=True,
)
def hard_swish(model: Snapshot) -> list[Edit | Refusal]:
    """x · Relu6(x + 3) / 6 = HardSwish(x)

    Valid when the gate reads the same x that it multiplies. A squeeze-and-excitation block looks alike, but
    gates another tensor. The gate may be a HardSigmoid with alpha = 1/6; its default, 0.2, is another function.
    ONNX has HardSwish from opset 14.
    """
    spellings = [op("Mul", x, gate) for gate in _GATES]
    return substitute(model, spellings, lambda found: refuse_type(found, "HardSwish") or op("HardSwish", x))
