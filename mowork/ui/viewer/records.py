"""What the inspector and the search know, by id.

Beside the ids of nodes and tensors there are `input:NAME`, `output:NAME`, `values:TENSOR_ID` for a
weight's statistics, and `manual:DOMAIN:OPERATOR:VERSION`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from inspect import cleandoc
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from mowork.draw import operators
from mowork.draw.cards import within
from mowork.draw.flow import Item
from mowork.draw.pages import page_tree
from mowork.draw.paint import Errors
from mowork.draw.pairing import SIDES
from mowork.draw.wording import rounded
from mowork.graph.provenance import origin
from mowork.graph.schemas import find_schema
from mowork.graph.topology import name, reads
from mowork.ui.viewer.weights import statistics

if TYPE_CHECKING:
    from mowork.analysis.diff.diff import Diff

Record = dict[str, Any]
MOST_READERS = 40
FEW_VALUES = 12


class Records:
    def __init__(self, diff: Diff, errors: Errors | None, most_values: int = 2**25) -> None:
        self.tree = page_tree(diff, "diff")
        self.pairing, self.models = self.tree.pairing, self.tree.pairing.models
        self.errors, self.most_values = errors or {}, most_values

    def get(self, key: str) -> Record | None:
        kind, _, rest = key.partition(":")
        found = None
        if kind == "manual":
            found = _manual(*rest.rsplit(":", 2))
        elif kind in ("node", "old-node"):
            side = "after" if kind == "node" else "before"
            node = self.models[side].by_name.get(rest)
            found = None if node is None else self._node(side, node)
        elif kind == "values":
            side, value = self.value(rest)
            if value is not None and (tensor := self.models[side].weight(value)) is not None:
                self.models[side].source.check_unchanged()
                found = statistics(tensor, self.most_values)
        else:
            side, value = self.value(key)
            found = None if value is None else self._tensor(side, value, kind)
        return None if found is None else {"id": key} | {field: v for field, v in found.items() if v}

    def index(self, items: Iterable[Item] | None = None) -> Iterator[list[str]]:
        """For each item (by default, all): its id, its title, its operator, and the other names that find it."""
        for item in items or within(self.tree.main.items):
            if item.kind != "node":
                yield [item.id, item.kind]
                continue
            node, model = item.latest, self.models["after" if "after" in item.sides else "before"]
            stored = [value for value in node.inputs if value is not None and model.weight(value) is not None]
            names = [node.op_type, *map(name, [*node.outputs, *stored])]
            names += [name(constant) for value in stored if (constant := value.producer()) is not None]
            yield [item.id, operators.label(node), *dict.fromkeys(filter(None, names))]

    def value(self, key: str) -> tuple[str, ir.Value | None]:
        kind, _, tensor = key.partition(":")
        side = "before" if kind == "old-tensor" or tensor not in self.models["after"].values else "after"
        return side, self.models[side].values.get(tensor)

    def _node(self, side: str, node: ir.Node) -> Record:
        model, mark = self.models[side], self.pairing.mark(side, node)
        was = self.pairing.partner(side, node) if side == "after" else None
        now = {key: operators.attribute_text(attribute) for key, attribute in node.attributes.items()}
        then = now
        if was is not None and mark == "changed":
            then = {key: operators.attribute_text(attribute) for key, attribute in was.attributes.items()}
        inputs = [
            [operators.slot(model, node, index), self.pairing.tensor_id(side, value)]
            for index, value in enumerate(node.inputs)
            if value is not None
        ]
        inputs += [["captured", self.pairing.tensor_id(side, value)] for value in reads(node)[len(inputs) :]]
        outputs = [(index, value) for index, value in enumerate(node.outputs) if value.name]
        schema = model.schema(node)
        return {
            "title": operators.label(node),
            "mark": mark,
            "facts": list(self._facts(side, node, was)),
            "details": self.pairing.details.get(name(node)) if mark == "changed" else None,
            "attributes": [
                [key, now.get(key, "not set"), *[then.get(key, "not set")] * (then.get(key) != now.get(key))]
                for key in now | then
            ],
            "inputs": inputs,
            "outputs": [
                [operators.slot(model, node, index, outputs=True), self.pairing.tensor_id(side, value)]
                for index, value in outputs
            ],
            "manual": schema and f"manual:{schema.domain}:{schema.name}:{schema.since_version}",
        }

    def _facts(self, side: str, node: ir.Node, was: ir.Node | None) -> Iterator[list[str]]:
        model, made = self.models[side], origin(node)
        if node.domain or operators.label(node) != node.op_type:
            yield ["Operator", f"{node.domain} {node.op_type}".strip()]
        yield ["Origin", f"made by {made.rewrite}" if made else model.source.title]
        if was is not None and was.name != node.name:
            yield ["Named before", name(was)]
        if side == "after" and node.name in self.pairing.unsure:
            yield ["Pairing", "a guess: other nodes fit as well"]
        if side == "after" and (error := self.errors.get(name(node))):
            yield ["Error made here", _times(error.introduced)]
            yield ["Error in output", _times(error.carried)]

    def _tensor(self, side: str, value: ir.Value, kind: str) -> Record:
        model, other = self.models[side], SIDES[side == "before"]
        twin, tensor, producer = self.pairing.twin(side, value), model.weight(value), value.producer()
        text = operators.type_text(model, value)
        was = operators.type_text(self.models[other], twin) if twin is not None and side == "after" else text
        source = None
        if tensor is None and producer is not None:
            source = [self.pairing.node_id(side, producer), operators.label(producer)]
        elif tensor is None and kind != "input":
            source = [f"input:{value.name}", "input"]
        nodes = list(dict.fromkeys(use.node for use in value.uses()))
        readers = [[self.pairing.node_id(side, node), operators.label(node)] for node in nodes[:MOST_READERS]]
        if value.is_graph_output() and kind != "output":
            readers.append([f"output:{value.name}", "output"])
        few = None if tensor is None else operators.few_values(tensor, FEW_VALUES, digits=7)
        role = "Tensor" if tensor is None else "Constant" if few else "Weight"
        return {
            "title": kind.capitalize() if kind in ("input", "output") else role,
            "type": text,
            "was": was != text and was,
            "few": few,
            "values": tensor is not None and not few and f"values:{self.pairing.tensor_id(side, value)}",
            "source": source,
            "readers": readers,
            "more": max(0, len(nodes) - MOST_READERS),
            "names": {side: value.name, other: None if twin is None else twin.name},
        }


def _times(multiple: float) -> str:
    return f"{rounded(multiple)}× the tolerance" if math.isfinite(multiple) else "beyond any tolerance"


def _manual(domain: str, op_type: str, version: str) -> Record:
    schema = find_schema(op_type, int(version), domain)
    assert schema is not None
    parts: list[Any] = [*schema.inputs, *schema.attributes.values(), *schema.outputs]
    return {
        "title": f"{op_type}, since opset {version}",
        "text": cleandoc(schema.doc or ""),
        "terms": [[part.name, part.description] for part in parts],
    }
