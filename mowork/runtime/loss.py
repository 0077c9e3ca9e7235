"""The tensors that a narrow model's loss is measured on, and the measure."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot, is_op, name, reachable, reads
from mowork.graph.topology import downstream
from mowork.graph.traits import RANKING, REARRANGING, data_tensors, makers
from mowork.runtime.effect import decibels, in_decibels, is_real, powers, small_parts

_CHOOSING = (*RANKING, "ArgMax", "ArgMin", "Hardmax")
_ROUNDING = ("Round", "Floor", "Ceil", "Sign", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_LEAST_PROBABILITY = 0.02
"""Probabilities that are all smaller say that nothing was found, and count as if they reached this."""


@dataclass(frozen=True)
class Loss:
    """The powers of a tensor, or of a small part of one, and of its error. They add up over samples."""

    signal: float = 0.0
    noise: float = 0.0
    tensor: str = ""
    part: str = ""
    is_beside_usual: bool = False
    """Whether `signal` is that of the tensor's usual size, as it is near zero here."""

    @property
    def sqnr(self) -> float:
        return decibels(self.signal, self.noise)

    def __add__(self, other: "Loss") -> "Loss":
        return replace(self, signal=self.signal + other.signal, noise=self.noise + other.noise)

    def __str__(self) -> str:
        where = (f" in {self.part}" if self.part else "") + (
            " beside its usual size" if self.is_beside_usual else ""
        )
        return in_decibels(self.sqnr) + where


Losses = dict[str, Loss]
"""By tensor and part."""
RUINED: Losses = {"": Loss(1.0, np.inf)}
"""Of a model that does not run."""


def added(*samples: Losses) -> Losses:
    total: Losses = {}
    for found in samples:
        total |= {key: loss + total.get(key, Loss()) for key, loss in found.items()}
    return total


def after_choices(model: Snapshot) -> set[str]:
    """The tensors that follow from picking or sorting by values. The least noise can change them wholly."""
    data = data_tensors(model)
    chosen = set[str]()
    for node in model.graph:
        is_float = any(v.name in data and _is_float(model.dtype(v)) for v in reads(node))
        jumps = any(is_op(member, *_CHOOSING) for member in model.nested(node))
        is_last_step = is_op(node, *_ROUNDING) and node.outputs[0].is_graph_output()
        if is_float and (jumps or is_last_step):
            chosen.update(map(name, node.outputs))
    masks = [name(v) for node in model.nodes("NonZero", "Compress") for v in node.outputs if v.name in data]
    return chosen.union(masks, downstream(model.graph, [*chosen, *masks]))


def _is_float(dtype: ir.DataType | None) -> bool:
    return dtype is None or dtype.is_floating_point()


def targets(model: Snapshot, paired: Container[str], scaled: Container[str]) -> list[str]:
    """The outputs; but for classes, sorted boxes and the like, the last paired real tensors before the choice.

    The `scaled` outputs are integers that stand for real numbers.
    """
    chosen, data = after_choices(model), data_tensors(model)

    def is_target(value: ir.Value) -> bool:
        if value.name in chosen or value.name not in data:
            return False
        is_tensor = isinstance(value.type, ir.TensorType | None)
        if value.is_graph_output():
            return is_tensor and (_is_float(model.dtype(value)) or value.name in scaled)
        # A detector slices its scores by class, and each slice alone means little.
        is_slice = is_op(value.producer(), *(kind for kind in REARRANGING if kind != "Concat"))
        return value.name in paired and _is_float(model.dtype(value)) and not is_slice

    def earlier(value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        return [] if node is None or is_target(value) or value.name not in data else reads(node)

    return [name(value) for value in reachable(model.graph.outputs, earlier) if is_target(value)]


def holds_probabilities(model: Snapshot, tensor: str) -> bool:
    passing = (*REARRANGING, "QuantizeLinear", "DequantizeLinear", "Mul", "ReduceMax")
    nodes = makers(model.value(tensor), passing)
    return any(
        node.op_type.endswith(("Sigmoid", "Softmax")) and node.op_type != "LogSoftmax" for node in nodes
    )


def losses(model: Snapshot, olds: Mapping[str, Any], news: Mapping[str, Any]) -> Losses:
    """Of each tensor in `news` as a whole, and of each of its small parts."""
    found = {}
    for key, new in news.items():
        if not (is_real(old := olds[key]) and is_real(new)):
            continue
        parts = {"": (old, new)}
        for axis, places in small_parts(old) if old.shape == new.shape else ():
            is_run = places[-1] - places[0] < len(places)
            which = f"{places[0]}:{places[-1] + 1}" if is_run else f"the {len(places)} smallest slices"
            parts[f"{which} of axis {axis}"] = old.take(places, axis), new.take(places, axis)
        for part, (a, b) in parts.items():
            signal, noise = powers(a, b)
            peak = float(np.abs(a).max(initial=0))
            if is_small := 0 < peak < _LEAST_PROBABILITY and holds_probabilities(model, key):
                signal *= (_LEAST_PROBABILITY / peak) ** 2
            found[f"{key} {part}"] = Loss(signal, noise, key, part, is_small)
    return found


def lowest(found: Losses) -> Loss:
    return min(found.values(), key=lambda loss: loss.sqnr, default=Loss())
