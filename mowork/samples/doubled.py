"""A sample followed by a copy of itself, to try a batch of more than one."""

from collections.abc import Sequence

import numpy as np

from mowork.samples.caller import Caller
from mowork.samples.sample import Feed, Sample


class Doubled(Sample):
    def __init__(self, sample: Sample) -> None:
        super().__init__(f"{sample.name}, as a batch of 2", sample.picture)
        self.kind, self._once = sample.kind, sample

    @staticmethod
    def batched(callers: Sequence[Caller]) -> set[str]:
        """The inputs whose first dimension every caller leaves free, and that is no picture's height."""
        found = [item for caller in callers for item in caller.items()]
        return {name for name, _ in found} - {
            name
            for name, prep in found
            if not prep.shape
            or isinstance(prep.shape[0], int)
            or (prep.layout or "N")[0] != "N"
            or prep.true_shape
        }

    def feeds(self, callers: Sequence[Caller], unrelated: bool = False) -> list[Feed]:
        batched = self.batched(callers)
        # A second item that differs also shows items being mixed, but only equal steps commute with a flip.
        flip = all(len({caller.get(name) for caller in callers}) == 1 for name in batched)

        def doubled(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array, np.flip(array, -1) if flip else array])

        feeds = self._once.feeds(callers, unrelated)
        return [
            {name: doubled(array) if name in batched else array for name, array in feed.items()}
            for feed in feeds
        ]
