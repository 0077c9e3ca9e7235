"""What each tensor holds on the samples."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import onnx_ir as ir

from mowork.engine.calibration import Calibration
from mowork.graph import Snapshot, name
from mowork.messages import progress_bar
from mowork.runtime.onward import Tensors
from mowork.runtime.threads import read_ahead


class Observer(Protocol):
    def add(self, tensor: np.ndarray) -> None: ...


Kind = TypeVar("Kind", bound=Observer)


@dataclass
class Range:
    """The least and the greatest finite value. It always holds zero."""

    low: float = 0.0
    high: float = 0.0
    is_finite: bool = True

    def add(self, tensor: np.ndarray) -> None:
        low, high = float(tensor.min(initial=0)), float(tensor.max(initial=0))
        if np.isfinite([low, high]).all():
            self.low, self.high = min(self.low, low), max(self.high, high)
        else:
            self.is_finite = False
            Range.add(self, tensor[np.isfinite(tensor)])

    @property
    def peak(self) -> float:
        return max(self.high, -self.low)


def observe(
    model: Snapshot, samples: Calibration, tensors: Iterable[ir.Value], kind: Callable[[], Kind]
) -> dict[str, Kind]:
    """By name, an observer that has seen each tensor on every sample, or a constant once."""
    seen = {name(value): kind() for value in tensors}
    varying = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    names = [name(value) for value in varying if value.name in seen and model.tensor(value) is None]
    for key in seen.keys() - names:
        seen[key].add(np.asarray(model.constant(model.value(key))))

    def batches() -> Iterator[tuple[int, list[str], Tensors]]:
        for index in range(len(samples) if names else 0):
            yield from ((index, *batch) for batch in samples.run(index).batches(names))

    with progress_bar(label="Calibrating") as progress:
        for index, batch, found in read_ahead(batches()):
            progress(index, len(samples))
            for key in batch:
                seen[key].add(np.asarray(found[key]))
    return seen
