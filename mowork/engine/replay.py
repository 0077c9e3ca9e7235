"""A toggle is a replay of the recipe from the longest prefix already seen. Nothing is ever undone."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mowork.cache import Cache
from mowork.engine.calibration import WITHHELD, Calibration
from mowork.engine.commit import Commit
from mowork.engine.recipe import Entry
from mowork.engine.recorded_callers import with_record
from mowork.engine.rewrite import Rewrite
from mowork.engine.step import Step, apply
from mowork.graph import Snapshot
from mowork.samples.caller import Caller

_STEPS_KEPT = 32


@dataclass(frozen=True, eq=False)
class History:
    """An original model and the steps that lead on from it."""

    original: Snapshot
    caller: Caller
    against: Commit | None = None
    """The way to a second, unrelated model. The steps then lead on from that."""
    steps: tuple[Step, ...] = ()

    @property
    def current(self) -> Snapshot:
        return self.commits[-1].after if self.commits else self.original

    @cached_property
    def commits(self) -> list[Commit]:
        first = [self.against] if self.against else []
        return first + [commit for step in self.steps for commit in step.commits]

    @cached_property
    def result(self) -> Snapshot:
        """`current` as it is saved: with the record of what its caller must do."""
        models = [self.original, *(commit.after for commit in self.commits)]
        return with_record(list(zip(models, self.callers, strict=True))[bool(self.against) :])

    def is_built_in(self, commit: Commit) -> bool:
        return any(commit in step.commits and not step.rewrite.own for step in self.steps)

    @cached_property
    def callers(self) -> list[Caller]:
        """What the caller does for the original, and after each commit. An assumption holds for all before it."""
        callers = [self.caller]
        for commit in self.commits:
            for applied in commit.edits:
                if applied.edit.assumes:
                    callers = [caller.assuming(applied.edit.assumes, callers[-1]) for caller in callers]
            callers.append(commit.caller)
        return callers


Calibrate = Callable[[History, Hashable], Calibration]
"""Gives one and the same object for a key, for as long as the samples are the same."""


class Replayer:
    def __init__(self) -> None:
        self._steps: Cache[object, Step] = Cache(_STEPS_KEPT)
        self._previews: Cache[object, Step] = Cache(_STEPS_KEPT)
        self._generations: Counter[str] = Counter()

    def forget(self, rewrite: Rewrite) -> None:
        """Have a user's rewrite run anew: a helper, a variable or a file that it reads may have changed."""
        self._generations[rewrite.name] += rewrite.own

    def replay(
        self,
        history: History,
        entries: Sequence[Entry],
        rewrites: Mapping[str, Rewrite],
        calibrate: Calibrate,
    ) -> History:
        for entry in entries:
            step = self.step(history, rewrites[entry.name], entry, calibrate)
            history = replace(history, steps=(*history.steps, step))
        return history

    def step(
        self, history: History, rewrite: Rewrite, entry: Entry, calibrate: Calibrate, preview: bool = False
    ) -> Step:
        model, caller = history.current, history.callers[-1]
        cache = self._previews if preview else self._steps
        key = model, caller, rewrite, self._generations[rewrite.name]
        samples = calibrate(history, key) if rewrite.lossy and not preview else WITHHELD
        return cache.get(
            (key, entry, samples), lambda: apply(rewrite, entry, model, caller, preview, samples)
        )
