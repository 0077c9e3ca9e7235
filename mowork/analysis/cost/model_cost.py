"""One model's cost: for each node, for each group, and in all."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import onnx_ir as ir

from mowork.analysis.cost.counts import Counts
from mowork.analysis.cost.speed import Timing
from mowork.analysis.cost.times import Times, own_seconds
from mowork.graph import Snapshot, is_op, name, reachable, reads
from mowork.graph.scopes import scope_in_name

_PREPARING = ("DequantizeLinear", "QuantizeLinear", "Cast", "Identity", "Transpose")


@dataclass(frozen=True)
class Cost:
    """Of a node with its bodies, or of a group."""

    flops: int | None
    """None if nothing of it could be counted."""
    is_counted: bool
    """False if `flops` leaves some nodes out."""
    parameters: int
    weights: int
    """In bytes, as is `memory`."""
    memory: int
    """The most activations that are alive while it runs, its own and others'."""
    seconds: float | None


@dataclass(frozen=True)
class NodeCost(Cost):
    op_type: str
    fused_with: tuple[str, ...]
    """The other nodes that the runtime runs in one kernel with it."""


class ModelCost:
    """`flops`, `parameters`, `weights`, `memory` and `seconds` are those of the whole model."""

    def __init__(self, model: Snapshot, counts: Counts, times: Times) -> None:
        self.model, self._counts = model, counts
        self.timing = Timing.of(times.rounds) if times.rounds else None
        self.kernels, self.failure = times.kernels, times.failure
        self.uncounted = counts.uncounted
        """For each node whose FLOPs are left out, the reason."""
        self.has_all_sizes = counts.has_all_sizes
        """If not, `memory` is a lower bound."""
        self.flops = sum(counts.flops[name(node)] for node in model.graph)
        self.memory = max(counts.memory.values(), default=0)
        self.parameters, self.weights = self._stored(model.values.values())
        self.seconds = self.timing.median if self.timing else None
        self._weights: dict[ir.Node, list[ir.Value]] = {}
        self._seconds = own_seconds(self.kernels or (), counts)

    def __repr__(self) -> str:
        return f"<ModelCost of {self.model.source.title}: {self.flops:,} FLOPs>"

    @cached_property
    def nodes(self) -> dict[str, NodeCost]:
        """Those in bodies and functions too, each with all its runs."""
        fused: dict[str, dict[str, None]] = defaultdict(dict)
        for kernel in self.kernels or ():
            for key in kernel.nodes:
                fused[key] |= dict.fromkeys(other for other in kernel.nodes if other != key)
        return {
            key: NodeCost(**vars(self._of([node])), op_type=node.op_type, fused_with=tuple(fused[key]))
            for key, node in self.model.by_name.items()
        }

    @cached_property
    def groups(self) -> dict[str, Cost]:
        """The modules that the nodes' names tell of, at every depth: "encoder", "encoder/layer.0"."""
        members = defaultdict(list)
        for node in self.model.graph:
            scope = scope_in_name(node) or ()
            for depth in range(len(scope)):
                members["/".join(scope[: depth + 1])].append(node)
        return {key: self._of(nodes) for key, nodes in members.items()}

    @cached_property
    def operators(self) -> dict[str, Cost]:
        """The main graph's nodes, by operator."""
        members = defaultdict(list)
        for node in self.model.graph:
            members[node.op_type].append(node)
        return {key: self._of(nodes) for key, nodes in members.items()}

    @property
    def unattributed_seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels or () if not kernel.nodes)

    def uncounted_operators(self) -> Counter[tuple[str, str]]:
        """How many nodes are left out, by operator and reason."""
        return Counter((self.model.node(key).op_type, reason) for key, reason in self.uncounted.items())

    def data(self) -> dict[str, Any]:
        totals = (
            "flops",
            "parameters",
            "weights",
            "memory",
            "seconds",
            "uncounted",
            "has_all_sizes",
            "failure",
        )
        tables: dict[str, Mapping[str, Cost]] = {
            "nodes": self.nodes,
            "groups": self.groups,
            "operators": self.operators,
        }
        return {
            **{key: getattr(self, key) for key in totals},
            "timing": self.timing and asdict(self.timing),
            **{title: {key: asdict(cost) for key, cost in rows.items()} for title, rows in tables.items()},
            "kernels": self.kernels and list(map(asdict, self.kernels)),
        }

    def _of(self, nodes: Sequence[ir.Node]) -> Cost:
        counts, model = self._counts, self.model
        members = dict.fromkeys(member for node in nodes for member in model.nested(node))
        is_counted = not any(member.name in counts.uncounted for member in members)
        flops = sum(counts.flops.get(name(node), 0) for node in nodes)
        memory = max(counts.memory.get(name(node), 0) for node in nodes)
        read = {value for member in members for value in self._weights_read(member)}
        # The runtime inlines a function, and its time goes to the call.
        is_timed = self.kernels is not None and not model.function_of(nodes[0])
        seconds = sum(self._seconds[name(member)] for member in members) if is_timed else None
        return Cost(flops if flops or is_counted else None, is_counted, *self._stored(read), memory, seconds)

    def _weights_read(self, node: ir.Node) -> list[ir.Value]:
        """Kept, since a node counts for its operator and for each module around it."""
        if node not in self._weights:
            self._weights[node] = [
                value for value in self._inputs(node) if self.model.weight(value) is not None
            ]
        return self._weights[node]

    def _inputs(self, node: ir.Node) -> list[ir.Value]:
        """A weight counts for the node that uses it, and not for those that only prepare it."""

        def prepares(maker: ir.Node | None) -> bool:
            if maker is None or not is_op(maker, *_PREPARING) or not maker.outputs[0].uses():
                return False
            return self.model.weight(maker.inputs[0], _PREPARING) is not None

        def sources(value: ir.Value) -> list[ir.Value]:
            return reads(maker) if (maker := value.producer()) and prepares(maker) else []

        return [] if prepares(node) else list(reachable(filter(None, node.inputs), sources))

    def _stored(self, values: Iterable[ir.Value]) -> tuple[int, int]:
        tensors = [tensor for value in values if (tensor := self.model.weight(value)) is not None]
        return sum(t.size for t in tensors), sum(t.nbytes for t in tensors if t.dtype != ir.DataType.STRING)
