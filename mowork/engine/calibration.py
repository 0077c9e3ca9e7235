"""The samples as a lossy rewrite gets them: for the model as it is at that rewrite's step."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx_ir as ir

from mowork.cache import Cache
from mowork.errors import listed
from mowork.graph import name
from mowork.runtime.onward import Run, Tensors

Value = TypeVar("Value")


class Withheld(Exception):
    """The rewrite is off and only being previewed, which must not run the model."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Iterate over it for {input name: array}. Each is made when asked for, so a folder need not fit in memory."""

    count: int = 0
    start: Callable[[int], Run] | None = None
    made_up: tuple[str, ...] = ()
    """The inputs that the samples do not give, and whose values mowork invented."""
    _kept: Cache[Hashable, Any] = field(default_factory=lambda: Cache(4096), repr=False)
    _read: set[int] = field(default_factory=set, repr=False)

    @property
    def is_withheld(self) -> bool:
        """True while the rewrite is off, and is asked only what it would match."""
        return self.start is None

    @property
    def warning(self) -> str:
        if not (self.made_up and self._read):
            return ""
        return (
            f"calibrated on made-up values of {listed(self.made_up)}, and may do far worse on real ones. "
            "Give real samples"
        )

    def __len__(self) -> int:
        if self.start is None:
            raise Withheld
        return self.count

    def __getitem__(self, index: int) -> Tensors:
        return dict(self.run(index).feeds)

    def __iter__(self) -> Iterator[Tensors]:
        return (self[index] for index in range(len(self)))

    def run(self, index: int) -> Run:
        if self.start is None:
            raise Withheld
        self._read.add(index := range(self.count)[index])
        return self.start(index)

    def values(self, tensor: ir.Value) -> Iterator[Any]:
        """What a tensor of the main graph holds, on each sample in turn."""
        key = name(tensor)
        return (self.run(index).fetch([key], resumable=True)[key] for index in range(len(self)))

    def once(self, key: Hashable, measure: Callable[[], Value]) -> Value:
        """`measure()`, kept until the model or the samples change. Ticking a match then measures nothing again."""
        found: tuple[Value] = self._kept.get(key, lambda: (measure(),))
        return found[0]


WITHHELD = Calibration()
