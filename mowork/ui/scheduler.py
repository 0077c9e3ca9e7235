"""All of a widget's background work: one list of jobs, and the rule for which of them may start."""

import atexit
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from threading import Condition, Thread, Timer
from weakref import WeakSet

from mowork.messages import progress_listener
from mowork.runtime import Cancelled, Stop

SLOW = 0.4
"""Seconds after which a job counts as slow: the user is told of it, and idle work no longer waits for it."""


class Stage(Enum):
    """The kinds of work, most urgent first. A stage runs its jobs in order, beside those of other stages."""

    EDIT = auto()
    REPLAY = auto()
    PICTURE = auto()
    QUERY = auto()
    TAB = auto()
    FILE = auto()
    CONTROLS = auto()
    VERDICT = auto()
    ERROR_COLOURS = auto()
    MEASURE = auto()
    TIMING = auto()
    PREVIEW = auto()
    STATIC_OUTPUT = auto()
    EARLIER_OUTPUT = auto()


# A stage starts nothing while one of these has a job. None waits for a run, which may be endless.
_WAITS_FOR = {
    Stage.REPLAY: {Stage.EDIT},
    Stage.FILE: {Stage.EDIT},
    Stage.CONTROLS: {Stage.EDIT, Stage.REPLAY, Stage.PICTURE},
    Stage.VERDICT: {Stage.REPLAY, Stage.CONTROLS},
    Stage.TIMING: {Stage.REPLAY, Stage.CONTROLS},
    Stage.PREVIEW: {Stage.REPLAY, Stage.CONTROLS},
    Stage.STATIC_OUTPUT: {Stage.REPLAY, Stage.CONTROLS},
}
_WHEN_IDLE = {Stage.PREVIEW, Stage.STATIC_OUTPUT, Stage.EARLIER_OUTPUT}
_AT_ONCE = {Stage.QUERY: 2}  # One page's layout must not hold up the inspector.


@dataclass(eq=False)
class Job:
    stage: Stage
    key: Hashable
    work: Callable[[], object]
    label: str
    count: str = ""
    """How far it is, such as "3 of 20 samples"."""
    stop: Stop = field(default_factory=Stop)
    is_stopped_by_user: bool = False
    has_started: bool = False
    is_slow: bool = False


class Scheduler:
    def __init__(self, on_error: Callable[[Exception], object] = lambda _: None) -> None:
        self._on_error = on_error
        self.on_slow: Callable[[list[Job]], object] = lambda _: None
        """Given the slow jobs whenever they change, with the lock held."""
        self.on_stop: Callable[[Job], object] = lambda _: None
        """Given each job that the user has stopped, unless it has dealt with that itself."""
        self._jobs: list[Job] = []
        self.lock = Condition()
        """Reentrant. No job starts or ends while it is held."""
        _schedulers.add(self)

    def submit(self, stage: Stage, work: Callable[[], object], key: Hashable = "", label: str = "") -> None:
        """Queue `work`, in place of any job of that stage and key. `label` tells the user what it does."""
        with self.lock:
            self._cancel(lambda job: (job.stage, job.key) == (stage, key))
            self._jobs.append(Job(stage, key, work, label))
            self._start_ready_jobs()

    def has_job(self, stage: Stage, key: Hashable) -> bool:
        return any((job.stage, job.key) == (stage, key) for job in self._jobs)

    def cancel(self, *stages: Stage) -> None:
        with self.lock:
            self._cancel(lambda job: job.stage in stages)
            self._start_ready_jobs()

    def stop_running(self) -> None:
        """A run that is waiting its turn is stopped too. It still starts, so that it can say so."""
        with self.lock:
            for job in self._jobs:
                if (job.has_started or job.stage is Stage.VERDICT) and not job.stop.requested:
                    job.is_stopped_by_user = True
                    job.stop.request()
            self._report_slow_jobs()

    def wait_until_idle(self, timeout: float) -> bool:
        with self.lock:
            return self.lock.wait_for(lambda: not self._jobs, timeout)

    def checkpoint(self, label: str = "", count: str = "") -> None:
        """For a job to call between its steps. Ends the job if it was stopped, and may say where it is."""
        job = _current_job.get()
        job.stop.check()
        if label or count:
            with self.lock:
                job.label, job.count = label or job.label, count
                self._report_slow_jobs()

    def _cancel(self, is_meant: Callable[[Job], bool]) -> None:
        for job in filter(is_meant, self._jobs):
            job.is_stopped_by_user = False  # Something newer takes its place.
            job.stop.request()
        self._jobs = [job for job in self._jobs if job.has_started or not is_meant(job)]

    def _start_ready_jobs(self) -> None:
        for job in sorted(self._jobs, key=lambda job: job.stage.value):
            if not job.has_started and self._may_start(job.stage):
                job.has_started = True
                Thread(target=self._run, args=[job], name="mowork-widget", daemon=True).start()
        self.lock.notify_all()

    def _may_start(self, stage: Stage) -> bool:
        running = [job for job in self._jobs if job.has_started]
        return (
            sum(job.stage is stage for job in running) < _AT_ONCE.get(stage, 1)
            and not any(job.stage in _WAITS_FOR.get(stage, ()) for job in self._jobs)
            and (stage not in _WHEN_IDLE or all(job.is_slow for job in running))
        )

    def _run(self, job: Job) -> None:
        timer = Timer(SLOW, self._mark_slow, [job])
        timer.start()
        _current_job.set(job)
        progress_listener.set(lambda count: self.checkpoint(count=count))
        try:
            with job.stop:
                job.work()
        except Cancelled:
            with self.lock:
                if job.is_stopped_by_user:
                    self.on_stop(job)
        except Exception as error:  # Whatever went wrong, the widget goes on.
            self._on_error(error)
        finally:
            timer.cancel()
            with self.lock:
                self._jobs = [other for other in self._jobs if other is not job]
                self._start_ready_jobs()
                if job.is_slow:
                    self._report_slow_jobs()

    def _mark_slow(self, job: Job) -> None:
        with self.lock:
            job.is_slow = True
            self._start_ready_jobs()
            self._report_slow_jobs()

    def _report_slow_jobs(self) -> None:
        self.on_slow([job for job in self._jobs if job.is_slow])


_current_job: ContextVar[Job] = ContextVar("current_job")
_schedulers: WeakSet[Scheduler] = WeakSet()


def stop_all_running() -> None:
    for scheduler in list(_schedulers):
        scheduler.stop_running()


@atexit.register
def _end_all() -> None:
    """A thread that is inside native code when Python exits could crash the process."""
    for scheduler in list(_schedulers):
        scheduler.cancel(*Stage)
        scheduler.wait_until_idle(5)
