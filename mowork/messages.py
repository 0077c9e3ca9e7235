"""Warnings and progress, for whoever is watching: a notebook, a terminal or the widget."""

import shutil
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from time import monotonic
from typing import TextIO

QUIET_SECONDS, _TICK_SECONDS = 1.0, 0.2
"""Quicker work shows no progress."""

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
"""Takes the warnings on the command line, and on the widget's threads, where no cell would show them."""
progress_listener: ContextVar[Callable[[str], None] | None] = ContextVar("progress_listener", default=None)
"""Takes progress on the widget's threads, likewise."""


def warn(message: str, stacklevel: int) -> None:
    if tell := listener.get():
        tell(message)
    else:
        with _line_cleared():
            warnings.warn(message, stacklevel=stacklevel + 1)


@contextmanager
def listening(tell: Callable[[str], None]) -> Iterator[None]:
    """Give this thread's warnings to `tell`."""
    token = listener.set(tell)
    try:
        yield
    finally:
        listener.reset(token)


def say(text: str, stream: TextIO) -> None:
    """Print a line, clear of any progress on the terminal."""
    with _line_cleared():
        print(text, file=stream, flush=True)


@contextmanager
def working(label: str = "") -> Iterator[None]:
    """If this takes long, a line in the notebook or on the terminal says so. It shows the innermost label."""
    if line := _line.get():
        outer, line.state = line.state, (label or line.state[0], "")
        try:
            yield
        finally:
            line.state = outer
    elif show := _display():
        token = _line.set(line := _Line(label, show))
        try:
            threading.Thread(
                target=copy_context().run, args=[line.tick], name="mowork-progress", daemon=True
            ).start()
            yield
        finally:
            _line.reset(token)
            line.close()
    else:
        yield


@contextmanager
def progress_bar(things: str = "samples", label: str = "") -> Iterator[Callable[[int, int], None]]:
    """Like `working`, and says how many are done of all. With no `things` it gives a percentage."""

    def update(done: int, total: int) -> None:
        count = f"{done:,} of {total:,} {things}" if things else f"{done / total:.0%}"
        if total > 1 and (tell := progress_listener.get()):
            tell(count)
        elif line := _line.get():
            bar = f"{'█' * (20 * done // total):░<20} {count}," if done < total > 1 else ""
            line.state = line.state[0], bar

    with working(label):
        yield update


class _Line:
    """A thread of its own redraws it, so that the seconds go on through one long run."""

    def __init__(self, label: str, show: Callable[[str], None]) -> None:
        self.state = label, ""
        """The label and the bar."""
        self.lock, self._show, self._has_ended = threading.RLock(), show, threading.Event()
        self._start, self._shown = monotonic(), ""

    def tick(self) -> None:
        while not self._has_ended.wait(_TICK_SECONDS):
            (label, bar), seconds = self.state, monotonic() - self._start
            with self.lock:
                if seconds >= QUIET_SECONDS and not self._has_ended.is_set():
                    self.draw(" ".join(filter(None, [f"{label or 'Working'}…", bar, f"{seconds:.0f} s"])))

    def draw(self, text: str) -> None:
        if text != self._shown:
            self._shown = text
            self._show(text)

    def close(self) -> None:
        self._has_ended.set()
        with self.lock:
            self.draw("")


_line: ContextVar[_Line | None] = ContextVar("line", default=None)


@contextmanager
def _line_cleared() -> Iterator[None]:
    line = _line.get()
    with line.lock if line else nullcontext():
        if line:
            line.draw("")
        yield


def _display() -> Callable[[str], None] | None:
    """None where nobody watches: in a pipe, a log, or a thread, which belongs to no cell."""
    if threading.current_thread() is not threading.main_thread():
        return None
    if (ipython := sys.modules.get("IPython")) and getattr(ipython.get_ipython(), "kernel", None):
        return _in_notebook()
    return _on_terminal(sys.stderr) if sys.stderr and sys.stderr.isatty() else None


def _in_notebook() -> Callable[[str], None]:
    """An output of its own, so that the cell's printed text holds none of it."""
    from IPython.display import DisplayHandle

    handle = DisplayHandle()
    send = handle.display

    def show(text: str) -> None:
        nonlocal send
        send({"text/plain": text}, raw=True)
        send = handle.update

    return show


def _on_terminal(stream: TextIO) -> Callable[[str], None]:
    length = 0

    def show(text: str) -> None:
        nonlocal length
        text = text[: shutil.get_terminal_size().columns - 1]  # A line that wraps cannot be drawn over.
        print(f"\r{text:<{length}}\r", end="", file=stream, flush=True)
        length = len(text)

    return show
