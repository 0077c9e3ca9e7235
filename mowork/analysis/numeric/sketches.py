"""A few values of each tensor: enough to recognise it in another model, and small enough to keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mowork.analysis.error import spread_positions
from mowork.analysis.numeric.trace import Tensors, Trace
from mowork.runtime.effect import is_real


@dataclass(frozen=True)
class Sketch:
    kind: tuple[object, ...]
    values: np.ndarray

    def distance(self, other: "Sketch | None") -> float:
        if other is None or self.kind != other.kind:
            return np.inf
        gap = np.abs(self.values - other.values).sum()
        return float(gap and gap / max(self.total, other.total))

    @cached_property
    def total(self) -> float:
        return float(np.abs(self.values).sum())


def sketch_of(tensor: Any) -> Sketch | None:
    if not is_real(tensor):
        return None
    values = tensor.ravel()[spread_positions(tensor.size)].astype(np.float64)
    # Clipped, so that a mask of -1e9 does not drown the values beside it.
    return Sketch((tensor.shape, tensor.dtype), np.where(np.isnan(values), 0, values).clip(-1e4, 1e4))


class Sketches:
    """Those of one trace. No tensor is computed twice for its sketch."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._known: dict[str, Sketch | None] = {}

    def add(self, tensors: Tensors) -> dict[str, Sketch | None]:
        self._known |= {key: sketch_of(tensor) for key, tensor in tensors.items() if key not in self._known}
        return {key: self._known[key] for key in tensors}

    def of(self, names: Sequence[str]) -> dict[str, Sketch]:
        """`names` are in the graph's order. What is no tensor of numbers is left out."""
        for _, tensors in self.trace.batches([key for key in names if key not in self._known]):
            self.add(tensors)
        return {key: sketch for key in names if (sketch := self._known[key])}
