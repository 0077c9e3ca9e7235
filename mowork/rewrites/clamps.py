"""Min and Max pairs with constant bounds: the matcher that `relu1` and `clip` share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.engine import Operation, Refusal, op
from mowork.graph import Snapshot
from mowork.graph.snapshot import is_op


@dataclass(frozen=True)
class Clamp:
    nodes: list[ir.Node]
    x: ir.Value
    lower: np.generic
    upper: np.generic

    def clip(self) -> Operation:
        return op("Clip", self.x, self.lower, self.upper)


def find_clamps(model: Snapshot) -> Iterator[Clamp | Refusal]:
    for second in model.nodes("Min", "Max"):
        for inner in second.inputs:
            first = inner and inner.producer()
            if not is_op(first, {"Min": "Max", "Max": "Min"}[second.op_type]):
                continue
            bounds = {
                n.op_type: [c for v in n.inputs if (c := model.constant(v)) is not None]
                for n in (first, second)
            }
            free = [v for v in first.inputs if model.constant(v) is None]
            if any(
                len(n.inputs) != 2 or len(bounds[n.op_type]) != 1 or bounds[n.op_type][0].ndim
                for n in (first, second)
            ):
                yield Refusal([first, second], "a bound is not a constant number")
            else:
                yield Clamp([first, second], free[0], bounds["Max"][0][()], bounds["Min"][0][()])
