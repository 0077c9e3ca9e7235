"""A bounded cache, safe to share between the widget's thread and the notebook's."""

from collections import OrderedDict
from collections.abc import Callable
from threading import Lock
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Cache(Generic[Key, Value]):
    """Keeps the most recently used values whose weights add up to `capacity`."""

    def __init__(self, capacity: int, weigh: Callable[[Value], int] = lambda _: 1) -> None:
        self._capacity, self._weigh = capacity, weigh
        self._items: OrderedDict[Key, Value] = OrderedDict()
        self._lock = Lock()
        self.weight = 0

    def peek(self, key: Key) -> Value | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        found = self.peek(key)
        return self.put(key, make()) if found is None else found

    def put(self, key: Key, value: Value) -> Value:
        """Returns the value now held: if another thread was first, its one."""
        with self._lock:
            if key in self._items:
                return self._items[key]
            self._items[key] = value
            self.weight += self._weigh(value)
            while self.weight > self._capacity:
                self.weight -= self._weigh(self._items.popitem(last=False)[1])
        return value
