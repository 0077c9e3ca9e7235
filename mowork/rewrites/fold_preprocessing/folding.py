"""Move scales, offsets and the channel order down a chain of operations, and into the Conv at its end."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression, Operation
from mowork.graph import is_op, name
from mowork.graph.traits import MEASURING
from mowork.rewrites.fold_preprocessing.convolution import Convolution
from mowork.rewrites.fold_preprocessing.operations import ChainOp


class EditBuilder:
    """Builds one edit for the Convs that share a source. A node that several need is made once."""

    def __init__(self) -> None:
        self.matched: dict[ir.Node, None] = {}
        self.replacements: dict[ir.Value, Expression] = {}
        self.notes: list[str] = []
        self._made: dict[object, Operation] = {}

    def fold(self, conv: Convolution, chain: list[ChainOp]) -> str:
        """Add `conv` to the edit, or say why it gains nothing."""
        pending = self._propagate(conv, chain, chain[0].source)
        reasons = pending.stays
        foldable = [op for op in chain if op.can_fold]
        kinds = [op.kind for op in foldable]
        if pending.mean_stays and kinds[0] == "shift" and set(kinds[1:]) <= {"scale"}:
            # The mean that must stay comes first, so its node can stay just as it is.
            chain = chain[chain.index(foldable[0]) + 1 :]
            pending = self._propagate(conv, chain, foldable[0].output)
        if len(pending.stays) >= sum(op.can_fold for op in chain):
            return "; ".join(reasons)
        scale, offset = (np.broadcast_to(a.ravel(), conv.channels) for a in (pending.scale, pending.offset))
        folded = conv.folded(pending.x, pending.order, scale, offset)
        if folded is None or not pending.is_finite:
            return f"the scaled weights or mean would be out of the range of {conv.dtype}"
        first = next(index for index, op in enumerate(chain) if op.can_fold)
        self.matched |= dict.fromkeys([*(node for op in chain[first:] for node in op.nodes), conv.node])
        self.replacements[conv.node.outputs[0]] = folded
        for op, same_shape in zip(chain[first:], pending.same_shapes[first:], strict=True):
            for reader in op.output.consumers():
                if is_op(reader, *MEASURING):
                    self.replacements[reader.outputs[0]] = self.rewired(reader, same_shape)
        self.notes += [f"Before {name(conv.node)!r}, {reason}." for reason in reasons]
        return ""

    def _propagate(self, conv: Convolution, chain: list[ChainOp], source: ir.Value) -> "_Pending":
        ones = np.ones((1,) * conv.rank)
        axis = chain[0].axis if chain else 1
        pending = _Pending(self, conv, source, axis, np.arange(conv.channels), ones, ones - 1)
        for op in chain:
            pending.move_past(op)
            pending.same_shapes.append(pending.x)
        if pending.offset.any() and (reason := conv.why_mean_stays(pending.offset)):
            pending.subtract_mean(reason)
        return pending

    def rewired(self, node: ir.Node, x: Expression) -> Expression:
        """`node`, reading `x` in place of its first input."""
        if x is node.inputs[0]:
            return node.outputs[0]
        made = Operation(node.op_type, (x, *node.inputs[1:]), dict(node.attributes))
        return self._made.setdefault((node, id(x)), made)

    def new(self, op_type: str, x: Expression, constant: np.ndarray, **attributes: Any) -> Operation:
        key = (op_type, id(x), constant.shape, constant.tobytes())
        return self._made.setdefault(key, Operation(op_type, (x, constant), attributes))


@dataclass
class _Pending:
    """What is yet to be applied: the old tensor's channel c is scale[c] * x[order[c]] + offset[c]."""

    builder: EditBuilder
    conv: Convolution
    x: Expression
    axis: int
    order: np.ndarray
    scale: np.ndarray
    offset: np.ndarray
    same_shapes: list[Expression] = field(default_factory=list)
    """For each operation, a new tensor with the shape of its output."""
    stays: list[str] = field(default_factory=list)
    """For each node that had to be made again, why it could not be folded."""
    mean_stays: bool = False
    is_finite: bool = True

    def move_past(self, op: ChainOp) -> None:
        if op.kind == "scale":
            self.scale, self.offset = self.scale * op.array, self.offset * op.array
        elif op.kind == "shift":
            self.offset = self.offset + op.array
        elif op.kind == "subtract from":
            self.scale, self.offset = -self.scale, op.array - self.offset
        elif op.kind == "reorder":
            self._reorder(op.array)
        else:
            if op.kind == "transpose":
                self.scale, self.offset = self.scale.transpose(op.array), self.offset.transpose(op.array)
                self.axis = list(op.array).index(self.axis)
            elif op.kind == "zero pad" and self.offset.any():
                self.subtract_mean("a Pad adds zeros, so after it the mean would change the border")
            elif is_op(op.nodes[0], "Pad") and self.offset.size != self.offset.shape[self.axis]:
                self.subtract_mean("a mean image fits only the picture without its padding")
            self.x = self.builder.rewired(op.nodes[0], self.x)

    def _reorder(self, order: np.ndarray) -> None:
        self.scale, self.offset = self._taken(self.scale, order), self._taken(self.offset, order)
        self.order = self.order[order]
        if not self.conv.can_reorder(self.order):
            self.x = self.builder.new("Gather", self.x, self.order.astype(np.int64), axis=self.axis)
            self.order = np.arange(len(order))
            self.stays.append(
                "the channel reversal must stay: the Conv is grouped, and channels cannot change group"
            )

    def subtract_mean(self, reason: str) -> None:
        """Apply the offset now, as a Sub on `x` in the units and channel order of `x`."""
        with np.errstate(over="ignore"):
            mean = self._taken(-self.offset / self.scale, np.argsort(self.order)).astype(self.conv.dtype)
        self.x = self.builder.new("Sub", self.x, mean)
        self.offset = np.zeros((1,) * self.conv.rank)
        self.mean_stays = True
        self.is_finite &= bool(np.isfinite(mean).all())
        self.stays.append(f"the mean must stay: {reason}")

    def _taken(self, array: np.ndarray, order: np.ndarray) -> np.ndarray:
        return array if array.shape[self.axis] == 1 else array.take(order, self.axis)
