"""The verdict under the graph, with the tolerance and Stop."""

from mowork.engine.parameters import Parameter
from mowork.runtime import Cancelled
from mowork.state import State
from mowork.ui import panels
from mowork.ui.markup import error_text, render
from mowork.ui.widget.context import ViewState, WidgetContext
from mowork.ui.widget.controls import Panel, box, button
from mowork.ui.widget.field import Field
from mowork.ui.widget.reproducer import save_reproducer

_TOLERANCE = Parameter("The tolerance", "number", None)


class VerdictBar:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self.panel = Panel()
        self.stop = button("Stop", context.scheduler.stop_running, _dom_classes=["mw-stop"])
        about = "For every float type, relative to the values' size. Leave it empty for each type's own"
        self._field = Field(context, "Tolerance", "by type", self._set_tolerance, tooltip=about)
        self.tolerance = self._field.control
        self.box = box("result", self.panel, self.stop, self.tolerance, across=True)
        self.counterexample: object = None
        """The last one that was made the sample."""
        context.clicks |= {
            "tolerance": lambda number: self._field.enter(str(number)),
            "counterexample": self._use_counterexample,
            "reproducer": lambda: save_reproducer(context),
        }

    def refresh(self, state: State) -> None:
        self._field.show("" if state.tolerance is None else f"{state.tolerance:g}")

    def compare(self, state: State) -> None:
        """Put the samples' result in the view, and then the search's."""
        comparison, failure, progress = None, "", self._context.progress("samples")
        try:
            if state.history.commits or state.reference:
                comparison = state.compare(progress, search=False)
                self._context.update(state, comparison=comparison, is_running=False)
                self._context.scheduler.checkpoint("Searching…")
            comparison = state.compare(progress)
        except Cancelled:
            failure = f"The {'search' if comparison else 'run'} was stopped."
        except Exception as error:
            failure = ("The search failed. " if comparison else "") + error_text(error)
        self._context.update(state, comparison=comparison, failure=failure, is_running=False)

    def show(self, view: ViewState) -> None:
        if view.comparison:
            is_searching = view.comparison.search is None and not view.failure
            actions = {"divergence", "tolerance", "counterexample", "reproducer", "retry"}
            self.panel.show(panels.verdict(view.comparison, actions, is_searching, view.failure))
        elif view.failure:
            self.panel.show(render("pending", {"retry"}, word="not run", text=view.failure))
        elif view.is_running:
            self.panel.show(render("pending", word="running", text=""))

    def _use_counterexample(self) -> None:
        context, comparison = self._context, self._context.view.comparison
        if feeds := comparison and comparison.counterexample:
            self.counterexample = feeds
            context.perform("Sample", "Opening…", lambda: setattr(context.bench, "sample", feeds))

    def _set_tolerance(self, typed: object) -> None:
        self._context.bench.tolerance = _TOLERANCE.read(typed)
