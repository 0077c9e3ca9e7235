"""The statistics of timing, on made-up series."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mowork.analysis.cost.speed import Timing, speed_change


def series(seed, rounds, factor, noise=0.15):
    """A machine whose load drifts, with jitter and now and then a long stall."""
    random = np.random.default_rng(seed)
    load = np.exp(np.cumsum(random.normal(0, 0.1, rounds)))
    jitter = random.lognormal(0, noise, (2, rounds)) * np.where(random.random((2, rounds)) < 0.05, 8, 1)
    return 0.01 * load * jitter[0], 0.01 * load * jitter[1] * factor


@pytest.mark.parametrize("rounds", [8, 30, 200])
def test_equal_models_are_seldom_told_apart_and_the_interval_covers_the_truth(rounds):
    changes = [speed_change(*series(seed, rounds, 1)) for seed in range(400)]
    assert sum(change.verdict != "no measurable change" for change in changes) <= 4
    assert sum(change.interval[0] <= 1 <= change.interval[1] for change in changes) >= 392


@pytest.mark.parametrize(("factor", "verdict"), [(0.85, "faster"), (1.2, "slower")])
def test_a_real_change_shows_through_drift_and_stalls(factor, verdict):
    assert {speed_change(*series(seed, 200, factor)).verdict for seed in range(50)} == {verdict}


def test_a_steady_but_tiny_gap_is_no_change():
    assert speed_change(*series(0, 200, 1.02, noise=0.001)).verdict == "no measurable change"
    assert speed_change([5e-6] * 50, [6e-6] * 50).verdict == "no measurable change"


def test_seven_rounds_prove_nothing():
    assert str(speed_change([2] * 7, [1] * 7)) == "too few runs to tell"
    assert str(speed_change([2] * 8, [1] * 8)) == "faster (-50% in time, 99% interval -50.0% to -50.0%)"


@given(st.integers(0, 99), st.integers(8, 60), st.floats(0.5, 2))
def test_swapping_the_sides_swaps_the_verdict(seed, rounds, factor):
    before, after = series(seed, rounds, factor)
    verdicts = {speed_change(before, after).verdict, speed_change(after, before).verdict}
    assert verdicts in ({"no measurable change"}, {"faster", "slower"})


def test_the_spread_is_the_middle_half():
    assert Timing.of([0.001, 0.002, 0.003, 0.004, 9]).spread == "2 ms to 4 ms"
