"""The samples as a lossy rewrite gets them: feeds for the model as it is at that rewrite's step."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mowork.cache import Cache

Feeds = dict[str, Any]
Value = TypeVar("Value")


class Withheld(Exception):
    """The rewrite is off and only being previewed, which must not run the model."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Iterate over it for {input name: array}. Each is made when asked for, so a folder need not fit in memory."""

    count: int = 0
    feeds: Callable[[int], Feeds] | None = None
    made_up: tuple[str, ...] = ()
    """The inputs that no sample gives, and whose values mowork invented."""
    _kept: Cache[Hashable, Any] = field(default_factory=lambda: Cache(32), repr=False)

    @property
    def is_withheld(self) -> bool:
        """True while the rewrite is off, and is asked only what it would match."""
        return self.feeds is None

    def __len__(self) -> int:
        if self.feeds is None:
            raise Withheld
        return self.count

    def __getitem__(self, index: int) -> Feeds:
        if self.feeds is None:
            raise Withheld
        return self.feeds(range(self.count)[index])

    def __iter__(self) -> Iterator[Feeds]:
        return (self[index] for index in range(len(self)))

    def once(self, key: Hashable, measure: Callable[[], Value]) -> Value:
        """`measure()`, kept until the model or the samples change. Ticking a match then measures nothing again."""
        found: tuple[Value] = self._kept.get(key, lambda: (measure(),))
        return found[0]


WITHHELD = Calibration()
