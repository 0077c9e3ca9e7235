"""The tabs under the verdict. Only the one on show is worked out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from markupsafe import Markup

from mowork.analysis.numeric.comparison import Comparison
from mowork.runtime import Stop
from mowork.state import State
from mowork.ui import panels
from mowork.ui.markup import render
from mowork.ui.outputs import outputs
from mowork.ui.tensor import tensor
from mowork.ui.widget.controls import Panel
from mowork.ui.widget.desk import Desk, plain

NAMES = ("Outputs", "Tensor", "Changes", "Caller", "Explanation", "Recipe")


@dataclass(frozen=True)
class Subject:
    """All that decides what a tab shows."""

    state: State
    tab: str = NAMES[0]
    numbers: Comparison | str | None = None
    """Text says why there are none. None: they are about to come."""
    step: str | None = None
    rewrite: str = ""
    tensor: tuple[str | None, str | None] = (None, None)
    """Its name after, or else its name before."""
    channels: tuple[int | None, bool | None] = (None, None)


class Tabs:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self.subject = Subject(desk.bench.state)
        self.bar, self.content = Panel(), Panel(_dom_classes=["mw-content"])
        desk.clicks |= {
            "tab": lambda name: self.show(tab=name),
            "explain": lambda name: self.show(tab="Explanation", rewrite=name),
            "tensor": self.show_tensor,
            "channels": lambda *channels: self.show(channels=channels),
        }

    def show(self, **changes: Any) -> None:
        with self._desk.lock:
            self.subject = subject = replace(self.subject, **changes)
            self.bar.show(render("tabs", names=NAMES, current=subject.tab))
            self._desk.details.submit("tab", lambda stop: self._fill(subject, stop))

    def note_rewrite(self, name: str) -> None:
        """The one that the user touched last is the one to explain."""
        with self._desk.lock:
            self.subject = replace(self.subject, rewrite=name)
            if self.subject.tab == "Explanation":
                self.show()

    def show_tensor(self, after: str | None, before: str | None = None) -> None:
        wanted = (after, None if after else before)
        if wanted != self.subject.tensor:
            self.show(tab="Tensor", tensor=wanted, channels=(None, None))
        else:
            self.show(tab="Tensor")

    def _fill(self, subject: Subject, stop: Stop) -> None:
        try:
            with self._desk.busy("Reading the tensor…" if subject.tab == "Tensor" else ""):
                content = _content(subject)
        except Exception as error:  # It belongs where the content would be.
            content = render("remark", text=plain(error))
        stop.check()
        if content is not None:
            self.content.show(content)


def _content(subject: Subject) -> Markup | None:
    state, numbers = subject.state, subject.numbers
    if subject.tab == "Changes":
        return panels.changes(state.diff(subject.step), {"reveal"})
    if subject.tab == "Caller":
        return panels.callers(state, {"copy"})
    if subject.tab == "Recipe":
        return panels.recipe(state.recipe, {"copy"})
    if subject.tab == "Explanation":
        if rewrite := state.rewrites.get(subject.rewrite):
            return panels.explanation(rewrite)
        return render("remark", text="Flip a switch, or open it, to read here what it does.")
    if subject.tab == "Tensor" and not any(subject.tensor):
        return render(
            "remark", text="Click a node or an edge in the graph to see its values before and after."
        )
    if not isinstance(numbers, Comparison):
        return None if numbers is None else render("remark", text=numbers)
    if subject.tab == "Outputs":
        return outputs(numbers, state.labels, {"tensor"})
    first, last = subject.channels
    return tensor(state.tensor(*subject.tensor, subject.step), {"channels"}, first=first, channels_last=last)
