"""The tabs under the verdict. Only the one on show is worked out."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from markupsafe import Markup

from mowork.ui import panels
from mowork.ui.markup import render
from mowork.ui.outputs import outputs
from mowork.ui.scheduler import Stage
from mowork.ui.tensor import tensor
from mowork.ui.widget.context import ViewState, WidgetContext, error_text
from mowork.ui.widget.controls import Panel

NAMES = ("Outputs", "Tensor", "Changes", "Caller", "Explanation", "Recipe")


class Tabs:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self.bar, self.content = Panel(), Panel(_dom_classes=["mw-content"])
        context.clicks |= {
            "tab": lambda name: self.show(tab=name),
            "explain": lambda name: self.show(tab="Explanation", explained_rewrite=name),
            "tensor": self.show_tensor,
            "channels": lambda *channels: self.show(channels=channels),
        }

    def show(self, **changes: Any) -> None:
        """Change the view's state, and fill the open tab from it."""
        with self._context.scheduler.lock:
            self._context.view = view = replace(self._context.view, **changes)
            self.bar.show(render("tabs", names=NAMES, current=view.tab))
            label = "Reading the tensor…" if view.tab == "Tensor" else ""
            self._context.scheduler.submit(Stage.TAB, lambda: self._fill(view), label=label)

    def note_rewrite(self, name: str) -> None:
        """The one that the user touched last is the one to explain."""
        with self._context.scheduler.lock:
            self._context.view = replace(self._context.view, explained_rewrite=name)
            if self._context.view.tab == "Explanation":
                self.show()

    def show_tensor(self, after: str | None, before: str | None = None) -> None:
        wanted = (after, None if after else before)
        if wanted != self._context.view.tensor:
            self.show(tab="Tensor", tensor=wanted, channels=(None, None))
        else:
            self.show(tab="Tensor")

    def _fill(self, view: ViewState) -> None:
        try:
            content = _content(view)
        except Exception as error:  # It belongs where the content would be.
            content = render("remark", text=error_text(error))
        self._context.scheduler.checkpoint()
        if content is not None:
            self.content.show(content)


def _content(view: ViewState) -> Markup | None:
    state = view.state
    if view.tab == "Changes":
        return panels.changes(state.diff(view.step), {"reveal"})
    if view.tab == "Caller":
        return panels.callers(state, {"copy"})
    if view.tab == "Recipe":
        return panels.recipe(state.recipe, {"copy"})
    if view.tab == "Explanation":
        if rewrite := state.rewrites.get(view.explained_rewrite):
            return panels.explanation(rewrite)
        return render("remark", text="Flip a switch, or open it, to read here what it does.")
    if view.tab == "Tensor" and not any(view.tensor):
        return render(
            "remark", text="Click a node or an edge in the graph to see its values before and after."
        )
    if not view.comparison:
        return render("remark", text=view.no_comparison) if view.no_comparison else None
    if view.tab == "Outputs":
        return outputs(view.comparison, state.labels, {"tensor"})
    first, last = view.channels
    return tensor(state.tensor(*view.tensor, view.step), {"channels"}, first=first, channels_last=last)
