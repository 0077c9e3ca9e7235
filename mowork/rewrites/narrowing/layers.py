"""A layer is the nodes that one checkbox narrows, and a scheme says how."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import onnx_ir as ir

from mowork.engine import Edit, Expression, Operation, Refusal
from mowork.graph import Snapshot, is_op, name, upstream
from mowork.graph.traits import data_tensors
from mowork.rewrites.reasons import condensed


@dataclass(frozen=True, eq=False)
class Layer:
    nodes: Sequence[ir.Node]
    """The one that names it, then those that follow from it."""

    @property
    def head(self) -> ir.Node:
        return self.nodes[0]

    @property
    def site(self) -> str:
        return name(self.head)

    @cached_property
    def results(self) -> list[ir.Value]:
        """Its tensors that are needed outside it."""
        inside = set(self.nodes)
        made = (value for node in self.nodes for value in node.outputs)
        return [v for v in made if v.is_graph_output() or not inside.issuperset(v.consumers())]


class Scheme(Protocol):
    """One way to narrow, calibrated. It is kept, so that ticking a layer converts no weight again."""

    risks: dict[str, str]
    """For each site that is unsafe whatever its effect on these samples, why."""

    def edits(self, layers: Sequence[Layer]) -> dict[str, Edit]:
        """By site, for these layers in the graph's order, while all others stay in float."""


def edit_of(layer: Layer, replacements: Mapping[ir.Value, Expression], note: str = "") -> Edit:
    return Edit(layer.nodes, replacements, site=layer.site, note=note)


def same_node(node: ir.Node, inputs: Iterable[Expression | None]) -> Operation:
    """`node` again, on other inputs."""
    attributes, outputs = dict(node.attributes), len(node.outputs)
    return Operation(node.op_type, tuple(inputs), attributes, outputs=outputs, succeeds=name(node))


def stored(model: Snapshot, value: ir.Value | None) -> ir.Value | None:
    """The constant that `value` is, or None. PyTorch passes equal weights through an Identity."""
    while value is not None and (node := value.producer()) and is_op(node, "Identity"):
        value = node.inputs[0]
    return value if model.tensor(value) is not None else None


def working_nodes(model: Snapshot) -> list[ir.Node]:
    """The main graph's nodes between the inputs' values and the outputs. The rest work on constants or sizes."""
    data, needed = data_tensors(model), upstream(model.graph.outputs)
    return [node for node in model.graph if node in needed and any(v.name in data for v in node.outputs)]


def refuse_nested(model: Snapshot, kinds: Callable[[ir.Node], bool]) -> Iterator[Refusal]:
    reason = "it lies in a Loop, an If or a function, where its range on the samples is not measured"
    nested = (node for node in model.nodes() if node.graph is not model.graph and kinds(node))
    return condensed(Refusal(node, reason) for node in nested)
