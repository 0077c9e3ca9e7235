"""The kernel's end of the Graphviz worker."""

from time import monotonic

from mowork.errors import MoworkError
from mowork.runtime import check_stop
from mowork.workers import GRAPHVIZ, Died

_SECONDS_TO_FINISH = 0.3
"""Stopping kills the worker. A quick layout ends sooner than another worker would start."""


class GraphvizFailed(MoworkError):
    """The worker ran out of time or crashed. The next job starts a new one."""


def run(source: str, engine: str, format: str, seconds: float) -> bytes:
    stoppable_from = monotonic() + _SECONDS_TO_FINISH

    def check() -> None:
        if monotonic() > stoppable_from:
            check_stop()

    try:
        with GRAPHVIZ.borrow() as worker:
            return bytes(worker.call("draw", source, engine, format, seconds, check=check))
    except (Died, RuntimeError) as error:
        raise GraphvizFailed(
            f"Graphviz failed, or needed more than {seconds:g} s. Try again when the machine is less "
            'busy, and check that `python -c "import pygraphviz"` works.'
        ) from error
