"""Whether two series of times differ. Times have long tails, so all here goes by ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import comb

import numpy as np

from mowork.units import seconds_text

CONFIDENCE = 0.99
SMALLEST_CHANGE, SMALLEST_SECONDS = 0.03, 2e-6
"""Two sessions of one model lie differently in memory, and so may differ a little however long they are timed."""


@dataclass(frozen=True)
class Timing:
    median: float
    low: float
    """The lower quartile; `high` is the upper."""
    high: float
    rounds: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Timing":
        median, low, high = np.percentile(seconds, [50, 25, 75]).tolist()
        return cls(median, low, high, len(seconds))

    @property
    def spread(self) -> str:
        return f"{seconds_text(self.low)} to {seconds_text(self.high)}"


@dataclass(frozen=True)
class SpeedChange:
    verdict: str
    """One of "faster", "slower", "no measurable change" and "too few runs to tell"."""
    ratio: float
    """The time after over the time before, as the median of the rounds."""
    interval: tuple[float, float] | None
    """Where that ratio lies, with 99% confidence."""

    def __str__(self) -> str:
        if self.interval is None:
            return self.verdict
        amount = f"{self.ratio - 1:+.0%} in time, " if self.verdict in ("faster", "slower") else ""
        low, high = (bound - 1 for bound in self.interval)
        return f"{self.verdict} ({amount}{CONFIDENCE:.0%} interval {low:+z.1%} to {high:+z.1%})"


def speed_change(before: Sequence[float], after: Sequence[float]) -> SpeedChange:
    """Each round's two times make a pair, so that a machine whose load drifts slows both alike."""
    ratios = np.sort(np.divide(after, before)).tolist()
    count, ratio = len(ratios), float(np.median(ratios))
    # The sign test's interval: the median lies below the k-th lowest ratio as often as k heads are too few.
    chances = accumulate(comb(count, heads) / 2**count for heads in range(count))
    rank = sum(chance <= (1 - CONFIDENCE) / 2 for chance in chances)
    if not rank:
        return SpeedChange("too few runs to tell", ratio, None)
    low, high = ratios[rank - 1], ratios[-rank]
    margin = 1 + max(SMALLEST_CHANGE, SMALLEST_SECONDS / float(min(np.median(before), np.median(after))))
    verdict = "slower" if low > margin else "faster" if high < 1 / margin else "no measurable change"
    return SpeedChange(verdict, ratio, (low, high))
