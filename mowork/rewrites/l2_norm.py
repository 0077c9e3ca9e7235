from functools import partial
from typing import Annotated

import numpy as np
import onnx_ir as ir

from mowork.engine import Edit, Operation, Option, Refusal, Variable, op, rewrite
from mowork.engine.patterns import Found, fits, substitute
from mowork.graph import Snapshot
from mowork.graph.provenance import origin
from mowork.rewrites.kernels import FLOATS, refuse_type

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
l2_norm (float[N, 8] x) => (float[N, 8] y) <int64[1] last = {-1}, float epsilon = {1e-12}> {
    squared = Mul(x, x)
    total = ReduceSum(squared, last)
    floored = Max(total, epsilon)
    length = Sqrt(floored)
    inverse = Reciprocal(length)
    y = Mul(x, inverse)
}"""

x, axes = Variable("x"), Variable("the list of axes", constant=True)
least, least_square, added = (Variable("epsilon", constant=True) for _ in range(3))
full_shape = Variable("the expanded shape", constant=True)

_SUMS = [op("ReduceSum", op("Pow", x, 2), axes), op("ReduceSumSquare", x, axes)]
_LENGTHS = [op("ReduceL2", x, axes), *(op("Sqrt", total) for total in _SUMS)]
_FLOORED = [op(kind, length, least) for kind in ("Clip", "Max") for length in _LENGTHS]
_DIVISORS = [
    *(
        op("Expand", length, shape)
        for length in _FLOORED[:1] + _LENGTHS[:1]
        for shape in (op("Shape", x), full_shape)
    ),
    *(op("Sqrt", op(kind, total, least_square)) for kind in ("Clip", "Max") for total in _SUMS),
    *(op("Sqrt", op("Add", total, added)) for total in _SUMS),
    *(op("Add", length, added) for length in _LENGTHS),
    *_FLOORED,
    *_LENGTHS,
]
_SPELLINGS = [op("Div", x, divisor) for divisor in _DIVISORS]
_LARGEST_DROPPED = 1e-5
_ADVICE = "With fuse=True it becomes one LpNormalization all the same"


@rewrite(
    purpose="fusion",
    nothing="nothing in this model is divided by its own length",
    example=EXAMPLE,
    simplifies=True,
)
def l2_norm(
    model: Snapshot,
    *,
    fuse: Annotated[
        bool, Option("Write one LpNormalization, which differs for vectors of almost no length")
    ] = False,
) -> list[Edit | Refusal]:
    """x / √max(Σ x², ε²) = x / max(ReduceL2(x), ε)

    Valid for every x. The single operator LpNormalization is not: it has no ε, so it stretches a vector
    shorter than ε to length 1, and it gives 0 where x / ‖x‖ gives NaN. If no such vector can arrive,
    `fuse` writes it.
    """
    results = substitute(model, _SPELLINGS, partial(_replacement, fuse=fuse))
    for result in results:
        if fuse and isinstance(result, Edit):
            result.note = "LpNormalization has no epsilon, so it differs for vectors of almost no length"
    # Its own three nodes fit a spelling too, and are no news.
    return [each for each in results if isinstance(each, Edit) or not _is_own(each.matched[-1])]


def _is_own(node: ir.Node) -> bool:
    return (made := origin(node)) is not None and made.rewrite == "l2-norm"


def _replacement(found: Found, fuse: bool) -> Operation | Refusal:
    shape = found.model.shape(found[x])
    epsilon = next(
        (found.constant(each) for each in (least, least_square, added) if each in found), np.zeros(())
    )
    if refusal := refuse_type(
        found, "LpNormalization" if fuse else "ReduceL2", (*FLOATS, ir.DataType.DOUBLE)
    ):
        return refusal
    if epsilon.size != 1 or not fits(epsilon.shape, shape) or not 0 <= epsilon.item() < np.inf:
        return found.refuse("epsilon is not one positive number")
    if full_shape in found and not fits(found.constant(full_shape).tolist(), shape):
        return found.refuse("the length is expanded to a shape that may be larger than x's")
    return _fused(found, epsilon.item()) if fuse else _shortened(found, epsilon.reshape(()))


def _fused(found: Found, epsilon: float) -> Operation | Refusal:
    given = found.constant(axes).ravel().tolist()
    if len(given) != 1:
        return found.refuse(f"LpNormalization works along one axis, and this along {given or 'all'}")
    if epsilon > np.float32(_LARGEST_DROPPED):
        return found.refuse(f"epsilon is {epsilon:.4g}, which is too large to leave out")
    return op("LpNormalization", x, axis=given[0], p=2)


def _shortened(found: Found, epsilon: np.ndarray) -> Operation | Refusal:
    if added in found:
        return found.refuse(f"it adds an epsilon, which LpNormalization lacks. {_ADVICE}")
    length = op("ReduceL2", x, axes)
    if least not in found and least_square not in found:
        if len(found.nodes) > 2:
            return op("Div", x, length)
        return found.refuse(f"it gives NaN for a vector of zeros, where LpNormalization gives 0. {_ADVICE}")
    if len(found.nodes) <= 3:
        return found.refuse(f"it keeps the length above an epsilon, which LpNormalization lacks. {_ADVICE}")
    # Max broadcasts only from opset 8, and ONNX Runtime has no Clip for float64 before opset 12.
    kind = "Clip" if found.model.opset(found.nodes[-1]) < 8 else "Max"
    return op("Div", x, op(kind, length, np.sqrt(epsilon) if least_square in found else epsilon))
