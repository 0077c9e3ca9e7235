"""A worker's main loop: `python -P serve.py SCRIPT`. It answers pickled calls of the script's functions."""

import ctypes
import os
import pickle
import runpy
import signal
import sys
from queue import SimpleQueue
from threading import Thread
from typing import Any

calls: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()


def listen() -> None:
    """In a thread, so that the worker ends with its parent even in the middle of a call."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)


def answer(functions: dict[str, Any], function: str, arguments: tuple[Any, ...]) -> tuple[Any, str | None]:
    try:
        return functions[function](*arguments), None
    except Exception as error:  # As text: to unpickle it, the parent would import the library.
        return None, "Failed to allocate" if isinstance(error, MemoryError) else str(error)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # PR_SET_PDEATHSIG, which works even while a library holds the GIL.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # What a library prints is no reply.
        sys.path += pickle.load(sys.stdin.buffer)
        script = runpy.run_path(sys.argv[1])
        Thread(target=listen, daemon=True).start()
        while True:
            pickle.dump(answer(script, *calls.get()), replies, 5)
            replies.flush()
