from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Edit, Refusal, op, rewrite
from mowork.graph import PLAIN_TYPES, Snapshot, is_op
from mowork.graph.symbolic.shape_rules import BROADCASTING, broadcast_shapes
from mowork.graph.traits import PERMUTING
from mowork.rewrites.peepholes import Rule, apply_rules, made_by, made_only_for, only_value, remade
from mowork.rewrites.reasons import read_elsewhere, setting

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
algebra (float[N, 4] x) => (float[N, 4] y) <float one = {1}, float low = {-1}, float high = {6}> {
    scaled = Mul(x, one)
    positive = Relu(scaled)
    y = Clip(positive, low, high)
}"""

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False, "Xor": False}
_OPPOSITES = {
    "Less": "GreaterOrEqual",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
    "GreaterOrEqual": "Less",
}
_INDEX_TYPES = {ir.DataType.INT32, ir.DataType.INT64}
_IDEMPOTENT = ("Relu", "Abs", "Ceil", "Floor", "Round", "Sign")


def _keeps_shape(model: Snapshot, node: Any, kept: list[Any]) -> bool:
    """Whether the operands `kept` alone broadcast to the result's shape."""
    shape = model.symbolic.shape
    if all(shape(value) == () for value in node.inputs if value not in kept):
        return True
    result, shapes = shape(node.outputs[0]), [shape(value) for value in kept]
    return result is not None and None not in shapes and tuple(broadcast_shapes(shapes)) == result


def _neutral(model: Snapshot, node: Any) -> Edit | None:
    sides = [node.inputs] if node.op_type in ("Sub", "Div", "Pow") else [node.inputs, node.inputs[::-1]]
    for x, other in sides if len(node.inputs) == 2 else ():
        number = only_value(model, other)
        if number is not None and number == _NEUTRAL[node.op_type] and _keeps_shape(model, node, [x]):
            return Edit(node, x, note=f"{node.op_type} with {number} changes nothing")
    return None


def _needless_expand(model: Snapshot, node: Any) -> Edit | None:
    for slot, value in enumerate(node.inputs):
        if (expand := made_by(value, "Expand")) and node.inputs.count(value) == 1:
            operands = [*node.inputs[:slot], expand.inputs[0], *node.inputs[slot + 1 :]]
            if not read_elsewhere(value, node) and _keeps_shape(model, node, operands):
                return Edit(
                    [expand, node], remade(node, *operands), note=f"{node.op_type} broadcasts by itself"
                )
    return None


def _where(model: Snapshot, node: Any) -> Edit | None:
    condition, *choices = node.inputs
    always = only_value(model, condition)
    if always is not None and _keeps_shape(model, node, [chosen := choices[0 if always else 1]]):
        return Edit(node, chosen, note=f"its condition is always {always}")
    if negation := made_only_for(node, condition, "Not"):
        new = op("Where", negation.inputs[0], *choices[::-1])
        return None if condition in choices else Edit([negation, node], new, note="the choices swap places")
    return None


def _twice(_: Snapshot, node: Any) -> Edit | None:
    if (first := made_by(node.inputs[0], node.op_type)) is None:
        return None
    if node.op_type in _IDEMPOTENT:
        return Edit(node, node.inputs[0], note=f"a second {node.op_type} changes nothing")
    return Edit(node, first.inputs[0], note=f"it undoes {first.name}")


def _opposite(model: Snapshot, node: Any) -> Edit | None:
    """Only for whole numbers: NaN is neither less, nor greater or equal."""
    test = made_only_for(node, node.inputs[0], *_OPPOSITES)
    if test is None or model.opset(node) < 12:
        return None
    if model.dtype(test.inputs[0]) not in _INDEX_TYPES:
        return None
    return Edit(
        [test, node], op(_OPPOSITES[test.op_type], *test.inputs), note="the opposite test needs no Not"
    )


def _casts(model: Snapshot, node: Any) -> Edit | None:
    first = made_by(node.inputs[0], "Cast")
    if first is None or model.function_of(node):
        return None
    x = first.inputs[0]
    types = model.dtype(x), setting(first, "to"), setting(node, "to")
    if not PLAIN_TYPES.issuperset(types):
        return None
    source, middle, result = (ir.DataType(dtype).numpy() for dtype in types)  # type: ignore[arg-type]
    if not _holds(middle, source):
        return None
    note = f"{middle} holds every {source}"
    if source == result:
        return Edit(node, x, note=note)
    # Out of range, a float and an integer turn into different integers.
    is_alike = middle.kind != "f" or source.kind == "f" or _holds(result, source)
    if is_alike and not read_elsewhere(node.inputs[0], node):
        return Edit([first, node], remade(node, x), note=note)
    return None


def _index_cast(model: Snapshot, node: Any) -> Edit | None:
    """Gather takes either type of index. A place that NonZero has found fits in both."""
    x, result = node.inputs[0], node.outputs[0]
    if result.is_graph_output() or not all(
        is_op(use.node, "Gather") and use.idx == 1 for use in result.uses()
    ):
        return None
    if model.function_of(node) or not {model.dtype(x), setting(node, "to")} <= _INDEX_TYPES:
        return None
    source = x
    while view := made_by(source, *PERMUTING):
        source = view.inputs[0]
    readers = result.consumers()
    new = {gather.outputs[0]: remade(gather, gather.inputs[0], x) for gather in readers}
    fits = model.dtype(x) == ir.DataType.INT32 or made_by(source, "NonZero")
    if not fits or any(gather.inputs[0] in new for gather in readers):
        return None
    return Edit([*readers, node], new, note="Gather takes these indices as they are")


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    """NumPy also calls int64 to float64 safe, though it rounds."""
    return np.can_cast(narrow, wide) and (
        wide.itemsize > narrow.itemsize or wide == narrow or narrow.kind == "b"
    )


def _cast_like(model: Snapshot, node: Any) -> Edit | None:
    if model.function_of(node) or (dtype := model.dtype(node.inputs[1])) is None:
        return None
    x = node.inputs[0]
    new = x if model.dtype(x) == dtype else op("Cast", x, to=dtype, **node.attributes)
    return Edit(node, new, note=f"the type is {dtype.name.lower()}")


def _cast_filling(model: Snapshot, node: Any) -> Edit | None:
    filled = made_only_for(node, node.inputs[0], "ConstantOfShape")
    number = filled and only_value(model, node.inputs[0])
    if number is None or number not in (0, 1) or setting(node, "to") not in PLAIN_TYPES:
        return None
    value = number.astype(ir.DataType(setting(node, "to")).numpy()).reshape(1)
    return Edit(
        [filled, node], remade(filled, *filled.inputs, value=value), note="it is filled in that type at once"
    )


def _bounds(model: Snapshot, node: Any) -> tuple[float, float] | None:
    """None unless both are constants, and in order."""
    if node.op_type == "Relu":
        return 0, np.inf
    low, high = model.operand(node, "min", 1, -np.inf), model.operand(node, "max", 2, np.inf)
    if low is None or high is None or low.size != 1 or high.size != 1 or not low <= high:
        return None
    # Where a bound is left out, Clip takes the type's largest number, and so makes infinity finite.
    largest = float(np.finfo(np.float32).max)
    return tuple(
        np.sign(b.item()) * largest if np.isinf(b) and b.dtype != np.float32 else b.item()
        for b in (low, high)
    )


def _clamps(model: Snapshot, node: Any) -> Edit | None:
    first = made_only_for(node, node.inputs[0], "Relu", "Clip")
    if first is None or model.dtype(node.inputs[0]) != ir.DataType.FLOAT:
        return None
    inner, outer = _bounds(model, first), _bounds(model, node)
    if inner is None or outer is None or first.op_type == node.op_type == "Relu":
        return None
    low, high = np.clip(inner, *outer).astype(np.float32)
    return Edit([first, node], op("Clip", first.inputs[0], low, high), note=f"both keep {low:g} to {high:g}")


def _extremes(model: Snapshot, node: Any) -> Edit | None:
    """Min(Min(x, a), b) = Min(x, min(a, b)), and likewise Max."""
    first = made_only_for(node, node.inputs[0], node.op_type)
    if first is None or len(first.inputs) != 2 or len(node.inputs) != 2:
        return None
    one, other = model.constant(first.inputs[1]), model.constant(node.inputs[1])
    if one is None or other is None or min(one.size, other.size) != 1 or one.dtype.kind not in "fiu":
        return None
    bound = np.asarray((np.minimum if node.op_type == "Min" else np.maximum)(one, other))
    new = op(node.op_type, first.inputs[0], bound)
    return None if np.isnan(bound).any() else Edit([first, node], new, note="only the tighter bound counts")


_RULES: dict[str, tuple[Rule, ...]] = {
    **dict.fromkeys(BROADCASTING, (_needless_expand,)),
    **dict.fromkeys(_NEUTRAL, (_neutral, _needless_expand)),
    **dict.fromkeys((*_IDEMPOTENT, "Neg"), (_twice,)),
    **dict.fromkeys(("Min", "Max"), (_extremes, _needless_expand)),
    "Relu": (_twice, _clamps),
    "Clip": (_clamps,),
    "Not": (_twice, _opposite),
    "Where": (_where, _needless_expand),
    "Cast": (_index_cast, _casts, _cast_filling),
    "CastLike": (_cast_like,),
}


@rewrite(
    purpose="cleanup",
    nothing="no arithmetic in this model is needless",
    example=EXAMPLE,
    repeat=True,
    simplifies=True,
)
def algebra(model: Snapshot) -> Iterator[Edit | Refusal]:
    """x·1 = x + 0 = x, Not(Not(x)) = x, Clip(Relu(x)) = Clip(x), and other identities

    Valid where the operand that goes does not enlarge the result. Two Casts become one if the first loses
    nothing, and an Expand goes if its reader broadcasts to the same shape. No rule regroups a sum or a
    product, so nothing is rounded differently; only the sign of a zero can change.
    """
    return apply_rules(model, _RULES)
