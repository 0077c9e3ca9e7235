"""Follow freed sizes through the graph, and mend each node that still holds the old number."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NoReturn

import numpy as np
import onnx_ir as ir

from mowork.engine import Edit, Expression, Refusal, op
from mowork.graph import Snapshot, is_op
from mowork.graph.requirements import equal_sizes
from mowork.graph.symbolic.formula import Size, exact_quotient
from mowork.graph.symbolic.inference import SymbolicShapes
from mowork.graph.symbolic.operands import Operands, Sizes
from mowork.graph.symbolic.shape_rules import BROADCASTING, SHAPE_RULES
from mowork.graph.symbolic.value_rules import objects
from mowork.rewrites.reasons import title
from mowork.rewrites.sizes.reshapes import freed_result, outermost_axis
from mowork.shapes import Shape

_STATES = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}


class Mender(SymbolicShapes):
    """Infers the freed model's shapes beside the fixed one's. Each mend gives the same result at the old sizes."""

    def __init__(self, model: Snapshot, fixed: Mapping[str, Shape], freed: Mapping[str, Shape]) -> None:
        super().__init__(model, freed)
        self._snapshot, self._old = model, SymbolicShapes(model, fixed).visit(model.graph)
        self.edits: list[Edit] = []
        self.refusal: Refusal | None = None
        self.visit(model.graph)

    def infer(self, x: Operands) -> None:
        if self.refusal is None and any(map(self._freed_axes, x.node.inputs)):
            try:
                x = self._mended(x)
                self._check(x)
            except _Holds as reason:
                self.refusal = Refusal(x.node, f"{title(x.node)} {reason}")
        super().infer(x)

    def _freed_axes(self, value: ir.Value | None) -> list[int]:
        old, new = self._old.shape(value), self.shape(value)
        if old is None or new is None or len(old) != len(new):
            return []
        return [axis for axis, size in enumerate(new) if size != old[axis]]

    def _mended(self, x: Operands) -> Operands:
        if x.node.op_type in ("Concat", *BROADCASTING, *_STATES):
            return self._operands(x)
        mends = {"Reshape": self._reshape, "Expand": self._expand, "Resize": self._resize}
        mend = mends.get(x.node.op_type) if self._freed_axes(x.node.inputs[0]) else None
        return mend(x) if mend else self._squeeze(x) if is_op(x.node, "Squeeze") else x

    def _check(self, x: Operands) -> None:
        node = x.node
        shapes: list[Any] = [shape or () for shape in x.shapes]
        known = {self._new(v)[i] for v in node.inputs for i in self._freed_axes(v)}
        pairs: list[Any] = [] if is_op(node, "Reshape") else list(equal_sizes(self._snapshot, node, shapes))
        if is_op(node, "Split") and (x.has(1) or x.setting("split")):
            pairs.append((x.shape()[x.setting("axis", 0)], sum(x.sizes("split", 1))))
        if is_op(node, "Squeeze"):
            pairs += [(x.shape()[axis], 1) for axis in x.integers("axes", 1, ())]
        for pair in pairs:
            for freed, number in (pair, pair[::-1]):
                if freed in known and isinstance(number, int):
                    _needs(freed, number)

    def _reshape(self, x: Operands) -> Operands:
        source, result = x.node.inputs[0], self._old.shape(x.node.outputs[0])
        target, current = x.sizes("shape", 1), list(SHAPE_RULES["Reshape"](x))
        follows = target != self._old.operands(x.node).sizes("shape", 1)
        if result is None or None in target or (follows and -1 in target):
            return x
        if follows and None not in current and prod(current) == prod(x.shape()):  # type: ignore[arg-type]
            return x
        if (wanted := freed_result(self._was(source), x.shape(), result)) is None:
            axes = {outermost_axis(self._was(source), axis, result) for axis in self._freed_axes(source)}
            if follows or (-1 in target and axes == {target.index(-1)}):
                return x
            raise _Holds(f"splits a freed size: it makes {list(result)} of {list(self._was(source))}")
        if wanted == current:
            return x
        free = [axis for axis, size in enumerate(wanted) if not isinstance(size, int)]
        own = [axis for axis in free if x.shape()[axis : axis + 1] != (wanted[axis],)]
        rest = (
            [axis for axis in own if wanted[axis] not in x.shape()] or own[:1] or free[:1] * (len(free) == 1)
        )
        if len(rest) > 1:
            raise _Holds(f"would have to work out several sizes of {wanted} from {list(x.shape())}")
        stated = [-1 if j in rest else 0 if j in free and j not in own else n for j, n in enumerate(wanted)]
        self._replace(x.node, {1: self._sizes(stated, source)}, without="allowzero")
        return _with_array(x, 1, wanted)

    def _expand(self, x: Operands) -> Operands:
        source, target = x.node.inputs[0], x.sizes("shape", 1)
        ends = [axis - len(x.shape()) for axis in self._freed_axes(source)]
        held = [end for end in ends if -end <= len(target) and target[end] == self._was(source)[end] != 1]
        if not held or not all(isinstance(size, int) for size in target):
            return x
        wanted = [1 if axis - len(target) in held else size for axis, size in enumerate(target)]
        self._replace(x.node, {1: self._sizes(wanted, source)})
        return _with_array(x, 1, wanted)

    def _resize(self, x: Operands) -> Operands:
        """A freed size is enlarged by the same whole factor as before. Other targets stay as they are."""
        source, target = x.node.inputs[0], x.sizes("sizes", 3, ())
        if not target or None in target:
            return x
        axes = [axis % len(x.shape()) for axis in x.setting("axes", range(len(target)))]
        factors = {
            j: factor
            for j, axis in enumerate(axes)
            if axis in self._freed_axes(source) and isinstance(target[j], int)
            if isinstance(factor := exact_quotient(target[j], self._was(source)[axis]), int)
        }
        if not factors:
            return x
        lengths = [x.shape()[axes[j]] if j in factors else size for j, size in enumerate(target)]
        if not all(isinstance(size, int) or size in x.shape() for size in lengths):
            raise _Holds("holds a freed size among sizes that are computed")
        times, sizes = [factors.get(j, 1) for j in range(len(target))], self._sizes(lengths, source)
        self._replace(x.node, {3: op("Mul", sizes, np.int64(times)) if max(times) > 1 else sizes})  # type: ignore[arg-type]
        return _with_array(x, 3, [size * factor for size, factor in zip(lengths, times, strict=True)])

    def _squeeze(self, x: Operands) -> Operands:
        """Without axes, it would drop a freed axis only when that is 1."""
        source = x.node.inputs[0]
        if not x.integers("axes", 1, ()):
            for axis in self._freed_axes(source):
                if self._was(source)[axis] == 1:
                    _needs(x.shape()[axis], 1)
            self.assume(x.node.outputs[0], [size for size in x.shape() if size != 1])
        return x

    def _operands(self, x: Operands) -> Operands:
        """An operand that is the same for every item, such as a class token, is repeated to the freed size."""
        node, shapes = x.node, list(x.shapes)
        changes: dict[int, Expression] = {}
        for slot, value in enumerate(node.inputs):
            if value is None or (shape := shapes[slot]) is None:
                continue
            stretches = node.op_type in BROADCASTING
            held = {
                axis: (peer, at)
                for axis, peer, at in self._peers(x, slot)
                if isinstance(shape[axis], int) and shape[axis] == self._was(peer)[at]
                if not (stretches and shape[axis] == 1)
            }
            if not held:
                continue
            single: Expression = value
            for axis, (peer, at) in held.items():
                if not self._is_uniform(value, axis):
                    _needs(self._new(peer)[at], shape[axis])
                single = (
                    single if shape[axis] == 1 else op("Gather", single, np.array([0], np.int64), axis=axis)
                )
            lengths = {axis: 1 if stretches else self._new(peer)[at] for axis, (peer, at) in held.items()}
            target = self._sizes(
                [lengths.get(axis, 1) for axis in range(len(shape))], *(p for p, _ in held.values())
            )
            changes[slot] = single if stretches else op("Expand", single, target)
            shapes[slot] = tuple(lengths.get(axis, size) for axis, size in enumerate(shape))
        if changes:
            self._replace(node, changes)
        return replace(x, shapes=shapes)

    def _peers(self, x: Operands, slot: int) -> list[tuple[int, ir.Value, int]]:
        """Each axis of that operand, with another operand and its freed axis that must be as long."""
        node, rank = x.node, len(x.shape(slot))
        freed = [(peer, axis) for peer in node.inputs if peer for axis in self._freed_axes(peer)]
        if node.op_type in _STATES:
            batch = 1 - x.setting("layout", 0)
            is_state = slot in _STATES[node.op_type]
            return [
                (batch, peer, at) for peer, at in freed if is_state and peer is node.inputs[0] and at == batch
            ]
        joined = x.setting("axis") % rank if node.op_type == "Concat" else None
        aligned = [(at + rank - len(self._new(peer)), peer, at) for peer, at in freed]
        return [(axis, peer, at) for axis, peer, at in aligned if 0 <= axis != joined]

    def _is_uniform(self, value: ir.Value, axis: int) -> bool:
        node, shape = value.producer(), self._new(value)
        if shape[axis] == 1 or is_op(node, "ConstantOfShape"):
            return True
        if node and is_op(node, "Expand") and (source := self.shape(node.inputs[0])) is not None:
            return ((1,) * len(shape) + source)[axis - len(shape)] == 1
        array = self._snapshot.constant(value)
        return array is not None and bool((array == array.take([0], axis)).all())

    def _sizes(self, sizes: Sequence[Size], *sources: ir.Value | None) -> Expression:
        """A tensor of these sizes, the free ones read from the sources' shapes."""
        if all(isinstance(size, int) for size in sizes):
            return np.array(sizes, np.int64)
        shapes = {source: op("Shape", source) for source in sources}
        places = {size: (source, axis) for source in sources for axis, size in enumerate(self._new(source))}

        def piece(size: Size) -> Expression:
            if isinstance(size, int):
                return np.array([size], np.int64)
            return op("Gather", shapes[places[size][0]], np.array([places[size][1]], np.int64))

        return op("Concat", *map(piece, sizes), axis=0)

    def _replace(self, node: ir.Node, changes: Mapping[int, Expression], without: str = "") -> None:
        if self._snapshot.opset(node) < 8:
            raise _Holds("holds the old size, and cannot be mended before opset 8. Switch on opset")
        inputs = [changes.get(slot, value) for slot, value in enumerate(node.inputs)]
        settings: dict[str, Any] = {key: a for key, a in node.attributes.items() if key != without}
        new = op(node.op_type, *inputs, outputs=len(node.outputs), **settings)
        self.edits.append(Edit(node, {value: new[i] for i, value in enumerate(node.outputs) if value.name}))

    def _new(self, value: ir.Value | None) -> Sizes:
        return self.shape(value) or ()

    def _was(self, value: ir.Value | None) -> Sizes:
        return self._old.shape(value) or ()


class _Holds(Exception):
    """Why a node cannot take the freed size, to follow its name."""


def _needs(freed: Size, number: Size) -> NoReturn:
    size = freed if isinstance(freed, int) or freed.is_named else "a size that follows from the freed ones"
    raise _Holds(f"needs {size} to be {number}")


def _with_array(x: Operands, slot: int, sizes: Sequence[Size]) -> Operands:
    return replace(x, arrays=[objects(sizes) if i == slot else array for i, array in enumerate(x.arrays)])
