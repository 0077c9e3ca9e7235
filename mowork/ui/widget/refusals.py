"""Values that were typed and refused. Each stays marked, and stops a save, until it is corrected or discarded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from mowork.runtime import Cancelled
from mowork.ui.markup import error_text


class Refusable(Protocol):
    label: str

    def mark(self, reason: str) -> None:
        """Show why what was typed is not in force. An empty reason takes the mark away."""

    def revert(self) -> None:
        """Show what is in force again."""


class Refusals:
    def __init__(self, changed: Callable[[], object]) -> None:
        self._changed = changed
        self.reasons: dict[Refusable, str] = {}
        """Replaced, never altered, so that any thread may read it."""

    @contextmanager
    def attempt(self, control: Refusable) -> Iterator[None]:
        """If the block fails, its error is shown as the reason why `control` is not in force."""
        try:
            yield
        except Cancelled:
            self._set(control, "It was stopped.")
            raise
        except Exception as error:
            self._set(control, error_text(error))
        else:
            self.clear(control)

    def clear(self, control: Refusable) -> None:
        if control in self.reasons:
            self._set(control, "")

    def discard(self, label: str) -> None:
        for control in self.reasons:
            if control.label == label:
                control.revert()
                self.clear(control)

    def _set(self, control: Refusable, reason: str) -> None:
        self.reasons = {key: why for key, why in (self.reasons | {control: reason}).items() if why}
        control.mark(reason)
        self._changed()
