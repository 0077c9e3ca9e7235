from threading import Event

import pytest

from mowork.runtime import Cancelled, Stop, check_stop
from mowork.ui.threads import threads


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
