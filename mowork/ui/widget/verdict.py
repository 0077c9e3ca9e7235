"""The verdict under the graph, with the tolerance, the progress bar and Stop."""

import ipywidgets as w

from mowork.engine.parameters import Parameter
from mowork.runtime import Cancelled
from mowork.state import State
from mowork.ui import panels
from mowork.ui.markup import error_text, render
from mowork.ui.widget.context import ViewState, WidgetContext
from mowork.ui.widget.controls import Panel, box, button, flag_failure, on_edit, set_class, set_value, text

_TOLERANCE = Parameter("The tolerance", "number", None)


class VerdictBar:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self.panel = Panel()
        self.progress = w.IntProgress(_dom_classes=["mw-gone"])
        self.stop = button("Stop", context.scheduler.stop_running, _dom_classes=["mw-stop"])
        about = "For every float type, relative to the values' size. Leave it empty for each type's own"
        self.tolerance = on_edit(text("Tolerance", "by type", tooltip=about), self._set_tolerance)
        self.box = box("result", self.panel, self.progress, self.stop, self.tolerance, across=True)
        context.clicks["tolerance"] = self._set_tolerance

    def refresh(self, state: State) -> None:
        set_value(self.tolerance, "" if state.tolerance is None else f"{state.tolerance:g}")

    def compare(self, state: State) -> None:
        """Run both sides, with a progress bar if there are several samples, and put the result in the view."""
        comparison, failure = None, ""
        try:
            comparison = state.compare(self._show_progress)
        except (Cancelled, Exception) as error:
            failure = "The run was stopped." if isinstance(error, Cancelled) else error_text(error)
        set_class(self.progress, "gone", True)
        self._context.update(state, comparison=comparison, failure=failure, is_running=False)

    def show(self, view: ViewState) -> None:
        if view.comparison:
            self.panel.show(panels.verdict(view.comparison, {"divergence", "tolerance"}))
        elif view.failure:
            self.panel.show(render("pending", {"retry"}, word="not run", text=view.failure))
        elif view.is_running:
            self.panel.show(render("pending", word="running", text=""))

    def _show_progress(self, done: int, total: int) -> None:
        self._context.scheduler.checkpoint()
        if total > 1:
            set_class(self.progress, "gone", False)
            with self.progress.hold_sync():
                self.progress.max, self.progress.value = total, done
                self.progress.description = f"{done} of {total} samples"

    def _set_tolerance(self, typed: object) -> None:
        def apply() -> None:
            with flag_failure(self.tolerance):
                self._context.bench.tolerance = _TOLERANCE.read(typed)

        self._context.perform("tolerance", "", apply)
