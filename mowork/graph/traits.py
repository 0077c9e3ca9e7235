"""Kinds of operators, and facts about a model that limit how its runs can be compared."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import onnx_ir as ir

from mowork.graph.snapshot import Snapshot, is_op
from mowork.graph.topology import name, producers, reachable, reads
from mowork.graph.weights import PLAIN_TYPES

Fact = TypeVar("Fact")

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
MEASURING = ("Shape", "Size")
"""They read their input's sizes, and none of its values."""
RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
"""They keep every value of their first input, in the same order."""
PERMUTING = (*RESHAPING, "Transpose")
"""They keep every value of their first input, in any order."""
COPYING = ("Identity", *PERMUTING, "Expand", "Tile", "Slice", "Split", "Gather")
"""Their every output value is a copy of one in their first input."""
REARRANGING = (*COPYING, "Cast", "Concat", "Pad")
"""They pass values on without computing new ones."""
PICKING = (*COPYING, "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "MaxPool", "GlobalMaxPool")
"""Like `COPYING`, with those that choose value by value."""
RANKING = ("TopK", "NonMaxSuppression", "NonZero", "Unique")
"""One near-tie that flips in these shifts all that follows in their output."""
RANDOM_OPS = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)


def cached_per_snapshot(function: Callable[[Snapshot], Fact]) -> Callable[[Snapshot], Fact]:
    """A snapshot never changes, so a fact about it is worked out once. The fact must not refer to the snapshot."""
    facts: WeakKeyDictionary[Snapshot, Fact] = WeakKeyDictionary()

    @wraps(function)
    def cached(model: Snapshot) -> Fact:
        if model not in facts:
            facts[model] = function(model)
        return facts[model]

    return cached


def draws_randomly(model: Snapshot, node: ir.Node) -> bool:
    """Whether the node itself, its bodies aside, gives other values on each run."""
    if is_op(node, "Dropout") and len(node.inputs) > 2 and node.inputs[2] is not None:
        training = model.constant(node.inputs[2])
        return training is None or bool(training.any())
    return is_op(node, *RANDOM_OPS)


def exact_attributes(node: ir.Node) -> dict[str, object]:
    """Equal for two nodes without bodies only if their attributes are, to the bit."""

    def content(attribute: ir.Attr) -> object:
        if attribute.type is ir.AttributeType.TENSOR:
            return attribute.value.dtype, attribute.value.shape.numpy(), attribute.value.tobytes()
        return repr(attribute.value)  # Which tells 0.0 from -0.0.

    return {key: content(attribute) for key, attribute in node.attributes.data.items()}


def data_tensors(model: Snapshot, inputs: Iterable[str] | None = None) -> set[str]:
    """The tensors that depend on the values of these inputs, or of any. The rest follow from constants and sizes."""
    found = set(map(name, model.inputs) if inputs is None else inputs)
    for node in model.graph:
        depends = not is_op(node, *MEASURING) and any(value.name in found for value in reads(node))
        if depends or draws_randomly(model, node):
            found.update(map(name, node.outputs))
    return found


@cached_per_snapshot
def random_nodes(model: Snapshot) -> list[str]:
    return [name(node) for node in model.nodes("Dropout", *RANDOM_OPS) if draws_randomly(model, node)]


def is_random(model: Snapshot) -> bool:
    return bool(random_nodes(model))


@cached_per_snapshot
def unusual_types(model: Snapshot) -> frozenset[ir.DataType]:
    """The model's float16 and narrower types, found without shape inference."""
    found = {value.dtype for graph in model.graphs for value in (*graph.inputs, *graph.initializers.values())}
    for node in model.by_name.values():
        for key, attribute in node.attributes.items():
            if key in _TYPE_ATTRIBUTES and isinstance(attribute.value, int) and node.domain == "":
                found.update(dtype for dtype in ir.DataType if dtype == attribute.value != 0)
            elif key == "value" and attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref():
                found.add(attribute.value.dtype)
    usual = PLAIN_TYPES - {ir.DataType.FLOAT16} | {ir.DataType.STRING}
    return frozenset(dtype for dtype in found if dtype is not None and dtype not in usual)


def makers(value: ir.Value, through: Sequence[str]) -> Iterator[ir.Node]:
    """The node that gives `value`, and those further back for as long as the operators are among `through`."""
    return reachable(producers([value]), lambda node: producers(node.inputs) if is_op(node, *through) else ())
