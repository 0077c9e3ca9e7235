"""Blocks that follow one another and are alike, which a picture shows once."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import onnx_ir as ir

from mowork.draw.cards import WEIGHTED, with_bodies
from mowork.draw.pages import Page, PageTree
from mowork.draw.palette import family
from mowork.graph import Snapshot

MOST_VALUES = 16
"""A larger constant is a weight, in whose values copies may differ."""


def find_repeats(tree: PageTree, page: Page) -> list[list[Page]]:
    """Runs of two or more groups, of which each reads the one before. Inputs and outputs may lie between."""
    parts = [part for part in page.parts if isinstance(part, Page) or part.kind == "node"]
    runs: list[list[Page]] = []
    described = lru_cache(maxsize=2)(lambda block: list(_description(tree, block)))
    for earlier, later in pairwise(parts):
        if not (isinstance(earlier, Page) and isinstance(later, Page)):
            continue
        if _may_repeat(earlier, later) and described(earlier) == described(later):
            if not runs or runs[-1][-1] is not earlier:
                runs.append([earlier])
            runs[-1].append(later)
    return runs


def _may_repeat(earlier: Page, later: Page) -> bool:
    if len(earlier.items) != len(later.items) or not (earlier.is_block and later.is_block):
        return False
    before = set(earlier.items)
    return any(edge.source in before for item in later.items for edge in item.incoming)


def _description(tree: PageTree, block: Page) -> Iterator[object]:
    """All that copies must share: wiring, operators, attributes, constants, weights' shapes and changes."""
    items = list(with_bodies(block.items))
    position = {item: index for index, item in enumerate(items)}
    for item in items:
        yield item.kind, item.mark, tuple(item.sides)
        for edge in item.incoming:  # What lies outside is numbered as it is met.
            yield position.setdefault(edge.source, len(position)), tuple(edge.sides)
        if item.kind == "node":
            yield [change.subject for change in tree.ids.changes.get(item.id, ())]
            yield [_node_description(tree.ids.models[side], node) for side, node in item.sides.items()]


def _node_description(model: Snapshot, node: ir.Node) -> object:
    most_values = 0 if family(node.op_type) in WEIGHTED else MOST_VALUES
    inputs: list[object] = []
    for value in node.inputs:
        if value is None:
            inputs.append(None)
        elif (weight := model.weight(value)) is not None:
            inputs.append(_tensor_description(weight, most_values))
        else:
            inputs.append(value.index() or 0)
    attributes = {key: _attribute_description(attribute) for key, attribute in node.attributes.items()}
    return node.op_identifier(), attributes, inputs


def _attribute_description(attribute: ir.Attr) -> object:
    if attribute.is_ref():
        return attribute.ref_attr_name
    if attribute.type is ir.AttributeType.TENSOR:
        return _tensor_description(attribute.value, MOST_VALUES)
    # Bodies are described by their items.
    return None if attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS) else attribute.value


def _tensor_description(tensor: ir.TensorProtocol, most_values: int) -> object:
    return tensor.dtype, tensor.shape.dims, tensor.numpy().tobytes() if tensor.size <= most_values else None
