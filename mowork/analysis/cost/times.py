"""Time the two sides, and share each side's time out among its nodes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from mowork.analysis.cost.counts import Counts
from mowork.analysis.cost.kernels import map_kernels, name_kernels
from mowork.graph import Snapshot
from mowork.runtime import Aborted, RunError, Runtime
from mowork.runtime.timing import Stopwatch, stopwatch

_MOST_PROFILED_RUNS, _MOST_EVENTS = 12, 50_000


class Side(NamedTuple):
    model: Snapshot
    feeds: Mapping[str, Any]
    counts: Counts


@dataclass(frozen=True)
class Kernel:
    """A node of the runtime's optimised graph. `nodes` is empty if it is not known what it stands for."""

    name: str
    op_type: str
    seconds: float
    nodes: Sequence[str]


@dataclass
class Times:
    rounds: list[float] = field(default_factory=list)
    kernels: list[Kernel] | None = None
    failure: str = ""
    """Why there are no rounds, or else why there are no kernels."""


def time_limit_for(seconds: float) -> float:
    """For loading, warming up, timing and profiling together."""
    return 15 + 15 * seconds


def time_sides(
    sides: Sequence[Side], runtime: Runtime, seconds: float, threads: int, progress: Callable[[float], None]
) -> list[Times]:
    """A side that cannot run leaves the other to be timed alone. `progress` is told the share that is done."""
    times, keys, limit = [Times() for _ in sides], {}, time_limit_for(seconds)
    progress(0)
    try:
        with stopwatch(runtime, threads, limit) as watch:
            for index, side in enumerate(sides):
                try:
                    keys[index] = watch.load(side.model, side.feeds)
                except Aborted:
                    raise
                except RunError as error:
                    times[index].failure = str(error)
                progress(0.2 * (index + 1) / len(sides))
            if not keys:
                return times
            series = watch.interleave([*keys.values()], seconds, limit / 2, lambda s: progress(0.2 + 0.6 * s))
            for index, rounds in zip(keys, series, strict=True):
                times[index].rounds = rounds
            for index, key in keys.items():
                progress(0.8 + 0.2 * index / len(sides))
                if sides[index].counts.calls > _MOST_EVENTS:
                    times[index].failure = f"it runs more than {_MOST_EVENTS:,} nodes, too many to profile"
                else:
                    whole = median(times[index].rounds)
                    times[index].kernels = _kernels(watch, key, sides[index], whole, limit / 20)
    except RunError as error:
        for each in times:
            each.failure = each.failure or ("" if each.kernels is not None else str(error))
    return times


def _kernels(watch: Stopwatch, key: str, side: Side, whole: float, budget: float) -> list[Kernel]:
    """Profiling slows a run, so the kernels' times are scaled to add up to the `whole` measured without it."""
    affordable = min(_MOST_PROFILED_RUNS, budget / whole, _MOST_EVENTS / (side.counts.calls + 1))
    graph, runs = watch.kernels(key, max(2, int(affordable)))
    name_kernels(graph, runs[0])
    nodes = map_kernels(side.model, graph)
    # A stall lands on one kernel and only ever adds, so the fastest run counts. The profiler rounds down.
    typical = {kernel: min(run[kernel] for run in runs) + 0.5 for kernel in runs[0]}
    scale = whole / (sum(typical.values()) or 1)
    return [
        Kernel(
            kernel, op_type, time * scale, nodes.get(kernel, [kernel] if kernel in side.model.by_name else [])
        )
        for (kernel, op_type), time in typical.items()
    ]


def own_seconds(kernels: Sequence[Kernel], counts: Counts) -> Counter[str]:
    """By node, without its bodies. A fused kernel's time is split by FLOPs, or else equally."""
    seconds: Any = Counter()
    for kernel in kernels:
        shares = [counts.flops.get(node, 0) for node in kernel.nodes]
        if not any(shares) or any(node in counts.uncounted for node in kernel.nodes):
            shares = [1] * len(shares)
        for node, share in zip(kernel.nodes, shares, strict=True):
            seconds[node] += kernel.seconds * share / sum(shares)
    return seconds
