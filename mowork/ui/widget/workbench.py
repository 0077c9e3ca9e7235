"""The widget as a whole. It turns each change of the workbench into jobs, which the scheduler orders."""

from __future__ import annotations

import weakref
from collections.abc import Set
from functools import partial
from typing import Any

from mowork.analysis.numeric.comparison import Comparison
from mowork.draw.precision import by_error
from mowork.state import State
from mowork.ui.markup import render
from mowork.ui.scheduler import Job, Stage
from mowork.ui.viewer import Viewer
from mowork.ui.widget.bridge import Bridge
from mowork.ui.widget.colours import Colours
from mowork.ui.widget.context import WidgetContext
from mowork.ui.widget.controls import Panel, VBox, box, close, set_class
from mowork.ui.widget.cutting import cut_at
from mowork.ui.widget.opening import OpenDrawer, sample_name, shows_example
from mowork.ui.widget.saving import SaveDrawer
from mowork.ui.widget.static_output import StaticOutput
from mowork.ui.widget.switches import Switches
from mowork.ui.widget.tabs import Tabs
from mowork.ui.widget.verdict import VerdictBar
from mowork.workbench import BaseWorkbench

_DRAWERS = {"open": "Model and sample", "save": "Save and export"}
_PAINT_SECONDS = 0.2
"""How long other work leaves the processor to the browser. The wait needs an end, since a busy kernel hears nothing."""
_NO_RESULTS: dict[str, Any] = {
    "comparison": None,
    "failure": "",
    "is_running": False,
    "errors": None,
    "sampled": None,
}
_widgets: weakref.WeakKeyDictionary[BaseWorkbench, WorkbenchWidget] = weakref.WeakKeyDictionary()


def widget_of(bench: BaseWorkbench, is_watched: bool = False) -> WorkbenchWidget:
    """The workbench's one widget, however often it is displayed. `is_watched`: a browser is expected."""
    # ipywidgets never lets go of a widget, so each run of a cell would otherwise keep another model in memory.
    for widget in list(_widgets.values()):
        if not widget.is_displayed:
            widget.held_bench = None
    if bench not in _widgets:
        _widgets[bench] = WorkbenchWidget(bench, is_watched)
    widget = _widgets[bench]
    widget.held_bench, widget.is_displayed = bench, True
    return widget


class WorkbenchWidget:
    def __init__(self, bench: BaseWorkbench, is_watched: bool = False) -> None:
        self.held_bench: BaseWorkbench | None = bench
        """The only strong hold on the workbench, which may have no name in the notebook."""
        self.is_displayed, self._is_watched = True, is_watched
        self.context = context = WidgetContext(bench, self._on_update)
        self.scheduler = context.scheduler
        self.viewer = Viewer(self.scheduler, height=None, can_cut=True)
        self.viewer.on_cut = partial(cut_at, context)
        self.colours = Colours(context, self.viewer)
        self.switches, self.verdict, self.tabs = Switches(context), VerdictBar(context), Tabs(context)
        self.drawers: dict[str, OpenDrawer | SaveDrawer] = {}
        self._open: str | None = None
        self.bridge, self.heading, self._drawer = Bridge(_dom_classes=["mw-bridge"]), Panel(), box("gone")
        self.static_output = StaticOutput(context, self.bridge)
        context.on_edit = self.static_output.keep
        above = [self.bridge, self.heading, self._drawer, context.message]
        below = [self.verdict.box, self.tabs.bar, self.tabs.content]
        self.root = VBox(
            [*above, box("switches-and-graph", self.switches.box, self.viewer), *below],
            _dom_classes=["mw-bench", "mw-frame", "mw-themed", "mathjax_ignore"],
            _view_count=0,
        )
        self.scheduler.on_slow, self.scheduler.on_stop = self._on_slow, self._on_stop
        context.clicks |= {
            "drawer": self.toggle_drawer,
            "reveal": self.viewer.reveal,
            "divergence": self._show_divergence,
            "retry": self._restart,
            "undo": lambda: self._step_through_changes(is_undo=True),
            "redo": lambda: self._step_through_changes(is_undo=False),
            "remove second model": self._remove_second_model,
            "ping": lambda: self.bridge.send({"pong": True}),
            "attached": self.static_output.resend,
        }
        self.bridge.on_msg(lambda _, click, buffers: self.click(click["action"], *click["about"], *buffers))
        self.root.observe(lambda change: setattr(self, "is_displayed", change.new > 0), "_view_count")
        self.viewer.observe(
            lambda c: self.tabs.choose_tensor(c.new.get("after"), c.new.get("before")), "selected"
        )
        self.viewer.observe(lambda _: context.update(tab="Tensor", iteration=0), "picks")
        self.viewer.observe(lambda _: self._choose_step(), "step")
        self._show_heading()
        bench.observe(self._on_change)
        weakref.finalize(bench, self._close).atexit = False
        self._restart()

    def click(self, action: str, *about: Any) -> None:
        try:
            self.context.clicks[action](*about)
        except Exception as error:  # Raised here, it would reach only Jupyter's log.
            self.context.show_error(error)

    def toggle_drawer(self, key: str) -> None:
        if key not in self.drawers:
            made = OpenDrawer(self.context) if key == "open" else SaveDrawer(self.context)
            made.refresh(self.context.bench.state)
            self.drawers = self.drawers | {key: made}
        self._open = None if key == self._open else key
        self._drawer.children = [self.drawers[key].box] if self._open else []
        set_class(self._drawer, "gone", not self._open)
        self._show_heading()

    def _remove_second_model(self) -> None:
        self.context.perform("Compare with", "", lambda: self.context.bench.compare_with(None))

    def _step_through_changes(self, is_undo: bool) -> None:
        bench = self.context.bench

        def step() -> None:
            if bench.can_undo if is_undo else bench.can_redo:
                bench.undo() if is_undo else bench.redo()

        # Its own key, so that a second click does not replace the first.
        self.context.perform(step, "", step)

    def _on_change(self) -> None:
        if self.context.bench.state is not self.context.view.state:
            self._restart()

    def _restart(self) -> None:
        with self.scheduler.lock:
            self.scheduler.cancel(Stage.VERDICT, Stage.ERROR_COLOURS, Stage.TIMING, Stage.PREVIEW)
            self.context.withdraw_offer()
            set_class(self.root, "stale", True)
            self.scheduler.submit(Stage.REPLAY, self._replay, label="Applying the rewrites…")

    def _replay(self) -> None:
        """Replay the recipe, and make the workbench's state the view's."""
        state = self.context.bench.state
        steps = list(state.history.timeline)
        state.diff()
        with self.scheduler.lock:
            last = self.context.view
            tensor = last.tensor if state.original is last.state.original else (None, None)
            step = last.step if state.recipe == last.state.recipe and last.step in steps else None
            self.context.update(state=state, step=step, tensor=tensor, **_NO_RESULTS)
            with self.viewer.hold_sync():
                self.viewer.steps, self.viewer.step = steps, steps.index(step) if step else None

    def _on_update(self, fields: Set[str]) -> None:
        """Queue the work that follows from the fields of the view that were just set."""
        view, submit = self.context.view, self.scheduler.submit
        state, comparison = view.state, view.comparison
        if "sampled" in fields:
            self.viewer.show_sizes(view.sampled)
        if fields & {"state", "step", "errors", "timed"}:
            self.colours.show()
        if "state" in fields:
            submit(Stage.CONTROLS, lambda: self._refresh_controls(state))
            submit(Stage.VERDICT, lambda: self.verdict.compare(state), label="Running the model…")
            submit(Stage.PREVIEW, lambda: self.switches.preview(state), label="Counting matches…")
        elif fields - {"errors", "sampled", "explained_rewrite"} or view.tab == "Explanation":
            self.tabs.refresh()
        if "comparison" in fields and comparison:
            self._annotate_graph(state, comparison)
        if fields & {"comparison", "is_running"}:
            self.verdict.show(view)
            set_class(self.root, "stale", "state" in fields)
        if fields & {"comparison", "errors"}:
            self.static_output.update()

    def _annotate_graph(self, state: State, comparison: Comparison) -> None:
        """With the errors, and with the sizes that only a run tells."""
        update, progress = partial(self.context.update, state), self.context.progress("runs")
        submit = partial(self.scheduler.submit, Stage.ERROR_COLOURS)
        label = "Ranking layers…" if comparison.is_lossy else "Tracing the error…"
        submit(lambda: update(errors=by_error(comparison, progress) or None), "errors", label)
        if not self.context.view.sampled:
            submit(lambda: update(sampled=comparison.sample_shapes()), "sizes", "Reading the sample's sizes…")

    def _on_stop(self, job: Job) -> None:
        if job.stage is Stage.TAB:  # It still holds what another tab showed.
            self.tabs.content.show(render("remark", text="It was stopped."))
        if job.label:
            again = partial(self.scheduler.submit, job.stage, job.work, job.key, job.label)
            self.context.ask(f"{job.label.rstrip('…')} was stopped.", "Start again", again)

    def _on_slow(self, jobs: list[Job]) -> None:
        view, stages = self.context.view, {job.stage for job in jobs}
        first = min((job for job in jobs if job.label), key=lambda job: job.stage.value, default=None)
        work = () if first is None else (first.label, first.count)
        self.viewer.busy = ("Stopping…", "") if first and first.is_stopped_by_user else work
        set_class(self.root, "busy", bool(first))
        set_class(self.tabs.content, "waiting", Stage.TAB in stages)
        if Stage.VERDICT in stages and not (view.comparison or view.failure or view.is_running):
            self.context.update(view.state, is_running=True)

    def _refresh_controls(self, state: State) -> None:
        if self._is_watched:
            self.viewer.painted.wait(_PAINT_SECONDS)
        self.tabs.refresh()
        for part in (self.switches, self.verdict, *self.drawers.values()):
            part.refresh(state)
        self._show_heading()

    def _choose_step(self) -> None:
        with self.scheduler.lock:
            at, steps = self.viewer.step, self.viewer.steps
            step = steps[at] if at is not None and at < len(steps) else None
            if step != self.context.view.step:
                self.context.update(step=step)

    def _show_divergence(self, node: str, iteration: int = 0) -> None:
        self.viewer.step = None
        self.viewer.reveal([node])
        self.tabs.show_tensor(node, iteration=iteration)

    def _show_heading(self) -> None:
        bench, state = self.context.bench, self.context.bench.state
        is_found = state.inputs.source is not None and state.inputs.source is self.verdict.counterexample
        sample = "sample: the counterexample" if is_found else _sample(state)
        heading = render(
            "heading",
            state=state,
            sample=sample,
            drawers=_DRAWERS,
            open=self._open,
            can_undo=bench.can_undo,
            can_redo=bench.can_redo,
        )
        self.heading.show(heading)

    def _close(self) -> None:
        self.scheduler.cancel(*Stage)
        for widget in (self.root, *(drawer.box for drawer in self.drawers.values())):
            close(widget)


def _sample(state: State) -> str:
    if state.example and state.example.shows and shows_example(state):
        return f"sample: a {state.example.shows}"
    return ("sample: " if len(state.inputs.samples) == 1 else "") + sample_name(state)
