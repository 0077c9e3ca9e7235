"""Where precision is lost: the narrow layers, worst first by their effect on the outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

from mowork.analysis.diff.correspondence import across
from mowork.analysis.numeric.check import Check
from mowork.analysis.numeric.precision.effects import Effects
from mowork.analysis.numeric.precision.encoding import storage
from mowork.analysis.numeric.precision.figures import Figures, share
from mowork.analysis.numeric.precision.lossy_check import LossyCheck
from mowork.analysis.numeric.precision.stages import Stage
from mowork.result import Result, finite
from mowork.runtime.effect import in_decibels
from mowork.runtime.loss import Losses, added, lowest

MOST_SAMPLES = 8
_MOST_LAYERS, _MOST_WITHOUT_WEIGHTS = 400, 40
_MOST_RUNS = 128
"""A model with many layers is measured on fewer samples."""
_SAMPLES_WITHOUT_WEIGHTS = 2
_SHOWN = 5


@dataclass(frozen=True)
class Layer:
    node: str
    """Named as in the original."""
    op_type: str
    sqnr: float
    """Of the outputs, in dB, when this layer alone is narrow."""
    own: Figures
    """Of the layer's own result, when its inputs are right."""
    held_as: str
    node_after: str
    tensor: str
    """Its result, in the narrow model."""
    rewrite: str | None
    site: str | None
    """The match to switch off, for a layer that a rewrite narrowed."""

    def data(self) -> dict[str, Any]:
        return vars(self) | {"sqnr": finite(self.sqnr), "own": self.own.data()}

    def __str__(self) -> str:
        saturated = f", {share(self.own.saturated)} saturated" if self.own.clipped else ""
        own = in_decibels(self.own.sqnr)
        return f"{in_decibels(self.sqnr):>8}  {self.node} ({self.op_type}), itself {own}{saturated}"


@dataclass(frozen=True, repr=False)
class Layers(Sequence[Layer], Result):
    worst_first: tuple[Layer, ...] = ()
    samples: int = 0
    left_out: int = 0
    """How many more there are, which have the least error of their own."""

    @overload
    def __getitem__(self, index: int) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Layer]: ...
    def __getitem__(self, index: int | slice) -> Layer | Sequence[Layer]:
        return self.worst_first[index]

    def __len__(self) -> int:
        return len(self.worst_first)

    @property
    def title(self) -> str:
        samples = f"up to {self.samples} samples" if self.samples > 1 else "1 sample"
        return f"SQNR of the outputs with one layer narrow at a time, on {samples}"

    def lines(self, most: int | None = _SHOWN) -> list[str]:
        shown = self.worst_first[:most]
        more = len(self) + self.left_out - len(shown)
        return (
            [f"{self.title}:", *map(str, shown), *([f"and {more:,} more"] if more else [])] if shown else []
        )

    def data(self) -> list[dict[str, Any]]:
        return [layer.data() for layer in self]

    def __repr__(self) -> str:
        return "\n".join(self.lines(None)) or "No layer loses precision."


def rank_layers(
    worst: Sequence[Check],
    others: Iterator[Sequence[Check]],
    count: int,
    progress: Callable[[int, int], None] | None,
) -> Layers:
    """`others` has the checks of up to `count` - 1 more samples, which are made only if they are needed."""
    steps = {index: step for index, step in enumerate(worst) if isinstance(step, LossyCheck)}
    every = [(index, stage) for index, step in steps.items() for stage in step.own]
    by_error = sorted(every, key=lambda item: steps[item[0]].own[item[1]].sqnr)
    likely = [(index, stage) for index, stage in by_error if steps[index].is_likely(stage)][:_MOST_LAYERS]
    main = set(likely)
    chosen = main.union([item for item in by_error if item not in main][:_MOST_WITHOUT_WEIGHTS])
    if not chosen:
        return Layers()
    few = min(count, _SAMPLES_WITHOUT_WEIGHTS if len(chosen) * _SAMPLES_WITHOUT_WEIGHTS <= _MOST_RUNS else 1)
    count = max(few, min(count, (_MOST_RUNS - few * len(chosen - main)) // len(main))) if main else few
    total = count * len(main) + few * len(chosen - main)
    effects = {index: Effects(step.stages, len(chosen) if count > 1 else 1) for index, step in steps.items()}
    losses = {item: Losses() for item in every if item in chosen}
    figures = dict.fromkeys(chosen, Figures())
    done = samples = 0
    while samples < count and (checks := next(others, None) if samples else worst):
        samples += 1
        for index, step in enumerate(checks):
            if not isinstance(step, LossyCheck) or step.stages is not steps[index].stages:
                continue
            layers = [stage for stage in step.own if (index, stage) in (chosen if samples <= few else main)]
            for stage, parts in effects[index].by_part(layers, step.before, step.after):
                losses[index, stage] = added(losses[index, stage], parts)
                figures[index, stage] += step.own[stage]
                if progress:
                    progress(done := done + 1, total)
    found = [
        _layer(worst, index, stage, lowest(sums).sqnr, figures[index, stage])
        for (index, stage), sums in losses.items()
        if sums
    ]
    # Layers that pass on one overflow hurt exactly alike, and the first of them stays first.
    found.sort(key=lambda layer: layer.sqnr)
    return Layers(tuple(found), samples, len(every) - len(chosen))


def _layer(checks: Sequence[Check], index: int, stage: Stage, level: float, own: Figures) -> Layer:
    step = checks[index]
    node = step.commit.before.by_name.get(stage.node)
    held = storage(step.after, stage.link.stored)
    earlier = across(step.commit.before, [c.pairs for c in checks[:index]]).nodes.earlier if index else {}
    return Layer(
        earlier.get(stage.node, stage.node),
        node.op_type if node else "",
        round(level, 1) + 0.0,
        own,
        str(held) if held and held.dtype.itemsize < 4 else " and ".join(sorted(stage.formats)),
        stage.node_after,
        stage.link.stored,
        step.commit.rewrite or None,
        stage.site,
    )
