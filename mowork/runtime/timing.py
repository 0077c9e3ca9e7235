"""Time models as they are deployed: from a saved file, with the runtime's graph optimisation on."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import onnx

from mowork.graph import Snapshot, save
from mowork.runtime.control import Aborted, RunError, check_stop
from mowork.runtime.session import Runtime, check_started, explained_errors, memory_limit, resident_bytes
from mowork.workers import TIMING, Worker

FEWEST_ROUNDS = 8
"""With fewer, not even a side that wins every round is faster beyond doubt."""
_MOST_ROUNDS = 200
_SHORTEST_SAMPLE, _LONGEST_LEAD_IN = 0.001, 0.01
_MOST_BYTES_KEPT = 2**27


class TooSlow(Aborted):
    pass


class Stopwatch:
    """All that it does ends within `limit` seconds, or raises TooSlow."""

    def __init__(self, worker: Worker, folder: Path, runtime: Runtime, threads: int, limit: float) -> None:
        self._worker, self._folder, self._runtime, self._threads = worker, folder, runtime, threads
        self._limit, self._deadline = limit, monotonic() + limit
        self._feeds: dict[str, Mapping[str, Any]] = {}
        self._warm_seconds: dict[str, float] = {}

    def load(self, model: Snapshot, feeds: Mapping[str, Any]) -> str:
        """Open the model and warm it up. Returns its key."""
        path = str(save(model, self._folder / f"{len(self._feeds)}.onnx"))
        self._feeds[path] = feeds
        self._open(path)
        (first,) = self._call("time_runs", [path], 1)
        # The first runs allocate and plan memory. That is lost in a run of seconds.
        warm = [self._call("time_runs", [path], 1)[0] for _ in range(3 if first < 0.5 else 0)]
        self._warm_seconds[path] = min([first, *warm])
        return path

    def interleave(
        self, keys: Sequence[str], seconds: float, most_seconds: float, progress: Callable[[float], None]
    ) -> list[list[float]]:
        """For each model, the seconds of one run in each round."""
        slowest = max(self._warm_seconds[key] for key in keys)
        repeats, order = math.ceil(_SHORTEST_SAMPLE / slowest), list(keys)

        def run_round() -> list[float]:
            # Whichever runs first after the pause between rounds finds the processor cold, and seems slower.
            # So they take turns at it, and quick models have a lead-in that does not count.
            order.reverse()
            paths = order * (2 if slowest < _LONGEST_LEAD_IN else 1)
            last = dict(zip(paths, self._call("time_runs", paths, repeats), strict=True))
            return [last[key] for key in keys]

        return _rounds(run_round, seconds, most_seconds, progress)

    def kernels(self, key: str, runs: int) -> tuple[onnx.GraphProto, list[Counter[tuple[str, str]]]]:
        """The optimised graph, and each of its kernels' microseconds in each run. Profiling slows a session."""
        optimised = self._folder / "optimised.onnx"
        try:
            self._open(key, str(optimised))
            graph = onnx.load(optimised, load_external_data=False).graph
        except Aborted:
            raise
        except RunError:  # A provider that compiles the graph cannot write it.
            self._open(key, "")
            graph = onnx.GraphProto()
        self._call("time_runs", [key], runs)
        return graph, self._call("kernel_times", key)

    def _open(self, path: str, optimised: str | None = None) -> None:
        settings = list(self._runtime.providers), self._threads, memory_limit(), optimised
        used = self._call("open_session", path, dict(self._feeds[path]), *settings)
        check_started(self._worker, self._runtime.providers, used)

    def _call(self, function: str, *arguments: Any) -> Any:
        with explained_errors():
            try:
                return self._worker.call(function, *arguments, check=self._check)
            except RuntimeError as error:  # The temporary file means nothing to the user, or in a report.
                raise RuntimeError(re.sub(r"Load model from .*?\.onnx failed:", "", str(error))) from None

    def _check(self) -> None:
        check_stop()
        if monotonic() > self._deadline:
            raise TooSlow(f"it did not end within {self._limit:.0f} seconds. Allow more with `seconds`")


def _rounds(
    run_round: Callable[[], list[float]], seconds: float, most: float, progress: Callable[[float], None]
) -> list[list[float]]:
    """For `seconds`, and on to FEWEST_ROUNDS if `most` allows. The results never decide when to stop."""
    start, rounds = monotonic(), list[list[float]]()
    while True:
        rounds.append(run_round())
        spent, count = monotonic() - start, len(rounds)
        done = max(min(spent / seconds, count / FEWEST_ROUNDS), count / _MOST_ROUNDS)
        if done >= 1 or spent + spent / count > most:
            return [list(series) for series in zip(*rounds, strict=True)]
        progress(done)


@contextmanager
def stopwatch(runtime: Runtime, threads: int, limit: float) -> Iterator[Stopwatch]:
    """With `threads` 0 the runtime chooses. After a failure that is Aborted, the stopwatch is of no more use."""
    runtime.check_installed()
    with TemporaryDirectory(prefix="mowork-") as folder, TIMING.borrow() as worker:
        try:
            yield Stopwatch(worker, Path(folder), runtime, threads, limit)
            if worker.alive and resident_bytes(worker) < _MOST_BYTES_KEPT:
                with explained_errors():
                    worker.call("close_sessions")
                return
        except BaseException:
            worker.kill()
            raise
        worker.kill()  # An allocator keeps what it once needed.
