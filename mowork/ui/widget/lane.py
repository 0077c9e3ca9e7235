"""Background work in which a newer job supersedes an older one."""

import atexit
from collections.abc import Callable, Hashable
from threading import Event, RLock, Thread
from weakref import WeakSet

from mowork.runtime import Cancelled, Stop

Job = Callable[[Stop], object]


class Lane:
    """Runs jobs in order, on a thread that lives only while there are any."""

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        self._failed = failed
        self._lock = RLock()
        self._jobs: dict[Hashable, Job] = {}
        self._running: tuple[Hashable, Stop] = None, Stop()
        self.idle = Event()
        self.idle.set()
        _lanes.add(self)

    def submit(self, key: Hashable, job: Job) -> None:
        """A job with the same key is dropped if it is waiting, and stopped if it is running."""
        with self._lock:
            self._jobs.pop(key, None)
            self._jobs[key] = job
            if self._running[0] == key:
                self._running[1].request()
            if self.idle.is_set():
                self.idle.clear()
                Thread(target=self._work, name="mowork-widget", daemon=True).start()

    def is_waiting(self, key: Hashable) -> bool:
        return key in self._jobs

    def check(self) -> None:
        """For the running job to call: ends it here if it has been stopped."""
        self._running[1].check()

    def interrupt(self) -> None:
        self._running[1].request()

    def clear(self) -> None:
        with self._lock:
            self._jobs.clear()
            self.interrupt()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self.idle.set()
                    return
                key, stop = self._running = next(iter(self._jobs)), Stop()
                job = self._jobs.pop(key)
            try:
                with stop:
                    job(stop)
            except Cancelled:
                pass
            except Exception as error:  # Whatever went wrong, the widget goes on.
                self._failed(error)


_lanes: WeakSet[Lane] = WeakSet()


def interrupt_all() -> None:
    for lane in list(_lanes):
        lane.interrupt()


@atexit.register
def _end_all() -> None:
    """A thread that is inside the runtime when Python exits would crash the process."""
    for lane in list(_lanes):
        lane.clear()
    for lane in list(_lanes):
        lane.idle.wait(5)
