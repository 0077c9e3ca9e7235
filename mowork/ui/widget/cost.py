"""The Cost tab. It times a small model by itself, and a large one when its button is pressed."""

from collections.abc import Callable
from weakref import WeakSet

from markupsafe import Markup

from mowork import profiling
from mowork.state import State
from mowork.ui.cost import cost
from mowork.ui.scheduler import Stage
from mowork.ui.widget.context import ViewState, WidgetContext

_ACTIONS = {"reveal", "colour", "time", "cost table", "cost order"}


class CostTab:
    def __init__(self, context: WidgetContext, refresh: Callable[[], None]) -> None:
        self._context, self._refresh = context, refresh
        self._table, self._by = "nodes", ""
        self._progress = 0.0
        self._timing: State | None = None
        self._tried: WeakSet[State] = WeakSet()
        """A timing that was stopped does not start again unasked."""
        context.clicks |= {
            "time": lambda: self._start(context.view, is_asked=True),
            "stop timing": self._stop,
            "cost table": lambda table: self._arrange(table, self._by),
            "cost order": lambda by: self._arrange(self._table, by),
        }

    def content(self, view: ViewState) -> Markup:
        state, step = view.state, view.step
        if not (profile := profiling.latest(state, step)):
            profile = profiling.counted(state, step)
            if state not in self._tried and profiling.is_small(state, step):
                self._start(view, is_asked=False)
        is_timing = self._timing is view.state
        return cost(profile, _ACTIONS, self._table, self._by, self._progress if is_timing else None)

    def _arrange(self, table: str, by: str) -> None:
        self._table, self._by = table, by
        self._refresh()

    def _start(self, view: ViewState, is_asked: bool) -> None:
        self._tried.add(view.state)
        self._timing, self._progress = view.state, 0
        self._context.scheduler.submit(Stage.TIMING, lambda: self._time(view, is_asked), label="Timing…")
        if is_asked:
            self._refresh()

    def _stop(self) -> None:
        self._context.scheduler.cancel(Stage.TIMING)
        self._timing = None
        self._refresh()

    def _time(self, view: ViewState, is_asked: bool) -> None:
        seconds = profiling.SECONDS if is_asked else profiling.SECONDS_UNASKED
        profile = None
        try:
            profile = profiling.timed(view.state, view.step, seconds, None, self._show_progress, is_asked)
        finally:
            if self._timing is view.state:
                self._timing = None
            self._context.update(view.state, timed=profile)

    def _show_progress(self, done: float) -> None:
        self._context.scheduler.checkpoint(count=f"{done:.0%}")
        if done >= self._progress + 0.1:  # Drawing the tab takes time from what is being timed.
            self._progress = done
            if self._context.view.tab == "Cost":
                self._refresh()
