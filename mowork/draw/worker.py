"""Graphviz, in a worker process: it holds the GIL and cannot be interrupted. Imports nothing of mowork."""

import faulthandler
from typing import Any

import pygraphviz


def draw(source: str, engine: str, format: str, seconds: float) -> Any:
    # This watchdog needs no GIL, and it ends a long layout even if the parent is gone.
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        with pygraphviz.AGraph(string=source) as graph:
            return graph.draw(format=format, prog=engine)
    finally:
        faulthandler.cancel_dump_traceback_later()
