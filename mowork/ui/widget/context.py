"""What the parts of the widget share: the workbench, the view's state, the scheduler and the message line."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from mowork.analysis.numeric.comparison import Comparison
from mowork.draw.paint import Errors
from mowork.errors import MoworkError
from mowork.messages import listener
from mowork.state import State
from mowork.ui.markup import render
from mowork.ui.scheduler import Job, Scheduler, Stage
from mowork.ui.widget.controls import Panel
from mowork.workbench import BaseWorkbench


@dataclass(frozen=True)
class ViewState:
    """All that decides what the widget shows."""

    state: State
    comparison: Comparison | None = None
    no_comparison: str = ""
    """Why there is none. Empty while one is expected at any moment."""
    errors: Errors | None = None
    step: str | None = None
    tab: str = "Outputs"
    explained_rewrite: str = ""
    tensor: tuple[str | None, str | None] = (None, None)
    """Its name after, or else its name before."""
    channels: tuple[int | None, bool | None] = (None, None)


class WidgetContext:
    def __init__(self, bench: BaseWorkbench, on_slow: Callable[[list[Job]], None]) -> None:
        self.bench: BaseWorkbench = weakref.proxy(bench)
        self.scheduler = Scheduler(self.show_error, on_slow)
        self.view = ViewState(bench.state)
        """Replaced only under the scheduler's lock."""
        self.message = Panel()
        self.clicks: dict[str, Callable[..., object]] = {"accept": self._accept, "dismiss": self.show_message}
        """What to do for each action that a panel offers."""
        self._offered: Callable[[], object] | None = None

    def perform(
        self, key: Hashable, label: str, action: Callable[[], object], stage: Stage = Stage.EDIT
    ) -> None:
        """Do what the user asked for, off the kernel's thread. Its errors and warnings become the message."""

        def work() -> None:
            listener.set(lambda text: self.show_message(text, "warning"))
            action()

        self.show_message()
        self.scheduler.submit(stage, work, key, label)

    def show_message(self, text: str = "", kind: str = "done") -> None:
        self._offered = None
        self.message.show(text and render("message", text=text, kind=kind, offer=""))

    def show_error(self, error: Exception) -> None:
        self.show_message(error_text(error), "error")

    def ask(self, text: str, offer: str, action: Callable[[], object]) -> None:
        """Do `action` only if the user now presses the button that says `offer`."""
        self._offered = action
        self.message.show(render("message", text=text, kind="warning", offer=offer))

    def withdraw_offer(self) -> None:
        if self._offered:
            self.show_message()

    def _accept(self) -> None:
        action = self._offered
        self.show_message()
        if action:
            action()


def error_text(error: Exception) -> str:
    if isinstance(error, MoworkError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There was not enough memory for that. Try a smaller sample, or close other notebooks."
    return f"That did not work ({type(error).__name__}: {error}). The model and the recipe are unharmed."
