"""How a run ends early: by failing, or by being stopped."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")


class RunError(Exception):
    """The runtime cannot run this graph. The message says why, in plain words."""

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.node = node
        """The name of the node that failed, if the runtime gives one."""


class Aborted(RunError):
    """The runtime gave out. That is not worth a second try."""


class OutOfMemory(Aborted):
    pass


class Crashed(Aborted):
    pass


def unless_it_fails(run: Callable[..., Result], *arguments: Any) -> Result | None:
    """None if the graph cannot run. That the runtime gave out says nothing of the graph, and is raised."""
    try:
        return run(*arguments)
    except Aborted:
        raise
    except RunError:
        return None


class Cancelled(BaseException):
    """The work was stopped. Like KeyboardInterrupt, it is no fault of the model and passes `except Exception`."""


class Stop:
    """`with stop:` makes this thread's runs end in Cancelled once any thread calls `stop.request()`."""

    def __init__(self) -> None:
        self.requested = False

    def __enter__(self) -> Stop:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def request(self) -> None:
        self.requested = True

    def check(self) -> None:
        if self.requested:
            raise Cancelled


_current: ContextVar[Stop | None] = ContextVar("stop", default=None)


_LOOP_SECONDS = 20
_is_limited: ContextVar[bool] = ContextVar("is_limited", default=False)


class _TimedOut(Exception):
    """Not a RunError, so that it is held against neither side on its way out."""


@contextmanager
def time_limit() -> Iterator[None]:
    """For runs on made-up values, on which a Loop may never end. Such a run ends the block in a RunError."""
    token = _is_limited.set(True)
    try:
        yield
    except _TimedOut:
        raise RunError(f"a Loop did not end within {_LOOP_SECONDS} seconds") from None
    finally:
        _is_limited.reset(token)


def watchdog(has_loop: bool) -> Callable[[], None]:
    """To be called now and then during one run, which it ends by raising."""
    deadline = monotonic() + _LOOP_SECONDS if has_loop and _is_limited.get() else math.inf

    def check() -> None:
        check_stop()
        if monotonic() > deadline:
            raise _TimedOut

    return check


def check_stop() -> None:
    if stop := _current.get():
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
