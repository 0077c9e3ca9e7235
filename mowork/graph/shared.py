"""Read-only memory that a worker process can map too. It has no name on disk, so a kill leaves nothing."""

import mmap
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from itertools import accumulate
from typing import IO, Any
from weakref import WeakSet, finalize

import numpy as np

_WORTH_SHARING = 2**18
_ALIGNMENT = 64


class SharedBlock(mmap.mmap):
    """POSIX passes it on by its descriptor, and Windows by its tag. Both outlast the file's name."""

    descriptor = -1
    tag = ""


_blocks: WeakSet[SharedBlock] = WeakSet()


def _can_share(size: int) -> bool:
    """A block takes two file descriptors, of which macOS allows a process 256."""
    return size >= _WORTH_SHARING and (
        sys.platform == "win32" or len(_blocks) < os.sysconf("SC_OPEN_MAX") // 8
    )


def mapped(file: IO[bytes], size: int) -> mmap.mmap:
    if not _can_share(size):
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if sys.platform == "win32":
        block = SharedBlock(file.fileno(), 0, tag := f"mowork-{os.urandom(16).hex()}", mmap.ACCESS_READ)
        block.tag = tag
    else:
        block = SharedBlock(file.fileno(), 0, access=mmap.ACCESS_READ)
        block.descriptor = os.dup(file.fileno())
        finalize(block, os.close, block.descriptor)
    _blocks.add(block)
    return block


def pack(sizes: list[int], fill: Callable[[int, IO[bytes]], object]) -> list[np.ndarray]:
    """Byte arrays of these sizes in one block, each written by `fill(index, file)`."""
    starts = [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]

    def write(file: IO[bytes]) -> None:
        for index, start in enumerate(starts[:-1]):
            file.seek(start)
            fill(index, file)
            file.flush()

    data: mmap.mmap | bytes | None = None
    if _can_share(starts[-1]):
        # Not /dev/shm, which is tiny in a container. And written, since a full mapping is a SIGBUS.
        memfd = getattr(os, "memfd_create", None)
        with (
            suppress(OSError),
            os.fdopen(memfd("mowork"), "w+b") if memfd else tempfile.TemporaryFile() as file,
        ):
            write(file)
            data = mapped(file, starts[-1])
    if data is None:
        write(private := BytesIO())
        data = private.getvalue()
    return [np.frombuffer(data, np.uint8, size, start) for size, start in zip(sizes, starts, strict=False)]


def locate(array: Any) -> tuple[SharedBlock, int] | None:
    """The block that holds this array, and its offset there."""
    base = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    if not (isinstance(base, SharedBlock) and array.flags.c_contiguous):
        return None
    return base, array.ctypes.data - np.frombuffer(base, np.uint8).ctypes.data
