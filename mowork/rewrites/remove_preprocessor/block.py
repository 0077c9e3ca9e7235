"""Where a preprocessor begins and ends, by structure alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.snapshot import is_op
from mowork.graph.topology import reads, upstream
from mowork.rewrites.remove_preprocessor.stages import (
    RESIZE,
    Route,
    Trace,
    Unclear,
    depends_on,
    describe,
    readers,
)

_LAYERS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "Gemm", "MatMul", "MaxPool", "AveragePool")
_MOST_VISITED, _MOST_ENDS = 2000, 24


@dataclass(frozen=True, eq=False)
class Block:
    """The nodes from `picture` to `end`. No pixel leaves them except through `end`."""

    picture: ir.Value
    end: ir.Value
    nodes: set[ir.Node]
    routes: dict[ir.Value, Route]

    @property
    def route(self) -> Route:
        return self.routes[self.end]


def find_anchor(model: Snapshot, picture: ir.Value) -> ir.Node | None:
    """The first Loop or resize that the picture meets before any layer. It looks at no other node."""
    waiting, seen = readers(model, picture), set()
    for node in islice(waiting, _MOST_VISITED):
        if node in seen or is_op(node, "Shape"):
            continue
        seen.add(node)
        inside = model.nested(node)
        if any(is_op(member, *_LAYERS) for member in inside):
            continue
        if is_op(node, "Loop") or any(is_op(member, "Resize", "Upsample") for member in inside):
            return node
        waiting += [reader for value in node.outputs for reader in readers(model, value)]
    return None


def find_blocks(model: Snapshot, picture: ir.Value, anchor: ir.Node, channels: int) -> list[Block]:
    """Each way to end a block that holds `anchor`, the shortest first."""
    trace = Trace(model, picture, channels)
    before = upstream(anchor.outputs)
    for node, reason in trace.stops.items():
        if node in before:
            raise Unclear(reason)
    blocks, reason = [], f"the picture does not come out of {describe(anchor)}"
    for end in _pixels_after(model, anchor, trace):
        block = Block(picture, end, upstream([end]), trace.routes)
        if leak := _leak(model, block, trace):
            reason = leak
        else:
            blocks.append(block)
        if len(blocks) == _MOST_ENDS:
            break
    if not blocks:
        raise Unclear(reason)
    for node in blocks[0].nodes:
        for value in reads(node):
            if value.is_graph_input() and value is not picture and model.tensor(value) is None:
                raise Unclear(depends_on(model, value))
    return blocks


def _pixels_after(model: Snapshot, anchor: ir.Node, trace: Trace) -> Iterator[ir.Value]:
    reached = {anchor}
    for node in model.graph:
        for value in node.outputs if node in reached else ():
            if value in trace.routes:
                reached.update(readers(model, value))
                yield value


def _leak(model: Snapshot, block: Block, trace: Trace) -> str | None:
    """How pixels get out of the block other than by its end, if they do."""
    for value, route in trace.routes.items():
        if value is block.end or not (value is block.picture or value.producer() in block.nodes):
            continue
        when = "midway through the preprocessor" if RESIZE in route else "before it is resized"
        if value.is_graph_output():
            return f"the output {value.name!r} is the picture {when}"
        for reader in readers(model, value):
            if reader not in block.nodes and not is_op(reader, "Shape"):
                return f"{describe(reader)} also reads the picture {when}"
    return None
