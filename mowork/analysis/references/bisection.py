"""Find the first nodes that two runtimes compute differently.

Asking for every tensor would keep the runtime from fusing any nodes. So each run takes the graph up to one cut, and
asks only for the tensors that cross it.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import Output
from mowork.analysis.numeric.rounding import RANKING, are_few, discontinuity
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.reference import Run, measured
from mowork.graph import is_op, name, reads, upstream
from mowork.graph.topology import downstream
from mowork.runtime import RunError, Runtime, Subgraph


def run_on(runtime: Runtime, trace: Trace, wanted: Sequence[str], given: Mapping[str, Any]) -> Run:
    """These tensors as `trace` has them, and as `runtime` computes them from the `given` ones."""
    trusted = trace.fetch(wanted)
    try:
        found = Subgraph(trace.model, wanted, given).run(given, runtime, None, trace.seeds, as_saved=True)
    except RunError as error:
        return Run(trace, crash=type(error)(str(error), error.node))
    return Run(trace, list(measured(trace.model, trusted, found)))


@dataclass(frozen=True)
class Difference:
    nodes: list[ir.Node]
    """The fewest that show it when they are given the trusted side's tensors."""
    output: Output


class Bisection:
    def __init__(self, runtime: Runtime, run: Run, tolerance: float | None) -> None:
        self._runtime, self._trace, self._tolerance = runtime, run.trace, tolerance
        model = run.trace.model
        off = [o.name for o in run.outputs if o.error.excess(tolerance) > 1]
        self._ends = off or [name(value) for value in model.graph.outputs]
        members = upstream(map(model.value, self._ends))
        nodes = model.in_order(members)
        # Constants are computed anew in each run, since a runtime fuses only what it knows to be constant.
        fed = set(downstream(model.graph, run.trace.feeds))
        self._nodes = [node for node in nodes if any(value.name in fed for value in node.outputs)] or nodes
        self._start = 0
        self.near_ties: list[str] = []
        self.first_difference = cache(self._first_difference)

    def rest(self) -> Run:
        """The outputs, computed from behind the last near-tie."""
        return self._run(self._start, self._crossing(len(self._nodes)))

    def _first_difference(self) -> Difference | None:
        """None if nothing differs but by near-ties."""
        while self._start < len(self._nodes) and self._differs(self.rest()):
            first, ends = self._start, range(self._start + 1, len(self._nodes))
            differs = lambda end: self._differs(self._run(first, self._crossing(end)))  # noqa: B023, E731
            end = ends.start + bisect_left(ends, True, key=differs)
            found = self._narrowed(first, end)
            if not self._is_near_tie(found):
                return found
            self.near_ties.append(f"{found.nodes[-1].name} ({discontinuity(found.nodes)})")
            self._start = end
        return None

    def _narrowed(self, first: int, end: int) -> Difference:
        """The nodes from `first` to `end` differ. Start as late as still shows it."""
        run = self._run(first, wanted := self._crossing(end))
        last = [key for key in wanted if self._trace.model.value(key).producer() is self._nodes[end - 1]]
        if not run.crash:
            wanted = [run.worst(self._tolerance).name]
        elif last and self._run(first, last).crash:
            wanted = last
        start, step = end, 1
        while start > first:  # From the end in growing steps, since a fusion spans few nodes.
            start, step = max(first, end - step), step + 1 + step // 4 * (step // 2)
            if self._differs(shorter := self._run(start, wanted)):
                run = shorter
                break
        output = run.worst(self._tolerance)
        output = replace(output, name=wanted[-1]) if run.crash else output
        return Difference(Subgraph(self._trace.model, wanted, self._given(start, wanted)).nodes, output)

    def _is_near_tie(self, found: Difference) -> bool:
        """One operator alone decides on the very same bits, so a difference there is a fault."""
        kind, output = discontinuity(found.nodes), found.output
        nodes = [node for node in found.nodes if node in self._nodes]
        if not kind or len(nodes) < 2 or not isinstance(output.after, np.ndarray):
            return False
        if kind in RANKING:
            # A fault before it would have been found there. One in it shows when it runs alone.
            return is_op(nodes[-1], kind)
        if output.error.mismatch or (is_op(nodes[-1], "QuantizeLinear") and output.error.absolute > 1):
            return False
        return are_few(
            int(np.count_nonzero(~np.isclose(output.after, output.before, 1e-3))), output.after.size
        )

    def _differs(self, run: Run) -> bool:
        return run.excess(self._tolerance) > 1

    def _crossing(self, end: int) -> list[str]:
        """What the nodes before `end` make and is needed behind them."""
        needed = {*self._ends, *(name(value) for node in self._nodes[end:] for value in reads(node))}
        return [name(v) for node in self._nodes[self._start : end] for v in node.outputs if v.name in needed]

    def _given(self, start: int, wanted: Sequence[str]) -> dict[str, Any]:
        trace = self._trace
        known = {name(value) for node in self._nodes[:start] for value in node.outputs}.difference(wanted)
        tensors = trace.fetch(Subgraph(trace.model, wanted, {*known, *trace.feeds}).needs)
        return {**trace.feeds, **{key: a for key, a in tensors.items() if isinstance(a, np.ndarray)}}

    def _run(self, start: int, wanted: Sequence[str]) -> Run:
        return run_on(self._runtime, self._trace, wanted, self._given(start, wanted))
