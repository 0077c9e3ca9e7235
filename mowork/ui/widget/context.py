"""What the parts of the widget share: the workbench, the view's state, the scheduler and the message line."""

import weakref
from collections.abc import Callable, Hashable, Set
from dataclasses import dataclass, replace
from typing import Any

from markupsafe import Markup

from mowork.analysis.cost.profile import Profile
from mowork.analysis.numeric.comparison import Comparison
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw.looks import Colouring
from mowork.messages import listener
from mowork.state import State
from mowork.ui.markup import error_text, render
from mowork.ui.scheduler import Scheduler, Stage
from mowork.ui.widget.controls import Panel
from mowork.ui.widget.refusals import Refusals
from mowork.workbench import BaseWorkbench


@dataclass(frozen=True)
class ViewState:
    """All that decides what the widget shows."""

    state: State
    comparison: Comparison | None = None
    """First that of the samples alone, and then with the search."""
    failure: str = ""
    """Why the run, or the search after it, did not end."""
    is_running: bool = False
    """Only once the run is slow. The old numbers stay through a quick one, and so do not flicker."""
    errors: Colouring | None = None
    sampled: SampleShapes | None = None
    timed: Profile | None = None
    """Set when a timing ends, so that the tab and the colours follow."""
    step: str | None = None
    tab: str = "Outputs"
    explained_rewrite: str = ""
    tensor: tuple[str | None, str | None] = (None, None)
    """Its name after, or else its name before."""
    iteration: int = 0
    channels: tuple[int | None, bool | None] = (None, None)


class WidgetContext:
    def __init__(self, bench: BaseWorkbench, on_update: Callable[[Set[str]], None]) -> None:
        self.bench: BaseWorkbench = weakref.proxy(bench)
        self.scheduler = Scheduler(self.show_error)
        self.view = ViewState(bench.state)
        self._on_update = on_update
        self.message = Panel()
        self._said = Markup()
        self.refusals = Refusals(self._show_messages)
        self.on_edit: Callable[[State], object] = lambda _: None
        """Told of each state that the user makes in the widget."""
        self.clicks: dict[str, Callable[..., object]] = {
            "accept": self._accept,
            "dismiss": self.show_message,
            "discard": self._discard,
        }
        """What to do for each action that a panel offers."""
        self._offered: Callable[[], object] | None = None

    def update(self, if_current: State | None = None, **fields: Any) -> None:
        """Set fields of the view. With `if_current`, only if that is still the workbench's state."""
        with self.scheduler.lock:
            if if_current in (None, self.bench.state):
                self.view = replace(self.view, **fields)
                self._on_update(fields.keys())

    def perform(
        self, key: Hashable, label: str, action: Callable[[], object], stage: Stage = Stage.EDIT
    ) -> None:
        """Do what the user asked for, off the kernel's thread. Its errors and warnings become the message."""

        def work() -> None:
            listener.set(lambda text: self.show_message(text, "warning"))
            before = self.bench.state
            action()
            if stage is Stage.EDIT and self.bench.state is not before:
                self.on_edit(self.bench.state)

        self.show_message()
        self.scheduler.submit(stage, work, key, label)

    def progress(self, things: str) -> Callable[[int, int], None]:
        """For a job to say how far it is, above the graph."""
        return lambda done, total: self.scheduler.checkpoint(
            count=f"{done} of {total} {things}" if total > 1 else ""
        )

    def show_message(self, text: str = "", kind: str = "done") -> None:
        self._offered = None
        self._said = render("message", text=text, kind=kind, offer="") if text else Markup()
        self._show_messages()

    def show_error(self, error: Exception) -> None:
        self.show_message(error_text(error), "error")

    def ask(self, text: str, offer: str, action: Callable[[], object]) -> None:
        """Do `action` only if the user now presses the button that says `offer`."""
        self._offered = action
        self._said = render("message", text=text, kind="warning", offer=offer)
        self._show_messages()

    def withdraw_offer(self) -> None:
        if self._offered:
            self.show_message()

    def _show_messages(self) -> None:
        with self.scheduler.lock:
            self.message.show(render("refusals", reasons=self.refusals.reasons), self._said)

    def _discard(self, label: str) -> None:
        self.show_message()
        self.refusals.discard(label)

    def _accept(self) -> None:
        action = self._offered
        self.show_message()
        if action:
            action()
