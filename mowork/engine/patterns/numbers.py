"""When a model's numbers are the ones that a pattern asks for, and how to say that they are not."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot

_ROUNDING = {"float32": 1e-5, "float64": 1e-7}
"""People type √2 as 1.4142. Any coarser, and the numeric check would see the difference."""
MOST_COMPARED = 64
"""A larger constant is a weight, and is not read in order to be compared."""


def is_close(found: float, wanted: float, dtype: np.dtype, is_derived: bool = False) -> bool:
    """A number that needs no rounding, such as 1 or 0.5, must be exact, unless `found` was worked out."""
    if found == wanted or dtype.kind in "iub":
        return found == wanted
    if not is_derived and _is_short(wanted):
        return False
    allowed = _ROUNDING.get(dtype.name) or float(ml_dtypes.finfo(dtype).eps)
    return abs(found - wanted) <= allowed * abs(wanted)


def _is_short(number: float) -> bool:
    return not np.isfinite(number) or float(number).is_integer() or (np.frexp(number)[0] * 2**12).is_integer()


def one_number(model: Snapshot, value: ir.Value | None) -> np.ndarray | None:
    """The constant's array, if it is small and holds the same number everywhere."""
    tensor = model.tensor(value)
    if tensor is None or not 0 < tensor.size <= MOST_COMPARED or tensor.dtype.is_string():
        return None
    array = tensor.numpy()
    return array if array.dtype.kind != "c" and (array.size == 1 or is_uniform(array)) else None


def is_uniform(array: np.ndarray) -> bool:
    """Whether it holds one number throughout. The first few tell most weights, and the rest is then not read."""
    first = array.flat[:1]
    return bool(array.size and (array.flat[:MOST_COMPARED] == first).all() and (array == first).all())


def fits(sizes: Sequence[Any], shape: Sequence[Any] | None) -> bool:
    """Whether broadcasting with `sizes` is certain to leave `shape` as it is."""
    if shape is None or len(sizes) > len(shape):
        return not len(sizes)
    return all(size in (1, known) for size, known in zip(sizes[::-1], shape[::-1], strict=False))


def why_enlarges(model: Snapshot, node: ir.Node, constant: ir.Value) -> str:
    """A number in a pattern has no shape, so the constant's must not show in the node's result."""
    sizes = model.shape(constant)
    others = [value for value in node.inputs if value is not None and model.tensor(value) is None]
    if not sizes or any(fits(sizes, model.shape(value)) for value in others):
        return ""
    return f"the {node.op_type}'s constant has the shape {list(sizes)}, which may enlarge the result"


def contrast(found: Any, wanted: Any) -> str:
    """Such as "1.5, not 1.414", with as many digits as it takes to tell them apart."""
    texts = ((_text(found, digits), _text(wanted, digits)) for digits in range(4, 18))
    return ", not ".join(next((pair for pair in texts if pair[0] != pair[1]), (_text(found, 4), "the same")))


def _text(value: Any, digits: int) -> str:
    if value is None:
        return "left out"
    array = np.asarray(value)
    if array.size > 8:
        return f"{array.size} values"
    if array.ndim:
        return f"[{', '.join(_text(item, digits) for item in array)}]"
    return f"{float(array):.{digits}g}" if array.dtype.kind in "fV" else repr(array.item())[:60]
