"""A sample followed by a copy of itself, to try a batch of more than one."""

from collections.abc import Sequence

import numpy as np

from mowork.samples.caller import Caller
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.sample import Feed, Sample


class Doubled(Sample):
    def __init__(self, sample: Sample) -> None:
        super().__init__(f"{sample.name}, as a batch of 2", sample.picture)
        self.kind, self._once = sample.kind, sample

    @staticmethod
    def batched(callers: Sequence[Caller]) -> set[str]:
        """The inputs whose first dimension every caller leaves free, and that is no picture's height."""

        def is_free(prep: Preprocessing) -> bool:
            starts_with_batch = (prep.layout or "N")[0] == "N" and not prep.true_shape
            return starts_with_batch and not isinstance((prep.shape or (1,))[0], int)

        names = {name for caller in callers for name in caller}
        return {name for name in names if all(is_free(c[name]) for c in callers if name in c)}

    def feeds(self, callers: Sequence[Caller], unrelated: bool = False) -> list[Feed]:
        batched = self.batched(callers)
        # A flipped second item also exposes mixing across the batch, but a flip needs equal preprocessing.
        flip = all(len({caller.get(name) for caller in callers}) == 1 for name in batched)

        def doubled(name: str, x: np.ndarray) -> np.ndarray:
            return np.concatenate([x, np.flip(x, -1) if flip else x]) if name in batched else x

        feeds = self._once.feeds(callers, unrelated)
        return [{name: doubled(name, array) for name, array in feed.items()} for feed in feeds]
