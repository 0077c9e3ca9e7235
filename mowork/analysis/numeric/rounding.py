"""Tell rounding from a fault by moving the inputs a few units in the last place, and seeing what follows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from mowork.analysis.error import Error, is_float, measure, typical_magnitude
from mowork.graph import Snapshot, is_op
from mowork.graph.traits import RANKING, REARRANGING, makers

JITTERS = range(4)
_UNITS = 4
_MARGIN = 8
"""One jitter shows one draw of the noise, and the other side's rounding is another."""
STEPPING = (
    *("ArgMax", "ArgMin", "Hardmax", "Mod", "Round", "Floor", "Ceil", "Sign", "ThresholdedRelu", "Shrink"),
    *("QuantizeLinear", "DynamicQuantizeLinear", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"),
)


def discontinuity(nodes: Sequence[ir.Node]) -> str | None:
    """The operator by which these nodes turn a tiny difference into a jump, if they have one."""
    kinds = {node.op_type for node in nodes if not node.domain}
    targets = [
        node.attributes["to"].value for node in nodes if is_op(node, "Cast") and "to" in node.attributes
    ]
    truncates = any(to and not ir.DataType(to).is_floating_point() for to in targets)
    return next((kind for kind in (*RANKING, *STEPPING) if kind in kinds), "Cast" if truncates else None)


def are_few(flips: int, size: int) -> bool:
    return flips <= max(2, size // 100)


def resolution(model: Snapshot, tensor: str) -> float:
    """Runtimes work out a Sigmoid as 0.5 plus something, so near zero it is only as fine as numbers near 1."""
    nodes = makers(model.value(tensor), REARRANGING)
    return 2.0**-21 if any(is_op(node, "Sigmoid", "HardSigmoid") for node in nodes) else 0.0


def usual_rounding(values: Any) -> float:
    """The error that is rounding at these values' size. On other inputs, terms that large may cancel and leave it."""
    if not isinstance(values, np.ndarray) or not is_float(values.dtype):
        return 0.0
    return (
        _UNITS
        * _MARGIN
        * min(float(ml_dtypes.finfo(values.dtype).eps), 2.0**-23)
        * typical_magnitude(values.ravel())
    )


def jitter(feeds: Mapping[str, Any], turn: int) -> dict[str, Any]:
    """Each odd turn moves each value the other way from the turn before."""
    generator, moved = np.random.default_rng(turn // 2), dict(feeds)
    for key, array in feeds.items():
        if isinstance(array, np.ndarray) and is_float(array.dtype):
            step = _UNITS * float(ml_dtypes.finfo(array.dtype).eps) * (-1) ** turn
            signs = generator.integers(0, 2, array.shape, np.int8) * 2 - 1
            with np.errstate(all="ignore"):
                moved[key] = np.asarray(array * (1 + step * signs), array.dtype)
    return moved


def beyond_rounding(
    error: Error, old: Any, new: Any, jittered: Iterable[tuple[Any, Any]], jumps: bool, few: bool = True
) -> Error:
    """`error`, counting only what `jittered` does not explain: pairs of a result and that result on moved inputs.

    Where the nodes have `jumps`, an element is excused only by its own; and with `few`, only if few are.
    """
    if error.mismatch or not isinstance(old, np.ndarray) or old.dtype.kind not in "fiub":
        return error
    noise = np.zeros(old.shape)
    for steady, moved in jittered:
        if measure(steady, moved).mismatch:
            return error
        noise = np.maximum(noise, _gap(steady, moved))
    explained = _gap(old, new) <= _MARGIN * (noise if jumps else _pooled(noise, old))
    rest = measure(old, np.where(explained, old, new))
    if jumps and few and not are_few(int((explained & (_gap(old, new) > 0)).sum()), old.size):
        return error
    return replace(
        error, needed=min(rest.needed, error.needed), fault=rest.fault, where=rest.where or error.where
    )


def _gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        gap = np.abs(first.astype(np.float64) - second)
    equal = (first == second) | ((first != first) & (second != second))
    return np.where(equal, 0, np.where(np.isfinite(gap), gap, np.inf))


def _pooled(noise: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each element, the most noise on any of about its size or less. A large value excuses no small one."""
    octaves = np.frexp(np.nan_to_num(np.abs(values).astype(np.float64)).clip(1e-300))[1] + 1000
    most = np.zeros(octaves.max(initial=0) + 2)
    np.maximum.at(most, octaves.ravel(), np.where(np.isinf(noise), 0, noise).ravel())
    return np.maximum(np.maximum.accumulate(most)[octaves + 1], noise)
