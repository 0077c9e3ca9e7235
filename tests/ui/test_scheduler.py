"""The order of background work."""

from threading import Event

import pytest

import mowork
from mowork.examples import picture
from mowork.ui.scheduler import Scheduler, Stage


@pytest.fixture
def never_slow(monkeypatch):
    monkeypatch.setattr("mowork.ui.scheduler.SLOW", 60)


def endless(scheduler, started):
    started.set()
    while True:
        scheduler.checkpoint()
        Event().wait(0.001)


def test_the_picture_comes_before_the_controls_the_verdict_and_idle_work(never_slow):
    scheduler, done, release = Scheduler(), [], Event()
    scheduler.submit(Stage.PICTURE, release.wait, "held")
    stages = [Stage.PICTURE, Stage.CONTROLS, Stage.VERDICT, Stage.PREVIEW, Stage.STATIC_OUTPUT]
    for stage in [stages[1], *stages[:1:-1], stages[0]]:
        scheduler.submit(stage, lambda stage=stage: done.append(stage))
    release.set()
    assert scheduler.wait_until_idle(60)
    assert done == stages


def test_a_newer_job_replaces_those_with_its_key(never_slow):
    scheduler, done, started = Scheduler(), [], Event()
    scheduler.submit(Stage.EDIT, lambda: endless(scheduler, started), "a")
    assert started.wait(60)
    for key, mark in [("b", "old b"), ("c", "c"), ("b", "new b"), ("a", "a")]:
        scheduler.submit(Stage.EDIT, lambda mark=mark: done.append(mark), key)
    assert scheduler.wait_until_idle(60)
    assert done == ["c", "new b", "a"]


@pytest.mark.parametrize("stage", [stage for stage in Stage if stage is not Stage.VERDICT])
def test_an_endless_run_holds_up_no_other_stage(monkeypatch, stage):
    monkeypatch.setattr("mowork.ui.scheduler.SLOW", 0.01)
    scheduler, done = Scheduler(), Event()
    scheduler.submit(Stage.VERDICT, lambda: endless(scheduler, Event()))
    scheduler.submit(stage, done.set)
    assert done.wait(60)
    scheduler.stop_running()
    assert scheduler.wait_until_idle(60)


def test_a_failure_is_reported_and_the_next_job_runs():
    errors, done = [], Event()
    scheduler = Scheduler(errors.append)
    scheduler.submit(Stage.EDIT, lambda: 1 / 0, "bad")
    scheduler.submit(Stage.EDIT, done.set)
    assert done.wait(60)
    assert [type(error) for error in errors] == [ZeroDivisionError]


def test_a_job_that_ranks_layers_says_how_far_it_is(never_slow, monkeypatch):
    scheduler, counts = Scheduler(), []
    monkeypatch.setattr(scheduler, "checkpoint", lambda count: counts.append(count))
    bench = mowork.Workbench("example:classifier", picture("red circle"))
    scheduler.submit(Stage.EDIT, lambda: bench.enable("int8", quality=90), label="Rewriting…")
    assert scheduler.wait_until_idle(120)
    assert counts == [f"{done} of 4 runs" for done in range(1, 5)]
