"""Carry scales, offsets and the channel order down a row of links, and into the Conv at its end."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression, Operation
from mowork.graph.snapshot import is_op
from mowork.graph.topology import name
from mowork.rewrites.fold_preprocessing.convolution import Convolution
from mowork.rewrites.fold_preprocessing.links import Link


class Folder:
    """Builds one edit for the Convs that share a source. A node that several need is made once."""

    def __init__(self) -> None:
        self.matched: dict[ir.Node, None] = {}
        self.replacements: dict[ir.Value, Expression] = {}
        self.notes: list[str] = []
        self._made: dict[object, Operation] = {}

    def fold(self, conv: Convolution, links: list[Link]) -> str:
        """Add `conv` to the edit, or say why it gains nothing."""
        carry = self._carry(conv, links)
        foldable = [link for link in links if link.can_fold]
        if carry.mean_stays and foldable[0].kind == "shift" and sum(k.kind != "scale" for k in foldable) == 1:
            # The mean that must stay comes first, so its node can stay just as it is.
            links = links[links.index(foldable[0]) + 1 :]
            stays, carry = carry.stays, self._carry(conv, links, foldable[0].output)
            carry.stays = stays
        if carry.emitted >= sum(link.can_fold for link in links):
            return "; ".join(carry.stays)
        folded = conv.absorbing(
            carry.x, carry.order, carry.per_channel(carry.scale), carry.per_channel(carry.offset)
        )
        if folded is None or not carry.is_finite:
            return f"the scaled weights or mean would be out of the range of {conv.dtype}"
        first = next(index for index, link in enumerate(links) if link.can_fold)
        self.matched |= dict.fromkeys([*(node for link in links[first:] for node in link.nodes), conv.node])
        self.replacements[conv.node.outputs[0]] = folded
        for link, stand_in in zip(links[first:], carry.stand_ins[first:], strict=True):
            for reader in link.output.consumers():
                if is_op(reader, "Shape", "Size"):
                    self.replacements[reader.outputs[0]] = self.again(reader, stand_in)
        self.notes += [f"Before {name(conv.node)!r}, {stays}." for stays in carry.stays]
        return ""

    def _carry(self, conv: Convolution, links: list[Link], source: ir.Value | None = None) -> "_Carry":
        ones = np.ones((1,) * conv.rank)
        x, axis = source or links[0].source, links[0].axis if links else 1
        carry = _Carry(self, conv, x, axis, np.arange(conv.channels), ones, ones - 1)
        for link in links:
            carry.cross(link)
            carry.stand_ins.append(carry.x)
        if carry.offset.any() and (reason := conv.why_mean_stays(carry.offset)):
            carry.subtract_mean(reason)
        return carry

    def again(self, node: ir.Node, x: Expression) -> Expression:
        """`node`, reading `x` in place of its first input."""
        if x is node.inputs[0]:
            return node.outputs[0]
        made = Operation(node.op_type, (x, *node.inputs[1:]), dict(node.attributes))
        return self._made.setdefault((node, id(x)), made)

    def new(self, op_type: str, x: Expression, constant: np.ndarray, **attributes: Any) -> Operation:
        key = (op_type, id(x), constant.shape, constant.tobytes())
        return self._made.setdefault(key, Operation(op_type, (x, constant), attributes))


@dataclass
class _Carry:
    """At each point of the row, the old tensor's channel c is scale[c] * x[order[c]] + offset[c]."""

    folder: Folder
    conv: Convolution
    x: Expression
    axis: int
    order: np.ndarray
    scale: np.ndarray
    offset: np.ndarray
    stand_ins: list[Expression] = field(default_factory=list)
    """For each link, a tensor with the shape of its output."""
    stays: list[str] = field(default_factory=list)
    emitted: int = 0
    mean_stays: bool = False
    is_finite: bool = True

    def cross(self, link: Link) -> None:
        if link.kind == "scale":
            self.scale, self.offset = self.scale * link.array, self.offset * link.array
        elif link.kind == "shift":
            self.offset = self.offset + link.array
        elif link.kind == "subtract from":
            self.scale, self.offset = -self.scale, link.array - self.offset
        elif link.kind == "reorder":
            self._reorder(link.array)
        else:
            if link.kind == "transpose":
                self.scale, self.offset = self.scale.transpose(link.array), self.offset.transpose(link.array)
                self.axis = list(link.array).index(self.axis)
            elif link.kind == "zero pad" and self.offset.any():
                self.subtract_mean("a Pad adds zeros, so after it the mean would change the border")
            elif is_op(link.nodes[0], "Pad") and self.offset.size != self.offset.shape[self.axis]:
                self.subtract_mean("a mean image fits only the picture without its padding")
            self.x = self.folder.again(link.nodes[0], self.x)

    def _reorder(self, order: np.ndarray) -> None:
        self.scale, self.offset = self._taken(self.scale, order), self._taken(self.offset, order)
        self.order = self.order[order]
        if not self.conv.can_reorder(self.order):
            self.x = self.folder.new("Gather", self.x, self.order.astype(np.int64), axis=self.axis)
            self.order = np.arange(len(order))
            self.emitted += 1
            self.stays.append(
                "the channel reversal must stay: the Conv is grouped, and channels cannot change group"
            )

    def subtract_mean(self, reason: str) -> None:
        """Take the offset out of what is carried, as a Sub on `x` in the units and channel order of `x`."""
        with np.errstate(over="ignore"):
            mean = self._taken(-self.offset / self.scale, np.argsort(self.order)).astype(self.conv.dtype)
        self.x = self.folder.new("Sub", self.x, mean)
        self.offset = np.zeros((1,) * self.conv.rank)
        self.emitted += 1
        self.mean_stays = True
        self.is_finite &= bool(np.isfinite(mean).all())
        self.stays.append(f"the mean must stay: {reason}")

    def _taken(self, array: np.ndarray, order: np.ndarray) -> np.ndarray:
        return array if array.shape[self.axis] == 1 else array.take(order, self.axis)

    def per_channel(self, array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array.ravel(), self.order.shape)
