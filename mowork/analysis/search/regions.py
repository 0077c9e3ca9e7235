"""The nodes on each side that compute a promised tensor, from tensors that both sides have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.attributes import settings
from mowork.analysis.numeric.check import Check
from mowork.analysis.numeric.promises import Promise
from mowork.analysis.search.operator_kinds import is_elementwise, is_size_free
from mowork.graph import Snapshot, is_op, name, reads, upstream
from mowork.graph.extraction import named_bodies
from mowork.graph.protos import SMALL_BYTES
from mowork.graph.topology import downstream
from mowork.graph.traits import data_tensors, draws_randomly

_NEAR = 48
"""How many tensors upstream of a region are searched for a source that its inputs share."""


@dataclass(frozen=True)
class Side:
    model: Snapshot
    nodes: list[ir.Node]
    outputs: list[str]
    data: list[str]
    """The inputs whose values a probe chooses."""
    fixed: list[str]
    """The inputs that are sizes or computed constants. They keep the values that they have on the sample."""
    weights: list[ir.TensorProtocol]
    tied: Mapping[str, str] = field(default_factory=dict)
    """The data inputs that always hold what another does, so that no probe may part them."""

    def signature(self, labels: Mapping[str, object]) -> tuple[object, ...]:
        """Equal for nodes that compute alike from inputs with equal `labels`, if their large weights are equal too."""
        numbers: dict[str, object] = {**labels, **{key: ("fixed", i) for i, key in enumerate(self.fixed)}}

        def operand(value: ir.Value | None) -> object:
            if (tensor := self.model.tensor(value)) is None:
                return value and numbers[name(value)]
            is_small = tensor.dtype != ir.DataType.STRING and tensor.nbytes <= SMALL_BYTES
            return tensor.dtype, tuple(tensor.shape), tensor.tobytes() if is_small else None

        lines: list[object] = []
        for node in self.nodes:
            if is_op(node, "Identity"):
                numbers[name(node.outputs[0])] = operand(node.inputs[0])
                continue
            schema, attributes = self.model.schema(node), settings(self.model, node)
            is_opaque = named_bodies(self.model, node) or draws_randomly(self.model, node) or not schema
            kind = node if is_opaque or node.domain else (node.op_type, schema and schema.since_version)
            lines.append((kind, repr(sorted(attributes.items())), *map(operand, node.inputs)))
            numbers |= {name(value): (len(lines), slot) for slot, value in enumerate(node.outputs)}
        return (*lines, *(operand(self.model.value(key)) for key in self.outputs))


@dataclass(frozen=True, eq=False)
class Region:
    promise: Promise
    before: Side
    """Its outputs are the promised tensor, then those of the `sources` that it does not start from."""
    after: Side
    sources: Mapping[str, str | None]
    """For each data input after, the tensor before that it equals. None for a model input that is fed anew."""

    @property
    def nodes(self) -> list[ir.Node]:
        return self.before.nodes + self.after.nodes

    @cached_property
    def signatures(self) -> tuple[tuple[object, ...], tuple[object, ...]]:
        labels = {key: index for index, key in enumerate([*self.before.data, *self.before.outputs[1:]])}
        theirs = {new: labels.get(old or "", new) for new, old in self.sources.items()}
        return self.before.signature({key: labels[key] for key in self.before.data}), self.after.signature(
            theirs
        )

    @property
    def key(self) -> object:
        """Regions with one key pass or fail the same probes."""
        if self.before.fixed or self.after.fixed:
            return self
        large = [id(w) for side in (self.before, self.after) for w in side.weights if w.nbytes > SMALL_BYTES]
        return self.signatures, *large

    @cached_property
    def computes_alike(self) -> bool:
        """Given that the fixed inputs are equal."""
        pairs = zip(self.before.weights, self.after.weights, strict=False)
        return self.signatures[0] == self.signatures[1] and all(
            old is new or np.array_equal(old.numpy(), new.numpy()) for old, new in pairs
        )


class Regions:
    """Of one check."""

    def __init__(self, step: Check, inputs: Iterable[str]) -> None:
        """`inputs` are those of the side before that hold data."""
        self._before, self._after = step.commit.before, step.commit.after
        self._partners, self._aliases = step.equal.partners, step.aliases
        self._shared = set(self._partners.values())
        self.data_before = data_tensors(self._before, inputs)
        sized = set(map(name, self._before.inputs)) - self.data_before
        theirs = [key for key in map(name, self._after.inputs) if self._partners.get(key) not in sized]
        self._data_after = data_tensors(self._after, theirs)
        self._sizes = _size_tensors(self._before, self.data_before)
        # A Loop's output counts as data, but is a size if the other side works it out from shapes alone.
        loops = {
            name(v) for model in (self._before, self._after) for n in model.nodes("Loop") for v in n.outputs
        }
        sizes_after = _size_tensors(self._after, self._data_after) if loops else set()
        for new, old in self._partners.items() if loops else ():
            if (new in sizes_after or old in self._sizes) and not loops.isdisjoint([old, new]):
                self._sizes.add(old)
                self.data_before.discard(old)
                self._data_after.discard(new)
        self._places = self._before.positions | self._after.positions

    def depends_on_sizes(self, region: Region) -> bool:
        """Whether it could be right at the sample's sizes and wrong at others."""
        if not self._sizes.isdisjoint([region.promise.before, *region.before.fixed]):
            return True
        return self.holds_data(region.promise) and not is_size_free(region.nodes)

    def varies_with_sizes(self, region: Region) -> bool:
        """False for a constant, and for a function of each single value: there sizes play no part at all."""
        sides = region.before, region.after
        if is_elementwise(region.nodes) and all(
            len(side.data) == 1 and not side.fixed and all(w.size == 1 for w in side.weights)
            for side in sides
        ):
            return False
        return (
            self.holds_data(region.promise)
            or region.promise.before in self._sizes
            or bool(region.after.fixed)
        )

    def holds_data(self, promise: Promise) -> bool:
        return promise.before in self.data_before or promise.after in self._data_after

    def find(self, promise: Promise, wide: bool = False) -> Region:
        """A `wide` region also computes the sizes that it reads, and those of its inputs that depend on each other."""
        partners, own = self._partners, promise.after
        is_computed = partners.get(own) == promise.before and self._after.value(own).producer() is not None
        after = self._side(
            self._after, [own], partners, self._data_after, {own} if is_computed else set(), wide
        )
        sources = {key: partners.get(key) for key in after.data}
        outputs = list(dict.fromkeys([promise.before, *filter(None, sources.values())]))
        computed = {promise.before} - set(sources.values())
        before = self._side(self._before, outputs, self._shared, self.data_before, computed, wide)
        is_lopsided = set(before.data) != set(sources.values())
        for _ in range(_NEAR if wide or is_lopsided else 0):
            if (dependent := self._dependent(before.data)) is None:
                break
            computed.add(dependent)
            before = self._side(self._before, outputs, self._shared, self.data_before, computed, wide)
        kept = [outputs[0], *(key for key in outputs[1:] if key not in before.data)]
        tied = {key: other for key in before.data if (other := self._aliases.get(key, "")) in before.data}
        return Region(promise, replace(before, outputs=kept, tied=tied), after, sources)

    def _side(
        self,
        model: Snapshot,
        outputs: list[str],
        shared: Iterable[str],
        data: set[str],
        computed: set[str],
        wide: bool,
    ) -> Side:
        def is_input(value: ir.Value) -> bool:
            if value.producer() is None or model.tensor(value) is not None:
                return True
            return value.name not in computed and (value.name in shared if value.name in data else not wide)

        ends = [model.value(key) for key in outputs]
        members = upstream([value for value in ends if not is_input(value)], is_input)
        nodes = sorted(members, key=self._places.__getitem__)
        read = [
            value
            for value in (*(v for node in nodes for v in reads(node)), *ends)
            if value.producer() not in members
        ]
        weights = [tensor for value in read if (tensor := model.tensor(value)) is not None]
        inputs = [name(value) for value in dict.fromkeys(read) if model.tensor(value) is None]
        return Side(
            model,
            nodes,
            outputs,
            [k for k in inputs if k in data],
            [k for k in inputs if k not in data],
            weights,
        )

    def _dependent(self, inputs: list[str]) -> str | None:
        """The last of these tensors that comes from a source near by which another also comes from, or is."""
        cones = {key: self._cone(key) for key in inputs} if len(inputs) > 1 else {}
        counts = Counter(tensor for cone in cones.values() for tensor in cone)
        found = [key for key, cone in cones.items() if any(counts[tensor] > 1 for tensor in cone[1:])]
        return max(found, key=lambda key: self._places[self._before.value(key).producer()], default=None)  # type: ignore[index]

    def _cone(self, tensor: str) -> list[str]:
        found = [tensor]
        for key in found:
            maker = self._before.value(key).producer()
            if maker is not None and len(found) < _NEAR and not named_bodies(self._before, maker):
                found += [
                    k
                    for k in dict.fromkeys(map(name, reads(maker)))
                    if k in self.data_before and k not in found
                ]
        return found


def _size_tensors(model: Snapshot, data: set[str]) -> set[str]:
    return set(downstream(model.graph, map(name, model.inputs))) - data
