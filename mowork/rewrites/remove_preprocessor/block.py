"""Where a preprocessor begins and ends, by structure alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from mowork.graph import Snapshot, is_op, reachable, reads, upstream
from mowork.rewrites.arithmetic import Arithmetic
from mowork.rewrites.reasons import Refused, title
from mowork.rewrites.remove_preprocessor.stages import RESIZE, PixelFlow, Route, arithmetic, depends_on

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

    @property
    def arithmetic(self) -> tuple[Arithmetic, ...]:
        return arithmetic(self.route)


def find_resize_or_loop(model: Snapshot, picture: ir.Value) -> ir.Node | None:
    """The first Loop or resize that the picture meets before any layer."""

    def contains(node: ir.Node, *op_types: str) -> bool:
        return any(is_op(member, *op_types) for member in model.nested(node))

    def readers(*values: ir.Value) -> list[ir.Node]:
        return [n for n in model.readers(*values) if not is_op(n, "Shape") and not contains(n, *_LAYERS)]

    for node in islice(reachable(readers(picture), lambda node: readers(*node.outputs)), _MOST_VISITED):
        if is_op(node, "Loop") or contains(node, "Resize", "Upsample"):
            return node
    return None


def find_blocks(model: Snapshot, picture: ir.Value, resize_node: ir.Node, channels: int) -> list[Block]:
    """Each way to end a block that holds `resize_node`, the shortest first."""
    flow = PixelFlow(model, picture, channels)
    before = upstream(resize_node.outputs)
    for node, reason in flow.stops.items():
        if node in before:
            raise Refused(reason)
    blocks, reason = [], f"the picture does not come out of the {title(resize_node)}"
    for end in _pixels_after(model, resize_node, flow):
        block = Block(picture, end, upstream([end]), flow.routes)
        if leak := _leak(model, block, flow):
            reason = leak
        else:
            blocks.append(block)
        if len(blocks) == _MOST_ENDS:
            break
    if not blocks:
        raise Refused(reason)
    for node in blocks[0].nodes:
        for value in reads(node):
            if value.is_graph_input() and value is not picture and model.tensor(value) is None:
                raise Refused(depends_on(model, value))
    return blocks


def _pixels_after(model: Snapshot, resize_node: ir.Node, flow: PixelFlow) -> Iterator[ir.Value]:
    reached = {resize_node}
    for node in model.graph:
        for value in node.outputs if node in reached else ():
            if value in flow.routes:
                reached.update(model.readers(value))
                yield value


def _leak(model: Snapshot, block: Block, flow: PixelFlow) -> str | None:
    """How pixels get out of the block other than by its end, if they do."""
    for value, route in flow.routes.items():
        if value is block.end or not (value is block.picture or value.producer() in block.nodes):
            continue
        when = "midway through the preprocessor" if RESIZE in route else "before it is resized"
        if value.is_graph_output():
            return f"the output {value.name!r} is the picture {when}"
        for reader in model.readers(value):
            if reader not in block.nodes and not is_op(reader, "Shape"):
                return f"the {title(reader)} also reads the picture {when}"
    return None
