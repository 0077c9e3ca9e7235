"""Side work on other threads, which ends with the work that started it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from mowork.runtime.control import Stop, check_stop

Batch = TypeVar("Batch")
Start = Callable[..., Callable[[], Any]]
"""Starts a function on its arguments. Calling what that returns waits for the result."""


@contextmanager
def threads(count: int) -> Iterator[Start]:
    """On an error, an interrupt or a Stop, each thread ends at its next `check_stop`."""
    pool, stops = ThreadPoolExecutor(count, "mowork-side"), list[Stop]()

    def start(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        stops.append(stop := Stop())

        def run() -> Any:
            with stop:
                return function(*arguments)

        def result() -> Any:
            while wait([future], timeout=0.05).not_done:
                check_stop()
            check_stop()
            return future.result()

        future = pool.submit(copy_context().run, run)
        return result

    try:
        yield start
    finally:
        for stop in stops:
            stop.request()
        pool.shutdown(wait=False, cancel_futures=True)


def read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next batch is run on a thread while the caller works on this one, which keeps the worker busy."""
    batch = next(batches, None)
    with threads(1) as start:
        while batch is not None:
            coming = start(next, batches, None)
            yield batch
            batch = coming()
