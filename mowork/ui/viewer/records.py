"""What the inspector and the search know of each side, by id (see draw/ids.py).

Beside those ids there are `values:TENSOR_ID` for a weight's statistics, and `manual:DOMAIN:OPERATOR:VERSION`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from inspect import cleandoc
from typing import Any, NamedTuple

import onnx_ir as ir

from mowork.analysis.diff.diff import Diff
from mowork.analysis.error import are_identical
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.analysis.outputs.statistics import MOST_VALUES, even_sample, statistics
from mowork.draw import operators
from mowork.draw.cards import with_bodies
from mowork.draw.ids import SIDES
from mowork.draw.looks import Colouring
from mowork.draw.measure import Measure
from mowork.draw.overlay import Item
from mowork.draw.pages import page_tree
from mowork.draw.wording import shape_text
from mowork.graph import Snapshot, name, reads
from mowork.graph.provenance import origin
from mowork.graph.schemas import find_schema
from mowork.graph.traits import cached_per_snapshot
from mowork.ui.markup import figure
from mowork.ui.viewer.copying import call_of
from mowork.units import rounded

Record = dict[str, Any]
MOST_READERS = 40
FEW_VALUES = 12


class Records:
    """Of one diff. They do not depend on its colouring, which only adds `colour_facts` to a node's."""

    def __init__(self, diff: Diff, sampled: SampleShapes | None = None) -> None:
        self.tree = page_tree(diff, "diff")
        self.ids, self.models = self.tree.ids, self.tree.ids.models
        self.sampled = sampled

    def get(self, key: str, side: str, colouring: Colouring | None = None) -> Record | None:
        """None if that side has no such part."""
        record = self.by_side(key, [side]).get(side)
        if record and _kind(key) == "node":
            record["facts"] += colour_facts(colouring, side, record["name"])
        return record

    def by_side(self, key: str, sides: Iterable[str]) -> dict[str, Record]:
        """For those of the sides that have such a part."""
        kind, subject = _kind(key), key.partition(":")[2]
        if kind == "manual":
            return dict.fromkeys(sides, _record(key, _manual(*subject.rsplit(":", 2))))
        if kind == "values":
            return dict.fromkeys(sides, {"id": key} | weight_statistics(self.weights(subject)))
        parts = self.ids.parts(key)
        sides = [side for side in sides if side in parts]
        if kind == "opset":
            facts = [[f"Version {side}", str(opset.version)] for side, opset in parts.items()]
            return dict.fromkeys(sides, _record(key, {"title": "Opset", "facts": facts}))
        details = list(map(str, self.ids.changes.get(key, ())))
        mark = kind != "tensor" and self.ids.mark(key)
        made = self._nodes(key, sides, parts) if kind == "node" else self._tensors(key, sides, parts)
        return {
            side: _record(key, {**fields, "name": parts[side].name, "details": details, "mark": mark})
            for side, fields in zip(sides, made, strict=True)
        }

    def index(self, side: str, items: Iterable[Item] | None = None) -> Iterator[list[str]]:
        """For each item (by default, all): its id, title, operator and name, and other names that find it."""
        model = self.models[side]
        for item in items or with_bodies(self.tree.main.items):
            part = self.ids.parts(item.id).get(side)
            if isinstance(part, ir.Node):
                stored = [v for v in part.inputs if v is not None and model.weight(v) is not None]
                constants = [name(node) for value in stored if (node := value.producer())]
                names = dict.fromkeys(filter(None, [*map(name, [*part.outputs, *stored]), *constants]))
                yield [item.id, operators.label(part), part.op_type, name(part), *names]
            elif part is not None:
                yield [item.id, item.kind, item.kind, name(part)]

    def weights(self, key: str) -> dict[str, ir.TensorProtocol]:
        """What a tensor holds, on each side where it is stored."""
        found = self._stored(self.ids.parts(key))
        for side in found:
            self.models[side].source.check_unchanged()
        return found

    def _stored(self, values: Mapping[str, ir.Value]) -> dict[str, ir.TensorProtocol]:
        found = {side: self.models[side].weight(value) for side, value in values.items()}
        return {side: tensor for side, tensor in found.items() if tensor is not None}

    def _nodes(self, key: str, sides: list[str], nodes: dict[str, ir.Node]) -> Iterator[Record]:
        for side in sides:
            node = _described(self.models[side], nodes[side])
            was = _described(self.models["before"], nodes["before"]) if key in self.ids.changes else node
            texts = [
                (each, node.attributes.get(each, "not set"), was.attributes.get(each, "not set"))
                for each in node.attributes | was.attributes
            ]
            yield {
                "title": node.title,
                "facts": node.facts + list(self._pairing_facts(side, nodes)),
                "attributes": [
                    [each, now] if now == then else [each, now, then] for each, now, then in texts
                ],
                "inputs": [[slot, self.ids.of("tensor", side, value)] for slot, value in node.inputs],
                "outputs": [[slot, self.ids.of("tensor", side, value)] for slot, value in node.outputs],
                "call": node.call,
                "manual": node.manual,
            }

    def _pairing_facts(self, side: str, nodes: dict[str, ir.Node]) -> Iterator[list[str]]:
        yield from ([f"Named {each}", name(n)] for each, n in nodes.items() if n.name != nodes[side].name)
        if "after" in nodes and nodes["after"].name in self.ids.pairs.unsure:
            yield ["Pairing", "a guess: other nodes fit as well"]

    def _tensors(self, key: str, sides: list[str], values: dict[str, ir.Value]) -> Iterator[Record]:
        kind = _kind(key)
        types = {side: operators.type_text(self.models[side], value) for side, value in values.items()}
        names = {side: values[side].name if side in values else None for side in SIDES}
        stored = self._stored(values)
        few = {side: operators.few_values(tensor, FEW_VALUES, digits=7) for side, tensor in stored.items()}
        for side in sides:
            model, value = self.models[side], values[side]
            nodes = list(dict.fromkeys(use.node for use in value.uses()))
            readers = [self._link("node", side, node) for node in nodes[:MOST_READERS]]
            if value.is_graph_output() and kind != "output":
                readers.append(self._link("output", side, value))
            seen = operators.sample_shape(model, value, self.sampled)
            record: Record = {
                "title": kind.capitalize(),
                "type": types[side],
                "was": types.get("before") != types[side] and types.get("before"),
                "on_sample": seen is not None and shape_text(seen),
                "readers": readers,
                "more": max(0, len(nodes) - MOST_READERS),
                "names": names,
            }
            if side not in stored:
                producer = value.producer()
                source = self._link("node", side, producer) if producer else self._link("input", side, value)
                record["source"] = kind != "input" and source
                record["can_cut"] = producer is not None and value.graph is model.graph
            elif all(few.values()):
                record["few"] = few if len(set(few.values())) > 1 else {"both": few[side]}
            else:
                record["values"] = f"values:{key}"
            if side in stored and kind == "tensor":
                record["title"] = "Constant" if few[side] else "Weight"
            yield record

    def _link(self, kind: str, side: str, part: Any) -> list[str]:
        return [self.ids.of(kind, side, part), operators.label(part) if kind == "node" else kind, name(part)]


def colour_facts(colouring: Colouring | None, side: str, node: str) -> list[list[str]]:
    """The numbers behind a node's colour."""
    if isinstance(colouring, Measure):
        if node not in colouring.values[side]:
            return []
        number = colouring.values[side][node]
        return [[colouring.title, "uncounted" if number is None else colouring.text(number)]]
    if colouring and side == "after" and (error := colouring.get(node)):
        return [["Error made here", _times(error.introduced)], ["Error in output", _times(error.carried)]]
    return []


def weight_statistics(weights: Mapping[str, ir.TensorProtocol], most_values: int = MOST_VALUES) -> Record:
    """Of both sides if the weight changed."""
    arrays = {side: tensor.numpy() for side, tensor in weights.items()}
    first, last = next(iter(arrays.values())), next(reversed(arrays.values()))
    if first is last or are_identical(even_sample(first, most_values), even_sample(last, most_values)):
        arrays = {"both": first}
    found = statistics(arrays, most_values)
    texts = {side: {k: figure(v) for k, v in figures.items()} for side, figures in found.figures.items()}
    return _without_empty({"figures": texts, "bars": found.bars, "sampled": found.sampled})


class _Description(NamedTuple):
    """What a node's record says in any diff. A report has the original's nodes in each of its diffs."""

    title: str
    facts: list[list[str]]
    attributes: dict[str, str]
    inputs: list[tuple[str, ir.Value]]
    outputs: list[tuple[str, ir.Value]]
    call: dict[str, Any] | None
    manual: str | None


@cached_per_snapshot
def _descriptions(_: Snapshot) -> dict[ir.Node, _Description]:
    return {}


def _described(model: Snapshot, node: ir.Node) -> _Description:
    if node not in (known := _descriptions(model)):
        title, made, schema = operators.label(node), origin(node), model.schema(node)
        facts = [["Origin", f"made by {made.rewrite}" if made else model.source.title]]
        if node.domain or title != node.op_type:
            facts.insert(0, ["Operator", f"{node.domain} {node.op_type}".strip()])
        inputs = [(operators.slot(model, node, i), v) for i, v in enumerate(node.inputs) if v is not None]
        known[node] = _Description(
            title,
            facts,
            {key: operators.attribute_text(attribute) for key, attribute in node.attributes.items()},
            inputs + [("captured", value) for value in reads(node)[len(inputs) :]],
            [(operators.slot(model, node, i, True), v) for i, v in enumerate(node.outputs) if v.name],
            call_of(model, node),
            f"manual:{schema.domain}:{schema.name}:{schema.since_version}" if schema else None,
        )
    return known[node]


def _kind(key: str) -> str:
    return key.removeprefix("old-").partition(":")[0]


def _record(key: str, fields: Record) -> Record:
    return {"id": key, **_without_empty(fields)}


def _without_empty(fields: Record) -> Record:
    return {field: value for field, value in fields.items() if value}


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
