"""What the inspector and the search know of each side, by id (see draw/ids.py).

Beside those ids there are `values:TENSOR_ID` for a weight's statistics, and `manual:DOMAIN:OPERATOR:VERSION`.
"""

import math
from collections.abc import Iterable, Iterator
from inspect import cleandoc
from typing import Any

import onnx_ir as ir

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.analysis.outputs.statistics import MOST_VALUES, even_sample, statistics
from mowork.draw import operators
from mowork.draw.cards import with_bodies
from mowork.draw.ids import SIDES
from mowork.draw.measure import Measure
from mowork.draw.overlay import Item
from mowork.draw.pages import page_tree
from mowork.draw.paint import Colouring
from mowork.draw.wording import shape_text
from mowork.graph import name, reads
from mowork.graph.provenance import origin
from mowork.graph.schemas import find_schema
from mowork.ui.markup import figure
from mowork.ui.viewer.copying import call_of
from mowork.units import rounded

Record = dict[str, Any]
MOST_READERS = 40
FEW_VALUES = 12


class Records:
    def __init__(
        self,
        diff: Diff,
        colouring: Colouring | None,
        most_values: int = MOST_VALUES,
        sampled: SampleShapes | None = None,
    ) -> None:
        self.tree = page_tree(diff, "diff")
        self.ids, self.models = self.tree.ids, self.tree.ids.models
        self.measure = colouring if isinstance(colouring, Measure) else None
        self.errors = {} if isinstance(colouring, Measure) else colouring or {}
        self.most_values, self.sampled = most_values, sampled

    def get(self, key: str, side: str) -> Record | None:
        """None if that side has no such part."""
        kind, _, subject = key.removeprefix("old-").partition(":")
        if kind == "manual":
            found = _manual(*subject.rsplit(":", 2))
        elif kind == "values":
            found = self._statistics(self.weights(subject))
        elif side not in (parts := self.ids.parts(key)):
            return None
        elif kind == "opset":
            found = {"title": "Opset", "facts": [[f"Version {s}", str(o.version)] for s, o in parts.items()]}
        else:
            found = self._node(key, side, parts) if kind == "node" else self._tensor(key, kind, side, parts)
            found |= {"name": parts[side].name, "details": list(map(str, self.ids.changes.get(key, ())))}
            found["mark"] = kind != "tensor" and self.ids.mark(key)
        return {"id": key} | {field: value for field, value in found.items() if value}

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
        found = {side: self.models[side].weight(value) for side, value in self.ids.parts(key).items()}
        return {side: tensor for side, tensor in found.items() if tensor is not None}

    def _node(self, key: str, side: str, nodes: dict[str, ir.Node]) -> Record:
        model, node = self.models[side], nodes[side]
        was = nodes["before"] if key in self.ids.changes else node
        now, then = ({k: operators.attribute_text(a) for k, a in n.attributes.items()} for n in (node, was))
        inputs = [(operators.slot(model, node, i), v) for i, v in enumerate(node.inputs) if v is not None]
        inputs += [("captured", value) for value in reads(node)[len(inputs) :]]
        outputs = [(operators.slot(model, node, i, True), v) for i, v in enumerate(node.outputs) if v.name]
        schema = model.schema(node)
        return {
            "title": operators.label(node),
            "facts": list(self._facts(side, nodes)),
            "attributes": [
                [key, now.get(key, "not set"), *[then.get(key, "not set")] * (then.get(key) != now.get(key))]
                for key in now | then
            ],
            "inputs": [[slot, self.ids.of("tensor", side, value)] for slot, value in inputs],
            "outputs": [[slot, self.ids.of("tensor", side, value)] for slot, value in outputs],
            "call": call_of(model, node),
            "manual": schema and f"manual:{schema.domain}:{schema.name}:{schema.since_version}",
        }

    def _facts(self, side: str, nodes: dict[str, ir.Node]) -> Iterator[list[str]]:
        node, made = nodes[side], origin(nodes[side])
        if node.domain or operators.label(node) != node.op_type:
            yield ["Operator", f"{node.domain} {node.op_type}".strip()]
        yield ["Origin", f"made by {made.rewrite}" if made else self.models[side].source.title]
        yield from ([f"Named {each}", name(n)] for each, n in nodes.items() if n.name != node.name)
        if "after" in nodes and nodes["after"].name in self.ids.pairs.unsure:
            yield ["Pairing", "a guess: other nodes fit as well"]
        if side == "after" and (error := self.errors.get(name(node))):
            yield ["Error made here", _times(error.introduced)]
            yield ["Error in output", _times(error.carried)]
        if (measure := self.measure) and name(node) in measure.values[side]:
            number = measure.values[side][name(node)]
            yield [measure.title, "uncounted" if number is None else measure.text(number)]

    def _tensor(self, key: str, kind: str, side: str, values: dict[str, ir.Value]) -> Record:
        value, weights = values[side], self.weights(key)
        types = {each: operators.type_text(self.models[each], v) for each, v in values.items()}
        nodes = list(dict.fromkeys(use.node for use in value.uses()))
        readers = [self._link("node", side, node) for node in nodes[:MOST_READERS]]
        if value.is_graph_output() and kind != "output":
            readers.append(self._link("output", side, value))
        seen = operators.sample_shape(self.models[side], value, self.sampled)
        record: Record = {
            "title": kind.capitalize(),
            "type": types[side],
            "was": types.get("before") != types[side] and types.get("before"),
            "on_sample": seen is not None and shape_text(seen),
            "readers": readers,
            "more": max(0, len(nodes) - MOST_READERS),
            "names": {each: values[each].name if each in values else None for each in SIDES},
        }
        if side not in weights:
            producer = value.producer()
            is_inner = producer is not None and value.graph is self.models[side].graph
            source = self._link("node", side, producer) if producer else self._link("input", side, value)
            return record | {"source": kind != "input" and source, "can_cut": is_inner}
        few = {each: operators.few_values(tensor, FEW_VALUES, digits=7) for each, tensor in weights.items()}
        if kind == "tensor":
            record["title"] = "Constant" if few[side] else "Weight"
        if not all(few.values()):
            return record | {"values": f"values:{key}"}
        return record | {"few": few if len(set(few.values())) > 1 else {"both": few[side]}}

    def _link(self, kind: str, side: str, part: Any) -> list[str]:
        return [self.ids.of(kind, side, part), operators.label(part) if kind == "node" else kind, name(part)]

    def _statistics(self, weights: dict[str, ir.TensorProtocol]) -> Record:
        """Of both sides if the weight changed."""
        for side in weights:
            self.models[side].source.check_unchanged()
        arrays = {side: tensor.numpy() for side, tensor in weights.items()}
        if len({(a.dtype, even_sample(a, self.most_values).tobytes()) for a in arrays.values()}) == 1:
            arrays = {"both": next(iter(arrays.values()))}
        found = statistics(arrays, self.most_values)
        texts = {side: {k: figure(v) for k, v in figures.items()} for side, figures in found.figures.items()}
        return {"figures": texts, "bars": found.bars, "sampled": found.sampled}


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
