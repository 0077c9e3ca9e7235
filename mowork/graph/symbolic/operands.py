"""What is known of one node's inputs, as the rules for shapes and values read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.graph.symbolic.formula import Size

Sizes = tuple[Size, ...]


class Unknown(Exception):
    """A rule needs something that is not known."""


@dataclass
class Operands:
    node: ir.Node
    shapes: Sequence[Sizes | None]
    arrays: Sequence[np.ndarray | None]
    """Arrays of objects: a Size, or None for an element that is not known."""

    def has(self, slot: int) -> bool:
        return slot < len(self.node.inputs) and self.node.inputs[slot] is not None

    def shape(self, slot: int = 0) -> Sizes:
        if (shape := self.shapes[slot]) is None:
            raise Unknown
        return shape

    def array(self, slot: int = 0) -> np.ndarray:
        if (array := self.arrays[slot]) is None:
            raise Unknown
        return array

    def setting(self, key: str, default: Any = None) -> Any:
        attribute = self.node.attributes.data.get(key)
        return default if attribute is None else attribute.value

    def sizes(self, key: str, slot: int, default: Sequence[int] | None = None) -> list[Any]:
        """What is the attribute `key` in old opsets and the input `slot` in new ones."""
        if key in self.node.attributes or not self.has(slot):
            if (given := self.setting(key, default)) is None:
                raise Unknown
            return list(given)
        if (array := self.arrays[slot]) is not None:
            return list(array.flat)
        if len(shape := self.shape(slot)) != 1 or not isinstance(shape[0], int) or shape[0] > 64:
            raise Unknown
        return [None] * shape[0]

    def integers(self, key: str, slot: int, default: Sequence[int] | None = None) -> list[int]:
        sizes = self.sizes(key, slot, default)
        if not all(isinstance(size, int) for size in sizes):
            raise Unknown
        return sizes

    def slices(self) -> list[tuple[int, Any, Any, int]]:
        """A Slice's axes, each with its start, end and step."""
        starts, ends = self.sizes("starts", 1), self.sizes("ends", 2)
        axes, steps = (
            self.integers("axes", 3, range(len(starts))),
            self.integers("steps", 4, [1] * len(starts)),
        )
        return list(zip(axes, starts, ends, steps, strict=True))


def sliced_range(length: int, start: int, end: int, step: int) -> range:
    """Going backwards, ONNX clamps a start before the first element to it, where Python gives nothing."""
    if step < 0 and end in (2**31 - 1, 2**63 - 1):  # ONNX Runtime reads these as "to the very front".
        raise Unknown
    return range(length)[max(start, -length) : end : step]
