"""The parent's end of a worker process, and a pool that gives each thread a worker to itself."""

import atexit
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import IO, Any
from weakref import ref

_MOST_IDLE = 3
_on_demand: ContextVar[object] = ContextVar("on_demand", default=None)


class Died(Exception):
    """The worker ended during a call. The argument is its exit code."""


def _channel() -> tuple[IO[bytes], IO[bytes]]:
    """An end to read and one to write. Large arrays cross a socket faster than a pipe."""
    if sys.platform == "win32":
        source, sink = os.pipe()
    else:
        first, second = socket.socketpair()
        second.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
        for end in (first, second):
            end.setblocking(True)  # Whatever the program's default timeout is.
        source, sink = first.detach(), second.detach()
    return os.fdopen(source, "rb"), os.fdopen(sink, "wb")


class Worker:
    def __init__(self, script: str) -> None:
        self.held: dict[int, ref[Any]] = {}
        """The objects of which the worker has a counterpart, by id."""
        self.process: subprocess.Popen[bytes] | None = None
        self.alive = True
        self._streams: tuple[IO[bytes], ...] = ()
        self._calls: SimpleQueue[Any] = SimpleQueue()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        ends = socket.socketpair() if os.name == "posix" else (None, None)
        self.files: socket.socket | None = ends[0]
        """For passing file descriptors."""
        self._started = Event()
        Thread(target=self._converse, args=(script, ends[1]), name="mowork-worker", daemon=True).start()
        self._started.wait()

    def call(self, function: str, *arguments: Any, check: Callable[[], None] = lambda: None) -> Any:
        """Raises RuntimeError with the text of the function's error, Died, or what `check` raises meanwhile."""
        try:
            self._calls.put((function, arguments, True))
            while True:
                check()
                with suppress(Empty):  # An untimed wait would miss interrupts on Windows.
                    result, error = self._replies.get(timeout=0.02)
                    break
        except BaseException:
            self.kill()
            raise
        if error is not None:
            raise RuntimeError(error) if isinstance(error, str) else error
        return result

    def hold(self, thing: object) -> None:
        """Have the worker `forget` its counterpart when `thing` goes. SimpleQueue is safe in a finalizer."""
        key = id(thing)

        def forget(_: object) -> None:
            self._calls.put(("forget", (key,), False))
            self.held.pop(key, None)

        self.held[key] = ref(thing, forget)

    def kill(self) -> None:
        was_alive, self.alive = self.alive, False
        self.held.clear()
        self._calls.put(None)
        if was_alive and self.process:
            self.process.kill()

    def disown(self) -> None:
        """After a fork. Closing the pipes in the usual way could flush half a message into them."""
        if self.alive and self.process:
            self.alive, self.process.returncode = False, 0
            with Path(os.devnull).open() as nothing:
                for pipe in self._streams:
                    with suppress(ValueError):
                        os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)

    def _converse(self, script: str, theirs: socket.socket | None) -> None:
        """All I/O is here, where no interrupt cuts it. Linux ends the worker when this thread ends."""
        here, passed = Path(__file__).parent, [theirs.fileno()] if theirs else []
        # -P keeps that folder's modules from shadowing others of the same name.
        command = [sys.executable, "-P", str(here / "serve.py"), str(here.parent / script), *map(str, passed)]
        failure: Exception | None = None
        try:
            (stdin, requests), (replies, stdout) = _channel(), _channel()
            self._streams = stdin, requests, replies, stdout
            self.process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.DEVNULL,
                pass_fds=passed,
                start_new_session=True,  # Jupyter interrupts the kernel's whole process group.
            )
            stdin.close()
            stdout.close()
            self._started.set()
            pickle.dump(sys.path, requests)
            requests.flush()
            while call := self._calls.get():
                pickle.dump(call[:2], requests, 5)  # This protocol copies no array on the way.
                requests.flush()
                (self._replies.put if call[2] else id)(pickle.load(replies))
                del call
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                failure = Died(self.process and self.process.wait(1))
        except Exception as error:
            failure = error
        self.kill()
        self._started.set()
        self._replies.put((None, failure or Died(None)))
        for end in filter(None, (self.files, theirs, *self._streams)):
            with suppress(OSError):
                end.close()
        if self.process:
            self.process.wait()


class Pool:
    def __init__(self, script: str) -> None:
        self._script = script
        self.workers: set[Worker] = set()
        self._idle: list[Worker] = []  # No lock, since finalizers come here. Each list operation is atomic.
        atexit.register(self._each, Worker.kill)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=lambda: self._each(Worker.disown))

    def warm_up(self) -> None:
        """Start a worker now, so that its imports overlap with ours."""
        if _on_demand.get() is not self and not any(worker.alive for worker in list(self.workers)):
            self._idle.append(self._start())

    @contextmanager
    def on_demand(self) -> Iterator[None]:
        """Meanwhile, start no worker before a call needs one."""
        token = _on_demand.set(self)
        try:
            yield
        finally:
            _on_demand.reset(token)

    @contextmanager
    def borrow(self) -> Iterator[Worker]:
        worker = self._take() or self._start()
        try:
            yield worker
        finally:
            if worker.alive and len(self._idle) < _MOST_IDLE:
                self._idle.append(worker)
            else:
                worker.kill()

    def retire(self, condition: Callable[[Worker], bool]) -> None:
        """End the idle workers that meet the condition."""
        for worker in filter(condition, list(self._idle)):
            with suppress(ValueError):  # Another thread took it.
                self._idle.remove(worker)
                worker.kill()

    def _take(self) -> Worker | None:
        with suppress(IndexError):
            while worker := self._idle.pop():
                if worker.alive and worker.process and worker.process.poll() is None:
                    return worker
                worker.kill()
        return None

    def _start(self) -> Worker:
        self.workers -= {worker for worker in list(self.workers) if not worker.alive}
        self.workers.add(worker := Worker(self._script))
        return worker

    def _each(self, action: Callable[[Worker], object]) -> None:
        for worker in list(self.workers):
            action(worker)
