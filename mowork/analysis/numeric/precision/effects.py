"""What one layer's error does to the outputs: put its result into the first model, and run on from there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mowork.analysis.numeric.precision.encoding import real_values
from mowork.analysis.numeric.precision.narrow_types import deployed
from mowork.analysis.numeric.precision.stages import Stage, Stages, held_as
from mowork.analysis.numeric.trace import Trace
from mowork.cache import Cache
from mowork.runtime import Aborted, RunError, Session, Subgraph
from mowork.runtime.effect import onward, powers
from mowork.runtime.loss import Loss, losses, lowest

_FEW_VALUES = 16
_DRAWS = 4


class Effects:
    """It keeps each layer's session for the next sample."""

    def __init__(self, stages: Stages, sessions: int = 1) -> None:
        self._stages = stages
        self._rests: dict[str, Subgraph] = {}
        self._sessions: Cache[object, Session] = Cache(sessions, Session.weight)

    def on(self, layers: Sequence[Stage], before: Trace, after: Trace) -> Iterator[tuple[Stage, Loss]]:
        return ((stage, lowest(parts)) for stage, parts in self.by_part(layers, before, after))

    def by_part(
        self, layers: Sequence[Stage], before: Trace, after: Trace
    ) -> Iterator[tuple[Stage, dict[str, Loss]]]:
        for stage, old, new in self._stages.run(layers, before, after):
            if (
                deployed(before) is not before
            ):  # Running on uses other kernels, so only the error is handed over.
                key = stage.link.old
                new = real_values(before, key, before.fetch([key])[key]) + (new - old)
            try:
                olds, news = self._run_on(stage.link.old, new, before)
            except Aborted:
                raise
            except RunError:  # What follows cannot take these values, as when an index is out of range.
                yield stage, {"": Loss(1.0, np.inf)}
            else:
                yield stage, losses(before.model, olds, news)

    def beside_typical(self, loss: Loss, before: Trace) -> Loss:
        """A few logits may all be near zero by chance. They count by how far they swing with what feeds them."""
        sizes = lambda link: np.size(before.fetch([link.old])[link.old])  # noqa: E731
        by_old = {stage.link.old: stage for stage in self._stages.all}
        stage = by_old.get(target := loss.tensor)
        if stage is None or sizes(stage.link) >= _FEW_VALUES:
            return loss
        while stage and sizes(stage.link) < _FEW_VALUES:
            stage = by_old[max(stage.sources, key=sizes).old] if stage.sources else None
        if stage is None:
            return loss
        key, generator = stage.link.old, np.random.default_rng(0)
        real = real_values(before, key, before.fetch([key])[key])
        if real.dtype.kind != "f":
            return loss
        runs = (self._run_on(key, real * generator.uniform(0, 2, real.shape), before) for _ in range(_DRAWS))
        swing = np.mean([powers(olds[target], news[target])[1] for olds, news in runs])
        return replace(loss, signal=max(loss.signal, float(swing))) if np.isfinite(swing) else loss

    def _run_on(self, tensor: str, real: Any, before: Trace) -> tuple[dict[str, Any], dict[str, Any]]:
        """The targets that the tensor reaches: as they were, and when it holds `real`."""
        if tensor not in self._rests:
            self._rests[tensor] = onward(before.model, [tensor], self._stages.targets)
        rest = self._rests[tensor]
        given = before.fetch(rest.needs) | {tensor: held_as(before, tensor, real)}
        news = rest.run(given, before.runtime, self._sessions, before.seeds)
        news |= {tensor: given[tensor]} if tensor in self._stages.targets else {}
        olds = before.fetch(list(news))
        return tuple({k: real_values(before, k, v) for k, v in side.items()} for side in (olds, news))  # type: ignore[return-value]
