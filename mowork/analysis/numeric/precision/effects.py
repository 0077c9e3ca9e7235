"""What one layer's error does to the outputs: put its result into the first model, and run on from there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mowork.analysis.numeric.precision.encoding import real_values
from mowork.analysis.numeric.precision.narrow_types import deployed
from mowork.analysis.numeric.precision.stages import Stage, Stages, held_as
from mowork.analysis.numeric.trace import Trace
from mowork.runtime.control import unless_it_fails
from mowork.runtime.effect import powers
from mowork.runtime.loss import RUINED, Loss, Losses, losses, lowest
from mowork.runtime.onward import Onward

_FEW_VALUES = 16
_DRAWS = 4


class Effects:
    def __init__(self, stages: Stages, kept: int = 1) -> None:
        """`kept` is the number of layers whose sessions are kept for the next sample."""
        self._stages, self._kept = stages, kept
        self._onward: Onward | None = None

    def on(self, layers: Sequence[Stage], before: Trace, after: Trace) -> Iterator[tuple[Stage, Loss]]:
        return ((stage, lowest(parts)) for stage, parts in self.by_part(layers, before, after))

    def by_part(self, layers: Sequence[Stage], before: Trace, after: Trace) -> Iterator[tuple[Stage, Losses]]:
        for stage, old, new in self._stages.run(layers, before, after):
            if deployed(before) is not before:
                key = stage.link.old  # Running on uses other kernels, so only the error is handed over.
                new = real_values(before, key, before.fetch([key])[key]) + (new - old)
            sides = unless_it_fails(self._run_on, stage.link.old, new, before)
            yield stage, losses(before.model, *sides) if sides else RUINED

    def beside_typical(self, loss: Loss, before: Trace) -> Loss:
        """A few logits may all be near zero by chance. They count by how far they swing with what feeds them."""
        by_old = {stage.link.old: stage for stage in self._stages.all}
        stage = by_old.get(target := loss.tensor)
        if stage is None or np.size(before.fetch([target])[target]) >= _FEW_VALUES:
            return loss
        sizes = {key: np.size(found[key]) for keys, found in before.batches(list(by_old)) for key in keys}
        while stage and sizes[stage.link.old] < _FEW_VALUES:
            stage = by_old.get(max((link.old for link in stage.sources), key=sizes.__getitem__, default=""))
        if stage is None:
            return loss
        key, generator = stage.link.old, np.random.default_rng(0)
        real = real_values(before, key, before.fetch([key])[key])
        if real.dtype.kind != "f":
            return loss
        runs = (self._run_on(key, real * generator.uniform(0, 2, real.shape), before) for _ in range(_DRAWS))
        swing = np.mean([powers(olds[target], news[target])[1] for olds, news in runs])
        return (
            replace(loss, signal=float(swing), is_beside_usual=True) if loss.signal < swing < np.inf else loss
        )

    def _run_on(self, tensor: str, real: Any, before: Trace) -> tuple[dict[str, Any], dict[str, Any]]:
        """The targets that the tensor reaches: as they were, and when it holds `real`."""
        self._onward = self._onward or Onward(before, self._stages.targets, self._kept)
        news = self._onward.run(before, {tensor: held_as(before, tensor, real)})
        olds = before.fetch(list(news))
        return tuple({k: real_values(before, k, v) for k, v in side.items()} for side in (olds, news))  # type: ignore[return-value]
