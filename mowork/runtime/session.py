"""ONNX Runtime sessions, which live in worker processes: they can crash, and be stopped at any point."""

import re
import signal
import socket
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from weakref import finalize

import onnx
import psutil
from google.protobuf.message import EncodeError

from mowork.errors import MoworkError, unknown
from mowork.graph import shared
from mowork.runtime.control import Crashed, OutOfMemory, RunError, check_stop, watchdog
from mowork.runtime.packages import warn_of_clash
from mowork.workers import ONNX_RUNTIME, Died, Worker

_CPU = "CPUExecutionProvider"
_MOST_GROWTH = 100 * 2**20
_CAUSES = {
    r"No Op registered for (\S+)": "ONNX Runtime does not know the operator {0}. Replace it with standard operators",
    r"(\S+)\(-?\d+\) is not a registered function/op": (
        "ONNX Runtime does not know the custom operator {0}. Cut it out of the model to get numbers"
    ),
    r"Could not find an implementation for (\w+)\((\d+)\)": (
        "ONNX Runtime has no {0} (version {1}) for this type. Convert the model to another type or a newer opset"
    ),
    r"Opset (\d+) is under development.*till opset (\d+)": (
        "opset {0} is too new for this ONNX Runtime. Export with opset {1} or lower, or upgrade onnxruntime"
    ),
    r"Unsupported model IR version: (\d+), max supported IR version: (\d+)": (
        "IR version {0} is too new for this ONNX Runtime. Export with IR version {1}, or upgrade onnxruntime"
    ),
}
_NO_MEMORY = (
    r"Available memory of|Failed to allocate|bad_alloc|nteger overflow|pthread_create|start new thread"
)
# Status codes, and the file and signature of the C++ function that complained.
_NOISE = (
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^()]*onnxruntime::[^()]*\([^()]*\)(?: const)?(?: \[with [^]]*\])? |\S+ )?"
)
_NODE = r"Name:'(.*?)' Status|node with name '(.*?)'|[Nn]ode,? \(\"?(.*?)(?:\", |\)(?:[ .]|$))|Node:(\S+) "


@dataclass(frozen=True)
class Runtime:
    """How ONNX Runtime runs a model.

    providers: execution providers, in order of preference. One that is missing is an error.
    optimize: graph optimisation. It is off by default, since fusing both sides alike can hide a difference.
    """

    providers: Sequence[str] = (_CPU,)
    optimize: bool = False

    def __post_init__(self) -> None:
        names = [self.providers] if isinstance(self.providers, str) else self.providers
        if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
            raise MoworkError(f"providers is a list of names, such as [{_CPU!r}], not {self.providers!r}.")
        if self.optimize not in (True, False):
            raise MoworkError(f"optimize is True or False, not {self.optimize!r}.")
        object.__setattr__(self, "providers", tuple(dict.fromkeys(names)))

    def __str__(self) -> str:
        return f"{', '.join(self.providers)} with graph optimisation {'on' if self.optimize else 'off'}"

    def check_installed(self) -> None:
        warn_of_clash()
        for provider in self.providers:
            if provider != _CPU and provider not in _about()[1]:
                raise unknown("installed execution provider", provider, _about()[1])


DEFAULT = Runtime()


class Session:
    """Any thread may run it. A worker that does not have it yet opens it again."""

    def __init__(
        self,
        model: onnx.ModelProto,
        runtime: Runtime = DEFAULT,
        keep_identities: bool = False,
        external: Mapping[str, Any] | None = None,
    ) -> None:
        """`external` has the values of the initializers that `model` only declares."""
        runtime.check_installed()
        self._external = external or {}
        self._runtime, self._disabled = runtime, ["EliminateIdentity"] * keep_identities
        with _worker() as worker:
            self._model = model.SerializeToString()
            self._has_loop = b"\x22\x04Loop" in self._model  # The field op_type, at any depth.
            self._open(worker)

    def weight(self) -> int:
        """What it counts for in a cache. An optimised session holds copies of its weights."""
        return 1 + (len(self._model) + sum(array.nbytes for array in self._external.values())) // 2**23

    def _open(self, worker: Worker) -> None:
        if id(self) not in worker.held:
            wanted = list(self._runtime.providers)
            settings = wanted, self._runtime.optimize, self._disabled, memory_limit()
            weights = _handed_over(worker, self._external)
            used = worker.call("open_session", id(self), self._model, *weights, *settings, check=check_stop)
            worker.hold(self)
            check_started(worker, wanted, used)

    def assigned_nodes(self) -> list[tuple[str, str]] | None:
        """For a session whose first provider is not the CPU's: each node's provider and name."""
        with _worker() as worker:
            self._open(worker)
            found: list[tuple[str, str]] | None = worker.call("assigned_nodes", id(self), check=check_stop)
        return found

    def run(self, feeds: Mapping[str, Any], constant: Container[str] = ()) -> list[Any]:
        """The `constant` feeds never change. The worker maps those in shared memory, and keeps the others."""
        weights = {key: feed for key, feed in feeds.items() if key in constant}
        others = {key: feed for key, feed in feeds.items() if key not in constant}
        with _worker() as worker:
            self._open(worker)
            arguments = others, *_handed_over(worker, weights)
            return list(worker.call("run", id(self), *arguments, check=watchdog(self._has_loop)))


def check_started(worker: Worker, wanted: Sequence[str], used: Container[str]) -> None:
    if missing := [provider for provider in wanted if provider not in used]:
        worker.kill()
        raise MoworkError(f"{missing[0]} is installed but did not start. Check its drivers.")


def _handed_over(worker: Worker, weights: Mapping[str, Any]) -> tuple[dict[str, int], dict[int, Any]]:
    """Their ids by name, and by id those that the worker does not hold yet."""
    unseen = [array for array in weights.values() if id(array) not in worker.held]
    new = {id(array): _by_reference(worker, array) for array in unseen}
    for array in unseen:
        worker.hold(array)
    return {key: id(array) for key, array in weights.items()}, new


def _by_reference(worker: Worker, array: Any) -> Any:
    if not (place := shared.locate(array)):
        return array
    block, offset = place
    if id(block) not in worker.held:
        if worker.files:
            socket.send_fds(worker.files, [b"."], [block.descriptor])
        worker.call("map_file", id(block), len(block), block.tag, check=check_stop)
        worker.hold(block)
    return array.shape, array.dtype.str, id(block), offset


def installed_providers() -> list[str]:
    return _about()[1]


def version() -> str:
    return _about()[0]


def release_memory_with(owner: object) -> None:
    """When `owner` goes, end the idle workers that grew much meanwhile: allocators keep what they once needed."""
    sizes = {worker: resident_bytes(worker) for worker in list(ONNX_RUNTIME.workers)}
    finalize(owner, ONNX_RUNTIME.retire, lambda w: resident_bytes(w) - sizes.get(w, 0) > _MOST_GROWTH)


def resident_bytes(worker: Worker) -> int:
    with suppress(psutil.Error):
        if worker.alive and worker.process:
            process = psutil.Process(worker.process.pid)
            behind_launcher = process.children() if sys.platform == "win32" else []
            return sum(member.memory_info().rss for member in (process, *behind_launcher))
    return 0


@cache
def _about() -> tuple[str, list[str]]:
    with _worker() as worker:
        release, providers = worker.call("about", check=check_stop)
    return release, providers


@cache
def memory_limit() -> int:
    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # A container may be allowed less than the machine has.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free * 3 // 4


@contextmanager
def _worker() -> Iterator[Worker]:
    check_stop()
    with explained_errors(), ONNX_RUNTIME.borrow() as worker:
        try:
            yield worker
        except KeyboardInterrupt:  # Between two calls, it may leave `held` untrue.
            worker.kill()
            raise
    check_stop()


@contextmanager
def explained_errors() -> Iterator[None]:
    """Turns a worker's failure into a RunError."""
    try:
        yield
    except Died as death:
        raise _explain_death(death.args[0]) from None
    except (RuntimeError, MemoryError, OSError, EncodeError) as error:
        raise _explain(error) from None


def _explain_death(code: int | None) -> RunError:
    if code == -9:
        return OutOfMemory("ONNX Runtime was killed, most likely for lack of memory. Try a smaller input")
    if code in (None, 1):
        return Crashed('ONNX Runtime ended unexpectedly. Check that `python -c "import onnxruntime"` works')
    assert code is not None
    return Crashed(f"ONNX Runtime crashed ({signal.strsignal(-code) if code < 0 else hex(code)})")


def _explain(error: Exception) -> RunError:
    named = re.search(_NODE, str(error))
    node = named[named.lastindex or 0] if named else None
    text = " ".join(str(error).split())
    if isinstance(error, MemoryError) or re.search(_NO_MEMORY, text):
        return OutOfMemory("the model asked for more memory than is free. Try a smaller input", node)
    for pattern, words in _CAUSES.items():
        if found := re.search(pattern, text):
            return RunError(words.format(*found.groups()), node)
    text = re.sub(_NOISE, "", text).replace("Non-zero status code returned while running", "in the")
    return RunError(f"ONNX Runtime says: {text[:400].rstrip('.')}", node)
