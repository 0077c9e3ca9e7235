"""The kernel's end of the Graphviz worker."""

from mowork.errors import MoworkError
from mowork.workers import GRAPHVIZ, Died


class GraphvizStopped(MoworkError):
    """The worker ran out of time or crashed. The next job starts a new one."""


def run(source: str, engine: str, format: str, seconds: float) -> bytes:
    try:
        with GRAPHVIZ.borrow() as worker:
            return bytes(worker.call("draw", source, engine, format, seconds))
    except (Died, RuntimeError) as error:
        raise GraphvizStopped(
            f"Graphviz failed, or needed more than {seconds:g} s. Try again when the machine is less "
            'busy, and check that `python -c "import pygraphviz"` works.'
        ) from error
