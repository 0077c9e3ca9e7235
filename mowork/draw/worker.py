"""Graphviz, in a process of its own: it holds the GIL and cannot be interrupted.

Run as a script, so that it imports nothing of mowork. It answers each line of JSON on standard
input with one line of base64, and ends when its parent closes the pipe or dies.
"""

import base64
import faulthandler
import json
import signal
import sys


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Jupyter interrupts the kernel's whole process group.
    import pygraphviz

    for line in sys.stdin.buffer:
        job = json.loads(line)
        # This watchdog needs no GIL, and it ends a long layout even if the parent is gone.
        faulthandler.dump_traceback_later(job["seconds"], exit=True)
        with pygraphviz.AGraph(string=job["source"]) as graph:
            result = graph.draw(format=job["format"], prog=job["engine"])
        faulthandler.cancel_dump_traceback_later()
        print(base64.b64encode(result).decode(), flush=True)


if __name__ == "__main__":
    serve()
