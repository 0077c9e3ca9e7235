from math import pi, sqrt

from mowork.engine import Edit, Operation, Refusal, Variable, op, rewrite
from mowork.engine.patterns import Found, substitute
from mowork.graph import Snapshot
from mowork.rewrites.kernels import refuse_type

EXAMPLE = """
<ir_version: 9, opset_import: ["": 20]>
gelu (float[N, 8] x) => (float[N, 8] y) <float root_two = {1.4142135}, float one = {1}, float half = {0.5}> {
    scaled = Div(x, root_two)
    erf = Erf(scaled)
    shifted = Add(erf, one)
    product = Mul(x, shifted)
    y = Mul(product, half)
}"""

x = Variable("x")


def _gated(curve: Operation) -> list[Operation]:
    """x · (1 + curve) / 2, with the half outside the sum or inside."""
    return [
        op("Mul", op("Mul", x, 0.5), op("Add", curve, 1)),
        op("Mul", x, op("Add", op("Mul", curve, 0.5), 0.5)),
    ]


_SLOPE, _CUBIC = sqrt(2 / pi), 0.044715
_POLYNOMIALS = [
    op("Mul", _SLOPE, op("Add", x, op("Mul", _CUBIC, op("Pow", x, 3)))),
    op("Mul", op("Mul", _SLOPE, x), op("Add", 1, op("Mul", _CUBIC, op("Pow", x, 2)))),
    op("Mul", x, op("Add", _SLOPE, op("Mul", _SLOPE * _CUBIC, op("Pow", x, 2)))),
]
_EXACT = _gated(op("Erf", op("Div", x, sqrt(2))))
_APPROXIMATE = [spelling for polynomial in _POLYNOMIALS for spelling in _gated(op("Tanh", polynomial))]


@rewrite(
    purpose="fusion",
    nothing="no Erf or Tanh in this model is part of a GELU",
    example=EXAMPLE,
    simplifies=True,
)
def gelu(model: Snapshot) -> list[Edit | Refusal]:
    """x · (1 + erf(x / √2)) / 2 = Gelu(x)

    Valid when the constants are these, to five digits. The approximation
    x · (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2 is another function, and becomes Gelu(approximate="tanh").
    ONNX has Gelu from opset 20.
    """
    return substitute(model, _EXACT + _APPROXIMATE, _fused)


def _fused(found: Found) -> Operation | Refusal:
    return refuse_type(found, "Gelu") or op(
        "Gelu", x, approximate=None if found.pattern in _EXACT else "tanh"
    )
