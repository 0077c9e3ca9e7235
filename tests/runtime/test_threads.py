import time
from threading import Event

import pytest

from mowork.runtime import Cancelled, RunError, Stop, check_stop
from mowork.runtime.threads import read_ahead, threads


def test_results_and_errors_reach_the_caller():
    with threads(2) as start:
        good, bad = start(divmod, 7, 2), start(divmod, 7, 0)
        assert good() == (3, 1)
        with pytest.raises(ZeroDivisionError):
            bad()


def test_a_stop_ends_the_wait_and_the_thread():
    started, ended = Event(), Event()

    def endless():
        started.set()
        try:
            while not ended.wait(0.01):
                check_stop()
        finally:
            ended.set()

    with pytest.raises(Cancelled), Stop() as stop, threads(1) as start:
        result = start(endless)
        started.wait()
        stop.request()
        result()
    assert ended.wait(10)


def test_read_ahead_makes_the_next_batch_while_the_caller_has_this_one():
    made = [Event() for _ in range(4)]
    batches = ([event.set(), number] for number, event in enumerate(made))
    seen = []
    for _, number in read_ahead(batches):
        assert all(event.wait(10) for event in made[: number + 2])
        assert not any(event.is_set() for event in made[number + 2 :])
        seen.append(number)
    assert seen == [0, 1, 2, 3]


def test_read_ahead_raises_an_error_in_its_turn():
    def batches():
        yield [1]
        raise RunError("no")

    ahead = read_ahead(batches())
    assert next(ahead) == [1]
    with pytest.raises(RunError, match="no"):
        next(ahead)


def endless(ended):
    yield [1]
    try:
        while True:
            check_stop()
            time.sleep(0.001)
    finally:
        ended.set()


def test_a_stop_reaches_the_batch_that_is_read_ahead():
    with Stop() as stop, pytest.raises(Cancelled):
        for _ in read_ahead(endless(ended := Event())):
            stop.request()
    assert ended.wait(10)


def test_leaving_early_ends_the_batch_that_is_read_ahead_and_nothing_else():
    with Stop():
        ahead = read_ahead(endless(ended := Event()))
        next(ahead)
        ahead.close()
        check_stop()
    assert ended.wait(10)
