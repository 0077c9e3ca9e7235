"""A toggle is a replay of the recipe from the longest prefix already seen. Nothing is ever undone."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from mowork.cache import Cache
from mowork.engine.calibration import WITHHELD, Calibration
from mowork.engine.commit import Commit
from mowork.engine.recipe import Entry
from mowork.engine.recorded_callers import with_record
from mowork.engine.rewrite import Rewrite
from mowork.engine.step import Step, apply
from mowork.graph import Snapshot
from mowork.samples.caller import Caller

_STEPS_KEPT = 48
_MOST_PASSES = 20


@dataclass(frozen=True, eq=False)
class History:
    """An original model and the steps that lead on from it."""

    original: Snapshot
    caller: Caller
    against: Commit | None = None
    """The way to a second, unrelated model. The steps then lead on from that."""
    turns: tuple[Step, ...] = ()
    """In the order in which they ran. A simplifying rewrite runs again when a later one has changed the model."""
    is_simplified: bool = False
    """Whether every simplifying rewrite is on."""

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """One for each rewrite that is on, with the matches and commits of all its turns."""
        merged: dict[Rewrite, Step] = {}
        for turn in self.turns:
            so_far = merged.get(turn.rewrite)
            merged[turn.rewrite] = so_far.followed_by(turn) if so_far else turn
        return tuple(merged.values())

    @property
    def idle(self) -> list[Step]:
        """The steps that changed nothing, though they were asked for by name."""
        return [
            step
            for step in self.steps
            if step.error or (step.idle_because and not (self.is_simplified and step.rewrite.simplifies))
        ]

    @cached_property
    def timeline(self) -> dict[str, tuple[int, int]]:
        """Each turn that changed the model, as "cleanup" or "cleanup (2)", with its range of `commits`."""
        spans, counts, start = {}, Counter[str](), int(self.against is not None)
        for turn in self.turns:
            if turn.commits:
                counts[title := turn.rewrite.name] += 1
                key = f"{title} ({counts[title]})" if title in spans else title
                spans[key] = start, (start := start + len(turn.commits))
        return spans

    @property
    def current(self) -> Snapshot:
        return self.commits[-1].after if self.commits else self.original

    @cached_property
    def commits(self) -> list[Commit]:
        first = [self.against] if self.against else []
        return first + [commit for turn in self.turns for commit in turn.commits]

    @cached_property
    def models(self) -> list[Snapshot]:
        """The original, and the model after each commit."""
        return [self.original, *(commit.after for commit in self.commits)]

    @cached_property
    def result(self) -> Snapshot:
        """`current` as it is saved: with the record of what its caller must do."""
        return with_record(list(zip(self.models, self.callers, strict=True))[bool(self.against) :])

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
        self._further: Cache[object, tuple[Step, ...]] = Cache(_STEPS_KEPT // 12)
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
        on = [rewrites[entry.name] for entry in entries]
        history = replace(history, is_simplified=all(r in on for r in rewrites.values() if r.simplifies))
        # What a lossy rewrite or a user's own makes is meant to stay as it is.
        last = next((r for r in reversed(on) if r.simplifies or not (r.lossy or r.own)), None)
        for rewrite, entry in zip(on, entries, strict=True):
            history = replace(history, turns=(*history.turns, self.step(history, rewrite, entry, calibrate)))
            if rewrite is last:
                further = self._further.get(history.turns, partial(_further_turns, history))
                history = replace(history, turns=history.turns + further)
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


def _further_turns(history: History) -> tuple[Step, ...]:
    """Run the simplifying rewrites again, in order, until each has seen the model and left it alone."""
    latest = {turn.rewrite: turn for turn in history.turns if turn.rewrite.simplifies}
    model, caller, turns = history.current, history.callers[-1], list[Step]()
    for _ in range(_MOST_PASSES):
        for rewrite, last in latest.items():
            if last.error or (last.after is model and (rewrite.repeat or not last.commits)):
                continue
            latest[rewrite] = turn = apply(rewrite, last.entry, model, caller, earlier=last.matches)
            turns.append(turn)
            if turn.commits:
                model, caller = turn.after, turn.commits[-1].caller
    return tuple(turns)
