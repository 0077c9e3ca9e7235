"""The kernel's end of the Graphviz worker."""

import atexit
import base64
import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from mowork.errors import MoworkError


class GraphvizStopped(MoworkError):
    """The worker ran out of time or crashed. The next job starts a new one."""


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                # -P keeps this folder's modules from shadowing others of the same name.
                command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
            return self._process

    def warm_up(self) -> None:
        if self._process is None:
            self.start()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def run(self, source: str, engine: str, format: str, seconds: float) -> bytes:
        job = json.dumps({"source": source, "engine": engine, "format": format, "seconds": seconds})
        with self._lock:
            process = self.start()
            assert process.stdin and process.stdout
            reply = b""
            try:
                with suppress(OSError):
                    process.stdin.write(job.encode() + b"\n")
                    process.stdin.flush()
                    reply = process.stdout.readline()
            finally:
                # After an interrupt too: a late reply would be taken for the next job's.
                if not reply.endswith(b"\n"):
                    self.stop()
        if not reply.endswith(b"\n"):
            raise GraphvizStopped(
                f"Graphviz failed, or needed more than {seconds:g} s. Try again when the machine is less "
                'busy, and check that `python -c "import pygraphviz"` works.'
            )
        return base64.b64decode(reply)


worker = Worker()
atexit.register(worker.stop)
