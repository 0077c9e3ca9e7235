"""The Cost tab and the "Colour by" menu, without a browser."""

import threading

import pytest
from tiny_models import model, noise

import mowork
from mowork import profiling
from mowork.runtime import check_stop
from mowork.ui.widget import widget_of

NET = model("(float[1,8] x) => (float[1,4] y) {i = Identity(x) m = MatMul(i, w) y = Relu(m)}", w=noise(8, 4))


@pytest.fixture
def widget():
    return settled(widget_of(mowork.Workbench(NET)))


def settled(widget, *click):
    if click:
        widget.click(*click)
    assert widget.scheduler.wait_until_idle(60)
    return widget


def legend(widget):
    return settled(widget).viewer._opening["picture"]["legend"] or ""


def test_a_small_model_is_timed_by_itself(widget):
    content = settled(widget, "tab", "Cost").tabs.content.value
    assert "Time, median" in content and "Time again" in content and "n_m" in content


def test_a_large_model_is_timed_only_when_asked(widget, monkeypatch):
    monkeypatch.setattr(profiling, "SMALL_FLOPS", 10)
    bench = widget.context.bench
    assert "Measure the time" in settled(widget, "tab", "Cost").tabs.content.value
    assert profiling.latest(bench.state) is None
    assert "Time, median" in settled(widget, "time").tabs.content.value
    assert ">Time<" in legend(settled(widget, "colour", "time"))
    bench.enable("cleanup")
    assert settled(widget).viewer.colour_by == "error" and profiling.latest(bench.state) is None


def test_a_stopped_timing_stays_stopped(widget, monkeypatch):
    started = threading.Event()

    def endless(*_):
        started.set()
        while not threading.Event().wait(0.01):
            check_stop()

    monkeypatch.setattr(profiling, "time_sides", endless)
    widget.click("tab", "Cost")
    assert started.wait(60)
    assert "Measure the time" in settled(widget, "stop timing").tabs.content.value


def test_the_colours_follow_the_menu_the_switches_and_the_workbench(widget):
    widget.viewer.colour_by = "flops"
    assert "FLOPs" in legend(widget)
    widget.context.bench.enable("cleanup")
    assert "FLOPs" in legend(widget) and "removed" in legend(widget)
    widget.context.bench.colour_by = {"n_m": 7}
    assert "Own numbers" in legend(widget) and widget.viewer.colour_by == "own"
    widget.context.bench.undo()
    assert "Own numbers" not in legend(widget) and "own" not in dict(widget.viewer.colour_choices)
