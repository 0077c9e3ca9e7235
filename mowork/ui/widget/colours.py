"""Gives the viewer the diff, coloured by what its "Colour by" menu says."""

from contextlib import suppress

from mowork import colouring, profiling
from mowork.runtime import Cancelled
from mowork.state import State
from mowork.ui.scheduler import Stage
from mowork.ui.viewer import Viewer
from mowork.ui.widget.context import WidgetContext

Request = tuple[str, State, str | None, object]
"""What to colour by, the state, the step and the latest timing."""


class Colours:
    def __init__(self, context: WidgetContext, viewer: Viewer) -> None:
        self._context, self._viewer = context, viewer
        self._state = context.view.state
        self._request: Request | None = None
        self._offer(colouring.chosen(self._state))
        viewer.observe(lambda _: self.show(), "colour_by")
        context.clicks["colour"] = lambda by: setattr(viewer, "colour_by", by)

    def show(self) -> None:
        """A measure may take a run, so the picture comes first and its colours after."""
        viewer, scheduler = self._viewer, self._context.scheduler
        with scheduler.lock:
            view = self._context.view
            last, self._state = self._state, view.state
            if view.state.colour_by is not last.colour_by:
                self._offer(colouring.chosen(view.state))
            by, diff = viewer.colour_by, view.state.diff(view.step)
            request = by, view.state, view.step, by == colouring.TIME and view.timed
            if request == self._request and by != colouring.ERROR:
                return
            is_asked = not self._request or self._request[0] != by
            self._request = request
            scheduler.cancel(Stage.MEASURE)
            if by in (colouring.ERROR, colouring.NOTHING):
                viewer.show(diff, None if view.step or by == colouring.NOTHING else view.errors)
                return
            if viewer.diff is not diff:
                viewer.show(diff)
            scheduler.submit(Stage.MEASURE, lambda: self._measure(request, is_asked), label="Measuring…")

    def _offer(self, by: str) -> None:
        self._viewer.colour_choices = list(colouring.choices(self._state).items())
        self._viewer.colour_by = by

    def _has_times(self, state: State, step: str | None, is_asked: bool) -> bool:
        """Choosing Time asks for a timing. Flipping a switch afterwards does not, if the model is large."""
        if profiling.latest(state, step):
            return True
        if not (is_asked or profiling.is_small(state, step)):
            self._context.show_message(
                "The colours show the error again. Choose Time to time the model anew."
            )
            return False
        seconds = profiling.SECONDS if is_asked else profiling.SECONDS_UNASKED
        say = self._context.scheduler.checkpoint
        profile = profiling.timed(state, step, seconds, progress=lambda done: say("Timing…", f"{done:.0%}"))
        self._context.update(state, timed=profile)
        return True

    def _measure(self, request: Request, is_asked: bool) -> None:
        (by, state, step, _), measure = request, None
        try:
            with suppress(Cancelled):
                if by != colouring.TIME or self._has_times(state, step, is_asked):
                    measure = colouring.colouring(state, by, step)
        finally:
            with self._context.scheduler.lock:
                if request is self._request and measure:
                    self._viewer.show(state.diff(step), measure)
                elif request is self._request:  # The menu must not name colours that never came.
                    self._viewer.colour_by = colouring.ERROR
