"""Record what goes into and comes out of each submodule, as sketches of a few kilobytes."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import prod
from threading import get_ident
from typing import Any

import numpy as np

from mowork.analysis.references.results import leaves
from mowork.samples.arrays import from_torch

_SUMS = 1021
"""A prime, so that no row or channel falls into the same sums throughout."""


@dataclass(frozen=True, eq=False)
class Sketch:
    """Sums with random signs. Unlike a subset of the values, they show a fault in a single element."""

    shape: tuple[int, ...]
    sums: np.ndarray
    is_plain: bool
    """Whether all values are the same, so that an equal tensor proves nothing."""
    call: int = -1
    number: int = -1

    @classmethod
    def of(cls, array: np.ndarray, call: int = -1, number: int = -1) -> Sketch:
        flat = np.zeros(-(-array.size // _SUMS) * _SUMS)
        flat[: array.size] = array.ravel()
        rows = np.nan_to_num(flat, copy=False, nan=1e30).clip(-1e30, 1e30, out=flat).reshape(-1, _SUMS)
        signs = np.random.default_rng(0).integers(0, 2, len(rows)) * 2.0 - 1
        sums = np.einsum("i,ij->j", signs, rows)[: array.size]
        return cls(array.shape, sums, not np.ptp(flat[: array.size]) if array.size else True, call, number)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def distance(self, other: Sketch) -> float:
        """The largest difference, relative to the typical value here."""
        if self.size != other.size or not self.size:
            return np.inf
        return float(np.abs(self.sums - other.sums).max() / (np.sqrt(np.mean(self.sums**2)) + 1e-30))

    def correlation(self, other: Sketch) -> float:
        norms = float(np.linalg.norm(self.sums) * np.linalg.norm(other.sums))
        return float(self.sums @ other.sums) / norms if self.size == other.size and norms else 0.0


@dataclass(eq=False)
class Call:
    path: str
    kind: str
    parent: Call | None
    inputs: list[Sketch] = field(default_factory=list)
    outputs: list[Sketch] = field(default_factory=list)
    end: int = -1
    """Its place among the calls in the order of their ending."""
    kept: Any = None

    @property
    def scope(self) -> tuple[str, ...]:
        """As the TorchScript exporter names nodes: `layer1.0.conv1` is ("layer1", "layer1.0", "conv1")."""
        own = re.search(r"[^.]*(\.\d+)*$", self.path)
        return (*(self.parent.scope if self.parent else ()), own[0] if own else self.path)

    def __str__(self) -> str:
        return f"{self.path} ({self.kind})"


@contextmanager
def recording_calls(module: Any, keep: int | None = None) -> Iterator[list[Call]]:
    """The calls on this thread, in the order of their start. The tensor whose number is `keep` is kept whole."""
    torch, thread, numbers, ends = sys.modules["torch"], get_ident(), count(), count()
    calls: list[Call] = []
    running: list[int] = []

    def sketches(values: Any) -> Iterator[Sketch]:
        for tensor in leaves(values):
            if torch.is_tensor(tensor) and tensor.is_floating_point() and tensor.layout == torch.strided:
                if (number := next(numbers)) == keep:
                    calls[running[-1]].kept = from_torch(tensor).copy()  # The next layer may work in place.
                elif keep is None:
                    yield Sketch.of(from_torch(tensor), running[-1], number)

    def enter(path: str, part: Any, arguments: Any, keywords: Any) -> None:
        if get_ident() == thread:
            calls.append(Call(path, type(part).__name__, calls[running[-1]] if running else None))
            running.append(len(calls) - 1)
            calls[-1].inputs += sketches((arguments, keywords))

    def leave(_: Any, __: Any, result: Any) -> None:
        if get_ident() == thread:
            calls[running[-1]].outputs += sketches(result)
            calls[running.pop()].end = next(ends)

    with ExitStack() as hooks:
        for path, part in module.named_modules():
            if path and not isinstance(part, torch.jit.ScriptModule):  # Those take no hooks.
                hooks.enter_context(part.register_forward_pre_hook(partial(enter, path), with_kwargs=True))
                hooks.enter_context(part.register_forward_hook(leave, always_call=True))
        yield calls
