"""A sample given twice over, to try a batch of more than one."""

from collections.abc import Sequence

import numpy as np

from mowork.samples.caller import Caller
from mowork.samples.sample import Feed, Sample


class Doubled(Sample):
    def __init__(self, sample: Sample) -> None:
        super().__init__(f"{sample.name}, twice", sample.picture)
        self.kind, self._once = sample.kind, sample

    @staticmethod
    def batched(callers: Sequence[Caller]) -> set[str]:
        """The inputs whose first dimension every caller leaves free, and that is no picture's height."""
        found = [item for caller in callers for item in caller.items()]
        return {name for name, _ in found} - {
            name
            for name, steps in found
            if not steps.shape
            or isinstance(steps.shape[0], int)
            or (steps.layout or "N")[0] != "N"
            or steps.true_shape
        }

    def feeds(self, callers: Sequence[Caller], unrelated: bool = False) -> list[Feed]:
        batched = self.batched(callers)
        return [
            {
                name: np.concatenate([array, array]) if name in batched else array
                for name, array in feed.items()
            }
            for feed in self._once.feeds(callers, unrelated)
        ]
