"""The order and the number of rounds, with a made-up clock in place of the worker."""

from types import SimpleNamespace

import pytest

from mowork.analysis.cost.speed import speed_change
from mowork.runtime import DEFAULT, timing


def rounds(monkeypatch, times, seconds, most_seconds=1000):
    """The first run after a pause takes half as long again."""
    clock = SimpleNamespace(now=0)

    def time_runs(_, paths, repeats, check):
        taken = [times[path] * (1 if index else 1.5) for index, path in enumerate(paths)]
        clock.now += sum(taken) * repeats
        return taken

    monkeypatch.setattr(timing, "monotonic", lambda: clock.now)
    watch = timing.Stopwatch(SimpleNamespace(call=time_runs), None, DEFAULT, 0, 1000)
    watch._warm_seconds = times
    return watch.interleave(list(times), seconds, most_seconds, lambda _: None)


@pytest.mark.parametrize("time", [5e-5, 0.002, 0.05, 1])
def test_going_first_is_no_disadvantage(monkeypatch, time):
    assert speed_change(*rounds(monkeypatch, {"a": time, "b": time}, 3)).verdict == "no measurable change"
    assert speed_change(*rounds(monkeypatch, {"a": time, "b": 2 * time}, 3)).verdict == "slower"


@pytest.mark.parametrize(("time", "count"), [(1e-5, 200), (0.125, 16), (1, 8), (5, 4), (40, 1)])
def test_rounds_fill_the_time_within_bounds(monkeypatch, time, count):
    assert len(rounds(monkeypatch, {"a": time}, 3, most_seconds=30)[0]) == count
