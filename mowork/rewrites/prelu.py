import numpy as np

from mowork.engine import Edit, Operation, Refusal, Variable, op, rewrite
from mowork.engine.patterns import Found, fits, substitute
from mowork.graph import Snapshot
from mowork.rewrites.kernels import refuse_type

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
prelu (float[N, 4] x) => (float[N, 4] y) <float[4] slope = {0.1, 0.2, 0.25, 0.5}> {
    positive = Relu(x)
    flipped = Neg(x)
    negative = Relu(flipped)
    scaled = Mul(negative, slope)
    y = Sub(positive, scaled)
}"""

x, slope = Variable("x"), Variable("the slope", constant=True)
_POSITIVE = [op("Relu", x), op("Max", x, 0), op("Clip", x, 0)]
# Each of these is a multiple of min(x, 0).
_NEGATIVE = {
    op("Min", x, 0): 1,
    op("Clip", x, None, 0): 1,
    op("Relu", op("Neg", x)): -1,
    op("Sub", x, op("Abs", x)): 2,
    op("Mul", op("Sub", x, op("Abs", x)), 0.5): 1,
}
_SLOPED = op("Mul", slope, x)
_LARGER = op("Max", x, _SLOPED)
# For each spelling, what its constant is multiplied by to give the slope.
_SPELLINGS = {
    op(join, positive, op("Mul", slope, negative)): sign * multiple
    for join, sign in (("Add", 1), ("Sub", -1))
    for positive in _POSITIVE
    for negative, multiple in _NEGATIVE.items()
} | {
    **{op("Where", op(test, x, 0), x, _SLOPED): 1 for test in ("Greater", "GreaterOrEqual")},
    **{op("Where", op(test, x, 0), _SLOPED, x): 1 for test in ("Less", "LessOrEqual")},
    _LARGER: 1,
}


@rewrite(
    purpose="fusion",
    nothing="nothing in this model scales only its negative values",
    example=EXAMPLE,
    simplifies=True,
)
def prelu(model: Snapshot) -> list[Edit | Refusal]:
    """max(x, 0) + a · min(x, 0) = PRelu(x, a)

    Valid when the slope a is a finite constant that broadcasts to x without enlarging it.
    The shorter max(x, a · x) is the same function only where a ≤ 1.
    """
    return substitute(model, list(_SPELLINGS), _fused)


def _fused(found: Found) -> Operation | Refusal:
    if refusal := refuse_type(found, "PRelu"):
        return refusal
    multiple = _SPELLINGS[found.pattern]  # type: ignore[index]
    with np.errstate(over="ignore"):
        slopes = np.asarray(found.constant(slope) * multiple)
    if found.model.opset(found.nodes[-1]) < 7:
        return found.refuse("PRelu broadcasts its slope only from opset 7")
    if not np.isfinite(slopes).all():
        return found.refuse("a slope is not finite")
    if not fits(slopes.shape, found.model.shape(found[x])):
        return found.refuse(f"the slope has the shape {list(slopes.shape)}, which may enlarge the result")
    if found.pattern is _LARGER and (slopes > 1).any():
        return found.refuse(f"a slope is {slopes.max():.7g}, and above 1 the Max scales the positive side")
    return op("PRelu", x, slope if multiple == 1 else slopes)
