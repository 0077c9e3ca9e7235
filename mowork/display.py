"""The one door from results to `ui`, which is imported only when something is shown."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
"""On the widget's threads, it takes the warnings: no cell is there to show them."""


def warn(message: str, stacklevel: int) -> None:
    if tell := listener.get():
        tell(message)
    else:
        warnings.warn(message, stacklevel=stacklevel + 1)


class Displayed:
    """Gives a result its rich notebook display. Its `repr` stays plain."""

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from mowork.ui.display import bundle

        return bundle(self)


def show_widget(bench: Any) -> None:
    from mowork.ui.display import show

    show(bench)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Shows samples done of samples in all, on one line of a notebook or terminal, and clears it at the end."""
    visible = "ipykernel" in sys.modules or sys.stderr.isatty()
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    shown = ""

    def update(done: int, total: int) -> None:
        nonlocal shown
        if visible and total > 1:
            shown = f"{'█' * (30 * done // total):░<30} {done} of {total} samples"
            print(f"\r{shown}", end="", file=stream, flush=True)

    try:
        yield update
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=stream, flush=True)
