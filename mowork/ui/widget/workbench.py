"""The widget as a whole. It turns each change of the workbench into jobs, which the scheduler orders."""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from mowork.analysis.numeric.comparison import Comparison
from mowork.runtime import Cancelled
from mowork.state import State
from mowork.ui.markup import render
from mowork.ui.scheduler import SLOW, Job, Stage
from mowork.ui.viewer import Viewer
from mowork.ui.widget.bridge import Bridge
from mowork.ui.widget.context import WidgetContext, error_text
from mowork.ui.widget.controls import Panel, VBox, box, close, set_class
from mowork.ui.widget.opening import OpenDrawer
from mowork.ui.widget.saving import SaveDrawer
from mowork.ui.widget.static_output import StaticOutput
from mowork.ui.widget.switches import Switches
from mowork.ui.widget.tabs import Tabs
from mowork.ui.widget.verdict import VerdictBar
from mowork.workbench import BaseWorkbench

HEIGHT = 500
_DRAWERS = {"open": "Model and sample", "save": "Save and export"}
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
        self.is_displayed = True
        self.root = VBox(_dom_classes=["mw-bench", "mw-themed", "mathjax_ignore"], _view_count=0)
        self.context = context = WidgetContext(bench, self._show_slow_jobs)
        self.scheduler = context.scheduler
        self.viewer = Viewer(self.scheduler, height=HEIGHT)
        self.viewer.show(bench.state.diff())
        if is_watched:
            # Other work would compete with the browser. The wait has an end, since a busy kernel hears nothing.
            self.scheduler.submit(Stage.PICTURE, lambda: self.viewer.painted.wait(SLOW), "first paint")
        self.tabs, self.verdict, self.static_output = (
            Tabs(context),
            VerdictBar(context),
            StaticOutput(context),
        )
        self.switches = Switches(context, lambda switch: self.tabs.note_rewrite(switch.rewrite.name))
        self.drawers: dict[str, OpenDrawer | SaveDrawer] = {}
        self._open: str | None = None
        self.bridge, self.heading, self._drawer = Bridge(_dom_classes=["mw-gone"]), Panel(), box("gone")
        self.root.children = [
            self.bridge,
            self.heading,
            self._drawer,
            context.message,
            box("switches-and-graph", self.switches.box, self.viewer),
            self.verdict.box,
            self.tabs.bar,
            self.tabs.content,
        ]
        context.clicks |= {
            "drawer": self.toggle_drawer,
            "reveal": self.viewer.reveal,
            "divergence": self._show_divergence,
            "retry": self._restart,
        }
        self.bridge.on_msg(lambda _, click, buffers: self.click(click["action"], *click["about"], *buffers))
        self.root.observe(lambda change: setattr(self, "is_displayed", change.new > 0), "_view_count")
        self.viewer.observe(lambda change: self._select(change.new), "selected")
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

    def _on_change(self) -> None:
        if self.context.bench.state is not self.context.view.state:
            self._restart()

    def _restart(self) -> None:
        with self.scheduler.lock:
            self.scheduler.cancel(Stage.VERDICT, Stage.ERROR_COLOURS, Stage.PREVIEW)
            self.context.withdraw_offer()
            set_class(self.root, "stale", True)
            self.scheduler.submit(Stage.REPLAY, self._replay, label="Drawing…")

    def _replay(self) -> None:
        """Make the workbench's state the view's, and queue all that follows from it."""
        state, submit = self.context.bench.state, self.scheduler.submit
        steps = [step.rewrite.name for step in state.history.steps if step.commits]
        state.diff()
        with self.scheduler.lock:
            last = self.context.view
            tensor = last.tensor if state.original is last.state.original else (None, None)
            step = last.step if state.recipe == last.state.recipe and last.step in steps else None
            self.context.view = replace(
                last, state=state, comparison=None, no_comparison="", errors=None, step=step, tensor=tensor
            )
            self._draw()
            with self.viewer.hold_sync():
                self.viewer.steps, self.viewer.step = steps, steps.index(step) if step else None
            submit(Stage.CONTROLS, lambda: self._update_controls(state))
            submit(Stage.VERDICT, lambda: self._compare(state))
            submit(Stage.PREVIEW, lambda: self.switches.preview(state))
            self.static_output.update()

    def _update_controls(self, state: State) -> None:
        self.tabs.show()
        for part in (self.switches, self.verdict, *self.drawers.values()):
            part.refresh(state)
        self._show_heading()

    def _compare(self, state: State) -> None:
        comparison, why_not = None, ""
        try:
            comparison = self.verdict.compare(state)
        except Cancelled:
            why_not = "The run was stopped."
        except Exception as error:
            why_not = error_text(error)
        with self.scheduler.lock:
            if self._show_results(state, comparison=comparison, no_comparison=why_not):
                self.verdict.show(comparison, why_not)
                if comparison:
                    self.scheduler.submit(Stage.ERROR_COLOURS, lambda: self._colour(state, comparison))

    def _colour(self, state: State, comparison: Comparison) -> None:
        if errors := comparison.node_errors():
            with self.scheduler.lock:
                if state is self.context.view.state:
                    self.context.view = replace(self.context.view, errors=errors)
                    self._draw()
                    self.static_output.update()

    def _show_results(self, state: State, **results: Any) -> bool:
        """Put what a run found into the view. False if the workbench has moved on since `state`."""
        if is_current := state is self.context.bench.state:
            self.tabs.show(**results)
            set_class(self.root, "stale", False)
            self.static_output.update()
        return is_current

    def _show_slow_jobs(self, jobs: list[Job]) -> None:
        view, stages = self.context.view, {job.stage for job in jobs}
        self.viewer.busy = next((job.label for job in reversed(jobs) if job.label), "")
        set_class(self.root, "busy", bool(self.viewer.busy or stages & {Stage.VERDICT, Stage.ERROR_COLOURS}))
        # The old numbers stay through a quick run, where taking them down would only flicker.
        if Stage.VERDICT in stages and not (view.comparison or view.no_comparison):
            self.verdict.show_running()
            self._show_results(view.state, no_comparison="Running both sides…")

    def _draw(self) -> None:
        view = self.context.view
        self.viewer.show(view.state.diff(view.step), None if view.step else view.errors)

    def _choose_step(self) -> None:
        with self.scheduler.lock:
            at, steps = self.viewer.step, self.viewer.steps
            step = steps[at] if at is not None and at < len(steps) else None
            if step != self.context.view.step:
                self.tabs.show(step=step)
                self._draw()

    def _select(self, selected: dict[str, Any]) -> None:
        wanted = selected.get("after"), selected.get("before")
        if any(wanted):
            self.tabs.show_tensor(*wanted)

    def _show_divergence(self, node: str) -> None:
        self.viewer.step = None
        self.viewer.reveal([node])
        self.tabs.show_tensor(node)

    def _show_heading(self) -> None:
        state = self.context.bench.state
        self.heading.show(
            render("heading", state=state, sample=_sample(state), drawers=_DRAWERS, open=self._open)
        )

    def _close(self) -> None:
        self.scheduler.cancel(*Stage)
        for widget in (self.root, *(drawer.box for drawer in self.drawers.values())):
            close(widget)


def _sample(state: State) -> str:
    samples, example = state.inputs.samples, state.example
    if len(samples) > 1:
        return f"{len(samples)} samples"
    if example and example.shows and np.array_equal(samples[0].picture, example.picture()):  # type: ignore[arg-type]
        return f"sample: a {example.shows}"
    return f"sample: {samples[0].name}"
