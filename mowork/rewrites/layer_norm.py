from math import prod

import numpy as np

from mowork.engine import Edit, Operation, Refusal, Variable, op, rewrite
from mowork.engine.patterns import Found, fits, substitute
from mowork.graph import Snapshot
from mowork.rewrites.kernels import element_type, refuse_type

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
layer_norm (float[N, 4] x) => (float[N, 4] y)
<float two = {2}, float epsilon = {0.00001}, float[4] scale = {1, 2, 0.5, 1.5}, float[4] bias = {0, 0.1, -0.2, 0.3}> {
    mean = ReduceMean <axes = [-1]> (x)
    centred = Sub(x, mean)
    squared = Pow(centred, two)
    variance = ReduceMean <axes = [-1]> (squared)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    normal = Div(centred, deviation)
    scaled = Mul(normal, scale)
    y = Add(scaled, bias)
}"""

x, scale, bias = Variable("x"), Variable("the scale"), Variable("the bias")
axes, epsilon = Variable("the list of axes", constant=True), Variable("epsilon", constant=True)
kept_shape = Variable("the variance's shape", constant=True)

_MEAN = op("ReduceMean", x, axes)
_CENTRED = op("Sub", x, _MEAN)
_SQUARED = op("Pow", _CENTRED, 2)
_VARIANCE = op("ReduceMean", _SQUARED, axes)
_VARIANCES = [
    _VARIANCE,
    # Keras takes off the square of the centred values' mean, which is zero but for rounding.
    op("Max", op("Sub", _VARIANCE, op("Pow", op("ReduceMean", _CENTRED, axes), 2)), 0),
    op("Reshape", op("ReduceMean", _SQUARED, axes, keepdims=0), kept_shape),
]
_EPSILON_OUTSIDE = op("Div", _CENTRED, op("Add", op("Sqrt", _VARIANCE), epsilon))


def _spellings(variance: Operation) -> list[Operation]:
    deviation = op("Sqrt", op("Add", variance, epsilon))
    normal, gain = op("Div", _CENTRED, deviation), op("Div", scale, deviation)
    scaled = op("Mul", normal, scale)
    distributed = op("Add", op("Mul", x, gain), op("Sub", bias, op("Mul", _MEAN, gain)))
    return [op("Add", scaled, bias), distributed, op("Add", normal, bias), scaled, normal]


_SPELLINGS = [*(spelling for variance in _VARIANCES for spelling in _spellings(variance)), _EPSILON_OUTSIDE]


@rewrite(
    purpose="fusion",
    nothing="nothing in this model is normalised by its own mean and variance",
    example=EXAMPLE,
    simplifies=True,
)
def layer_norm(model: Snapshot) -> list[Edit | Refusal]:
    """(x − mean) / √(variance + ε) · scale + bias = LayerNormalization(x, scale, bias)

    Valid when the mean and the variance are taken over the last axes, whose sizes are fixed, and ε is one
    constant under the root. A scale or a bias of another shape than those axes stays outside.
    ONNX has LayerNormalization from opset 17.
    """
    return substitute(model, _SPELLINGS, _fused)


def _fused(found: Found) -> Operation | Refusal:
    if found.pattern is _EPSILON_OUTSIDE:
        return found.refuse("epsilon is added after the square root, not under it")
    dtype, shape = element_type(found), found.model.shape(found[x])
    if dtype is not None and dtype.numpy() == np.float64:
        return found.refuse("LayerNormalization may work in float32, and this is float64")
    if refusal := refuse_type(found, "LayerNormalization"):
        return refusal
    if shape is None:
        return found.refuse("the shape of x is not known")
    given, small = found.constant(axes).ravel().tolist(), found.constant(epsilon)
    if not given or sorted(a - len(shape) if a >= 0 else a for a in given) != list(range(-len(given), 0)):
        return found.refuse(f"it normalises over the axes {given}, which are not the last of {len(shape)}")
    outer, inner = shape[: -len(given)], shape[-len(given) :]
    sizes = [size for size in inner if isinstance(size, int) and size > 0]
    if len(sizes) < len(inner):
        return found.refuse("the size of a normalised axis is not fixed")
    if small.size != 1 or not fits(small.shape, shape) or not 0 < small.item() < np.inf:
        return found.refuse("epsilon is not one positive number")
    if kept_shape in found and found.constant(kept_shape).tolist() != [*outer, *[1] * len(inner)]:
        return found.refuse("the variance is reshaped to other sizes than the mean's")
    for term in (scale, bias):
        own = found.model.shape(found[term]) if term in found else sizes
        if own is None or not fits(own, [*[1] * len(outer), *sizes]) or prod(own) != prod(sizes):  # type: ignore[arg-type]
            return found.refuse(f"{term.name} does not have the shape of the normalised axes, {sizes}")
    assert dtype is not None
    terms = [scale if scale in found else np.ones(sizes, dtype.numpy()), *([bias] if bias in found else [])]
    return op("LayerNormalization", x, *terms, axis=-len(sizes), epsilon=small.item())
