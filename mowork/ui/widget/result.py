"""The verdict under the graph, with the tolerance, the progress bar and Stop."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets as w

from mowork.analysis.numeric.comparison import Comparison
from mowork.engine.parameters import Parameter
from mowork.runtime import Cancelled, Stop
from mowork.state import State
from mowork.ui import panels
from mowork.ui.markup import render
from mowork.ui.widget.controls import Panel, attempting, box, button, mark, put, text, watched
from mowork.ui.widget.desk import Desk, plain

_TOLERANCE = Parameter("The tolerance", "number", None)


class Result:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self.verdict = Panel()
        self.progress = w.IntProgress(_dom_classes=["mw-gone"])
        self.stop = button("Stop", self._stop, _dom_classes=["mw-stop"])
        about = "For every float type, relative to the values' size. Leave it empty for each type's own"
        self.tolerance = watched(text("Tolerance", "by type", tooltip=about), self._set_tolerance)
        self.box = box("result", self.verdict, self.progress, self.stop, self.tolerance, across=True)
        desk.clicks["tolerance"] = self._set_tolerance

    def follow(self, state: State) -> None:
        put(self.tolerance, "" if state.tolerance is None else f"{state.tolerance:g}")

    def run(self, state: State, stop: Stop, slow: Callable[[], None]) -> Comparison | str:
        """Compare, and show the verdict. Returns it, or why there is none. `slow` is told of a long run."""

        def progress(done: int, total: int) -> None:
            stop.check()
            if total > 1:
                mark(self.progress, "gone", False)
                with self.progress.hold_sync():
                    self.progress.max, self.progress.value = total, done
                    self.progress.description = f"{done} of {total} samples"

        def take_old_numbers_down() -> None:
            self.verdict.show(render("pending", word="running", text=""))
            slow()

        try:
            with self._desk.if_slow(take_old_numbers_down):
                comparison = state.compare(progress)
        except (Cancelled, Exception) as error:
            if state is not self._desk.bench.state:
                raise Cancelled from None
            why = "The run was stopped." if isinstance(error, Cancelled) else plain(error)
            self.verdict.show(render("pending", {"retry"}, word="not run", text=why))
            return why
        finally:
            mark(self.progress, "gone", True)
        self.verdict.show(panels.verdict(comparison, {"divergence", "tolerance"}))
        return comparison

    def _stop(self) -> None:
        for lane in self._desk.lanes:
            lane.interrupt()

    def _set_tolerance(self, typed: object) -> None:
        def apply() -> None:
            with attempting(self.tolerance):
                self._desk.bench.tolerance = _TOLERANCE.read(typed)

        self._desk.act("tolerance", "", apply)
