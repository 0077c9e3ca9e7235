"""The widget as a whole. After each change: the picture, then the numbers, then the match previews."""

from __future__ import annotations

import weakref
from concurrent.futures import wait
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.comparison import Comparison
from mowork.draw.paint import Errors
from mowork.runtime import Stop
from mowork.state import State
from mowork.ui.markup import render
from mowork.ui.viewer import Viewer
from mowork.ui.widget.bridge import Bridge
from mowork.ui.widget.controls import Box, Panel, box, close, mark
from mowork.ui.widget.desk import Desk
from mowork.ui.widget.opening import Opening
from mowork.ui.widget.result import Result
from mowork.ui.widget.saving import Saving
from mowork.ui.widget.still import Still
from mowork.ui.widget.switches import Switches
from mowork.ui.widget.tabs import Tabs
from mowork.workbench import BaseWorkbench

HEIGHT = 500
_PICTURE_FIRST, _NUMBERS_FIRST = 0.5, 3.0
"""Seconds for which each has the processor to itself before what comes next starts too."""
_RUNNING = "Running…"
_DRAWERS = {"open": "Model and sample", "save": "Save and export"}
_widgets: weakref.WeakKeyDictionary[BaseWorkbench, WorkbenchWidget] = weakref.WeakKeyDictionary()


def widget_of(bench: BaseWorkbench, is_watched: bool = False) -> WorkbenchWidget:
    """Its one widget, however often it is displayed."""
    # ipywidgets never lets go of a widget, so each run of a cell would otherwise keep another model in memory.
    for widget in list(_widgets.values()):
        if not widget.is_on_show:
            widget.keeps = None
    if bench not in _widgets:
        _widgets[bench] = WorkbenchWidget(bench, is_watched)
    widget = _widgets[bench]
    widget.keeps, widget.is_on_show = bench, True
    return widget


class WorkbenchWidget:
    def __init__(self, bench: BaseWorkbench, is_watched: bool = False) -> None:
        self.keeps: BaseWorkbench | None = bench
        """The only strong hold on the workbench, which may have no name in the notebook."""
        self.is_on_show = True
        self.viewer = Viewer(height=HEIGHT)
        self._drawing: tuple[Diff, Errors | None] = bench.state.diff(), None
        self._drawn = self.viewer.show(*self._drawing)
        self.desk = desk = Desk(bench, self._show_busy)
        self.tabs, self.result, self.still = Tabs(desk), Result(desk), Still(desk)
        self.switches = Switches(desk, lambda switch: self.tabs.note_rewrite(switch.rewrite.name))
        self.drawers: dict[str, Opening | Saving] = {}
        self._open: str | None = None
        self._errors: Errors | None = None
        self.bridge, self.heading, self._drawer = Bridge(_dom_classes=["mw-gone"]), Panel(), box("gone")
        self.root = Box(
            [
                self.bridge,
                self.heading,
                self._drawer,
                desk.message,
                box("stagehouse", self.switches.box, self.viewer),
                self.result.box,
                self.tabs.bar,
                self.tabs.content,
            ],
            _dom_classes=["mw-bench", "mw-themed", "mathjax_ignore"],
            _view_count=0,
        )
        desk.clicks |= {
            "drawer": self.toggle_drawer,
            "reveal": self.viewer.reveal,
            "divergence": self._show_divergence,
            "retry": self._changed,
        }
        self.bridge.on_msg(lambda _, click, buffers: self.click(click["action"], *click["about"], *buffers))
        self.root.observe(lambda change: setattr(self, "is_on_show", change.new > 0), "_view_count")
        self.viewer.observe(lambda change: self._select(change.new), "selected")
        self.viewer.observe(lambda _: self._choose_step(), "step")
        self._show_heading()
        bench.observe(self._changed)
        weakref.finalize(bench, self._close).atexit = False
        if is_watched:
            desk.changes.submit("picture", lambda _: self._let_picture_appear())
        self._changed()

    def click(self, action: str, *about: Any) -> None:
        try:
            self.desk.clicks[action](*about)
        except Exception as error:  # Raised here, it would reach only Jupyter's log.
            self.desk.fail(error)

    def settle(self, timeout: float) -> bool:
        """Wait until no work is left. False if there still is some after `timeout` seconds."""
        deadline = monotonic() + timeout
        while busy := [lane for lane in self.desk.lanes if not lane.idle.is_set()]:
            if not busy[0].idle.wait(deadline - monotonic()):
                return False
        return True

    def toggle_drawer(self, key: str) -> None:
        if key not in self.drawers:
            made = Opening(self.desk) if key == "open" else Saving(self.desk)
            made.follow(self.desk.bench.state)
            self.drawers = self.drawers | {key: made}
        self._open = None if key == self._open else key
        self._drawer.children = [self.drawers[key].box] if self._open else []
        mark(self._drawer, "gone", not self._open)
        self._show_heading()

    def _changed(self) -> None:
        self.desk.numbers.clear()
        self.desk.previews.clear()
        self.desk.withdraw_offer()
        self._mark("stale", True)
        self.desk.changes.submit("follow", self._follow)

    def _let_picture_appear(self) -> None:
        """The switches and the run would compete with the browser. A busy kernel does not hear from it."""
        wait([self._drawn], _PICTURE_FIRST)
        self.viewer.painted.wait(_PICTURE_FIRST)

    def _follow(self, stop: Stop) -> None:
        state, last = self.desk.bench.state, self.tabs.subject
        with self.desk.busy("Drawing…"):
            steps = [step.rewrite.name for step in state.history.steps if step.commits]
            state.diff()
            with self.desk.lock:
                tensor = last.tensor if state.original is last.state.original else (None, None)
                step = last.step if state.recipe == last.state.recipe and last.step in steps else None
                self._errors = None
                self.tabs.subject = replace(
                    self.tabs.subject, state=state, numbers=None, step=step, tensor=tensor
                )
                self._draw()
                with self.viewer.hold_sync():
                    self.viewer.steps, self.viewer.step = steps, steps.index(step) if step else None
            wait([self._drawn], _PICTURE_FIRST)
            self.tabs.show()
            for part in (self.switches, self.result, *self.drawers.values()):
                part.follow(state)
            self._show_heading()
            self.still.update(state)
            if state is self.desk.bench.state:
                self.desk.numbers.submit("compare", lambda stop: self._compare(state, stop))
                self.desk.previews.submit("preview", lambda stop: self._preview(state, stop))

    def _compare(self, state: State, stop: Stop) -> None:
        with self.desk.busy(_RUNNING):
            self._drawn.result()
            numbers = self.result.run(state, stop, lambda: self._show_numbers(state, "Running both sides…"))
            self._show_numbers(state, numbers)
            if isinstance(numbers, Comparison):
                self.still.update(state, numbers)
                errors = numbers.node_errors()
                with self.desk.lock:
                    if errors and state is self.tabs.subject.state:
                        self._errors = errors
                        self._draw()

    def _preview(self, state: State, stop: Stop) -> None:
        self.desk.numbers.idle.wait(_NUMBERS_FIRST)
        self.desk.details.idle.wait(_NUMBERS_FIRST)
        self.switches.preview(state, stop)

    def _show_numbers(self, state: State, numbers: Comparison | str) -> None:
        with self.desk.lock:
            if state is self.desk.bench.state:
                self.tabs.show(numbers=numbers)
                self._mark("stale", False)

    def _draw(self) -> None:
        subject = self.tabs.subject
        diff, errors = subject.state.diff(subject.step), None if subject.step else self._errors
        if diff is not self._drawing[0] or errors is not self._drawing[1]:
            self._drawing, self._drawn = (diff, errors), self.viewer.show(diff, errors)

    def _choose_step(self) -> None:
        with self.desk.lock:
            at, steps = self.viewer.step, self.viewer.steps
            step = steps[at] if at is not None and at < len(steps) else None
            if step != self.tabs.subject.step:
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
        state = self.desk.bench.state
        self.heading.show(
            render("heading", state=state, sample=_sample(state), drawers=_DRAWERS, open=self._open)
        )

    def _show_busy(self, doing: str) -> None:
        self.viewer.busy = "" if doing == _RUNNING else doing  # The verdict says that, and covers no node.
        self._mark("busy", bool(doing))

    def _mark(self, kind: str, on: bool) -> None:
        with self.desk.lock:
            mark(self.root, kind, on)

    def _close(self) -> None:
        for lane in (*self.desk.lanes, self.still.lane):
            lane.clear()
        for widget in (self.root, *(drawer.box for drawer in self.drawers.values())):
            close(widget)


def _sample(state: State) -> str:
    samples, example = state.inputs.samples, state.example
    if len(samples) > 1:
        return f"{len(samples)} samples"
    if example and example.shows and np.array_equal(samples[0].picture, example.picture()):  # type: ignore[arg-type]
        return f"sample: a {example.shows}"
    return f"sample: {samples[0].name}"
