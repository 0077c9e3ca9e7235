"""A state's profile. Counts are kept, and so is the latest timing, for the widget and the report to show."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from threading import Lock

import numpy as np

from mowork import units
from mowork.analysis.cost.counts import count
from mowork.analysis.cost.model_cost import ModelCost
from mowork.analysis.cost.profile import Profile
from mowork.analysis.cost.speed import speed_change
from mowork.analysis.cost.times import Side, Times, time_sides
from mowork.errors import MoworkError
from mowork.runtime import check_stop
from mowork.state import State

SECONDS, SECONDS_UNASKED = 3.0, 0.5
SMALL_FLOPS, SMALL_WEIGHTS, SMALL_NODES = 10**9, 25 * 10**6, 1000
Progress = Callable[[float], None]
_timing = Lock()


def counted(state: State, step: str | None = None) -> Profile:
    """Without times."""

    def make() -> Profile:
        sides = _sides(state, step)
        return _profile(state, step, sides, [Times() for _ in sides], "")

    return state.caches.costs.get(("counted", _key(state, step)), make)


def latest(state: State, step: str | None = None) -> Profile | None:
    """The last one with times, if there is any. It runs nothing."""
    return (state.caches.costs.peek(("timed", _key(state, step))) or [None])[-1]


def timed(
    state: State,
    step: str | None = None,
    seconds: float = SECONDS,
    threads: int | None = None,
    progress: Progress = lambda _: None,
    again: bool = False,
) -> Profile:
    """The latest, unless there is none or it is wanted `again`."""
    if not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
        raise MoworkError(f"seconds is how long to time for, or 0 to count only. It cannot be {seconds!r}.")
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= 1024):
        raise MoworkError(f"threads is a whole number from 1 to 1024, not {threads!r}.")
    if not seconds:
        return counted(state, step)
    with _alone():
        if not again and (profile := latest(state, step)):
            return profile
        sides, runtime = _sides(state, step), state.caches.checker.runtime
        times = time_sides(sides, runtime, seconds, int(threads or 0), progress)
        rounds = max(len(each.rounds) for each in times)
        how = f"with graph optimisation on and threads={threads}" if threads else "with graph optimisation on"
        length = units.counted(rounds, "interleaved round" if len(sides) > 1 else "round")
        conditions = f"Timed on {', '.join(runtime.providers)} {how}, in {length}."
        profile = _profile(state, step, sides, times, conditions if rounds else "")
        state.caches.costs.get(("timed", _key(state, step)), list)[:] = [profile]
        return profile


def is_small(state: State, step: str | None = None) -> bool:
    """Whether it is quick enough to be timed unasked."""
    return all(
        side.flops <= SMALL_FLOPS
        and side.weights <= SMALL_WEIGHTS
        and len(side.model.by_name) <= SMALL_NODES
        and side.has_all_sizes
        for side in counted(state, step).sides
    )


def unasked(state: State) -> Profile:
    """With times only if there are some already, or if the model is small."""
    return latest(state) or timed(state, seconds=SECONDS_UNASKED * is_small(state))


@contextmanager
def _alone() -> Iterator[None]:
    """Two timings at once would slow each other."""
    while not _timing.acquire(timeout=0.05):
        check_stop()
    try:
        yield
    finally:
        _timing.release()


def _key(state: State, step: str | None) -> Hashable:
    return state.start, state.history.steps, state.inputs, step


def _sides(state: State, step: str | None) -> list[Side]:
    """One, if nothing has changed."""
    diff, sides = state.diff(step), []
    for model, feeds in dict(zip((diff.before, diff.after), state.feeds_around(step), strict=True)).items():
        shapes = tuple(getattr(feed, "shape", None) for feed in feeds.values())
        key = model, state.start, state.inputs, shapes
        sides.append(Side(model, feeds, state.caches.costs.get(key, partial(count, model, feeds))))
    return sides


def _profile(
    state: State, step: str | None, sides: list[Side], times: list[Times], conditions: str
) -> Profile:
    costs = [ModelCost(side.model, side.counts, each) for side, each in zip(sides, times, strict=True)]
    series = [each.rounds for each in times if each.rounds]
    change = speed_change(*series) if len(series) == 2 else None
    shapes = {key: feed.shape for key, feed in sides[-1].feeds.items() if isinstance(feed, np.ndarray)}
    return Profile(costs[0], costs[-1], change, shapes, conditions, state.diff(step).pairs.nodes.earlier)
