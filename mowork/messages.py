"""Warnings and progress, for whoever is watching: a notebook, a terminal or the widget."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
"""Takes the warnings on the command line, and on the widget's threads, where no cell would show them."""
progress_listener: ContextVar[Callable[[str], None] | None] = ContextVar("progress_listener", default=None)
"""Takes progress on the widget's threads, likewise."""


def warn(message: str, stacklevel: int) -> None:
    if tell := listener.get():
        tell(message)
    else:
        warnings.warn(message, stacklevel=stacklevel + 1)


@contextmanager
def listening(tell: Callable[[str], None]) -> Iterator[None]:
    """Give this thread's warnings to `tell`."""
    token = listener.set(tell)
    try:
        yield
    finally:
        listener.reset(token)


@contextmanager
def progress_bar(things: str = "samples") -> Iterator[Callable[[int, int], None]]:
    """Shows how many are done of all, on one line of a notebook or terminal, and clears it at the end."""
    # The widget's threads belong to no cell.
    is_watched = threading.current_thread() is threading.main_thread()
    visible = is_watched and ("ipykernel" in sys.modules or sys.stderr.isatty())
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    shown = ""

    def update(done: int, total: int) -> None:
        nonlocal shown
        count = f"{done} of {total} {things}"
        if total > 1 and (tell := progress_listener.get()):
            tell(count)
        elif total > 1 and visible:
            shown = f"{'█' * (30 * done // total):░<30} {count}"
            print(f"\r{shown}", end="", file=stream, flush=True)

    try:
        yield update
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=stream, flush=True)
