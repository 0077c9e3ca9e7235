"""How a run ends early: by failing, or by being stopped."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any


class RunError(Exception):
    """The runtime cannot run this graph. The message says why, in plain words."""


class OutOfMemory(RunError):
    """No fault of a rewrite, and not worth a second try."""


class Cancelled(BaseException):
    """The work was stopped. Like KeyboardInterrupt, it is no fault of the model and passes `except Exception`."""


class Stop:
    """`with stop:` makes this thread's runs end in Cancelled once any thread calls `stop.request()`."""

    def __init__(self) -> None:
        self.requested = False
        self._terminate: Callable[[], None] = lambda: None

    def __enter__(self) -> Stop:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def request(self) -> None:
        self.requested = True
        self._terminate()

    def check(self) -> None:
        if self.requested:
            raise Cancelled


_current: ContextVar[Stop | None] = ContextVar("stop", default=None)


@contextmanager
def stoppable(terminate: Callable[[], None]) -> Iterator[None]:
    stop = _current.get() or Stop()
    stop._terminate = terminate
    stop.check()
    try:
        yield
    finally:
        stop.check()


@contextmanager
def stoppable_python(function: Callable[..., Any]) -> Iterator[None]:
    """Lets a Stop end a user's function, which may never return. A kernel's interrupt reaches only the main thread."""
    stop, source = _current.get(), getattr(getattr(function, "__code__", None), "co_filename", None)
    if stop is None:
        yield
        return

    def watch(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename != source:
            return None
        stop.check()
        return watch

    previous = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(previous)
