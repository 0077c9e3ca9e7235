import re
from collections.abc import Iterator
from typing import Annotated, Any

import onnx_ir as ir

from mowork.engine import Constant, Edit, Expression, Operation, Option, Refusal, rewrite
from mowork.errors import MoworkError
from mowork.graph import Snapshot, bodies, is_op, name
from mowork.graph.conversion import NotConvertible, converted
from mowork.graph.schemas import NEWEST_OPSET, find_schema
from mowork.graph.topology import walk
from mowork.rewrites.reasons import Refused, title

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
opset (float[N, 3, 4] x) => (float[N, 3, 1] y) {
    y = ReduceMean<axes = [2]>(x)
}"""
SITE = "opset"
_OLDEST = 7


@rewrite(purpose="surgery", example=EXAMPLE, example_parameters={"version": 18})
def opset(
    model: Snapshot, *, version: Annotated[int | None, Option("The opset to convert to", example="20")] = None
) -> Iterator[Edit | Refusal]:
    """The same model, in another version of the standard operators

    onnx's own converter does the work, up or down. Nodes and tensors keep their names, and each node whose
    operator has another version afterwards is checked on its own.
    """
    if version is not None and not _OLDEST <= version <= NEWEST_OPSET:
        raise MoworkError(f"version is an opset from {_OLDEST} to {NEWEST_OPSET}, not {version}.")
    if not model.opset():
        yield Refusal([], "the model uses no standard operators")
    elif version in (None, model.opset()):
        yield Refusal([], f"the model has opset {model.opset()}: give another `version`")
    elif version:
        yield _obstacle(model, version) or _convert(model, version)


def _obstacle(model: Snapshot, version: int) -> Refusal | None:
    for function in model.model.functions.values():
        if "" in function.opset_imports:
            reason = f"onnx's converter does not convert local functions, such as {function.name!r}"
            return Refusal([], f"{reason}. Inline them first, with onnx.inliner", site=SITE)
    for node in model.nodes():
        if model.schema(node) and not node.domain and not find_schema(node.op_type, version):
            return Refusal(node, f"opset {version} has no {node.op_type}, which {node.name!r} is", site=SITE)
    return None


def _convert(model: Snapshot, version: int) -> Edit | Refusal:
    try:
        parts = list(_Differences(model, converted(model, version)).edits())
    except (NotConvertible, Refused) as error:
        words = set(re.findall(r"[^\s,:()'\"]+", str(error)))
        named = [node for node in model.nodes() if node.name in words]
        nodes = named or [node for node in model.nodes() if node.op_type in words]
        where = f" {title(nodes[0])}" if len(nodes) == 1 else ""
        return Refusal(
            nodes, f"onnx's converter cannot take{where or ' it'} to opset {version}: {error}", site=SITE
        )
    return Edit([], site=SITE, label="The operators were converted", opset=version, parts=parts)


class _Differences:
    """The converter's result, as an edit for each node that it changed."""

    def __init__(self, model: Snapshot, result: ir.Graph) -> None:
        self._model = model
        nodes = list(walk(result))
        self._nodes = {name(node): node for node in nodes if node.name in model.by_name}
        values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value is not None]
        self._olds = {value: model.value(name(value)) for value in values if value.name in model.values}
        # A node that is made anew may lose its output's name. Its readers show which tensor that was.
        lost = set(model.values.values()).difference(self._olds.values())
        pairs: list[Any] = [*zip(model.graph.outputs, result.outputs, strict=True)]
        for key, new in self._nodes.items():
            pairs += zip(model.node(key).inputs, new.inputs, strict=False)
            for was, now in zip(bodies(model.node(key)), bodies(new), strict=False):
                pairs += zip(was.outputs, now.outputs, strict=False)
        self._olds |= {new: old for old, new in pairs if old in lost and new and new not in self._olds}
        self._news = {old: new for new, old in self._olds.items()}
        self._operations: dict[ir.Node, Operation] = {}

    def edits(self) -> Iterator[Edit]:
        for node in self._model.nodes():
            new = self._nodes.get(name(node))
            if is_op(node, "Constant") or (new is not None and self._is_same(node, new)):
                continue
            if bodies(node):
                raise Refused(f"it rebuilds {title(node)} with another body")
            made = [value for value in node.outputs if value in self._news]
            yield Edit(node, {value: self._made(self._news[value]) for value in made})

    def _is_same(self, old: ir.Node, new: ir.Node) -> bool:
        def settings(node: ir.Node) -> dict[str, str]:
            plain = {
                key: a
                for key, a in node.attributes.items()
                if not a.type.name.startswith(("GRAPH", "TENSOR"))
            }
            return {key: repr(ir.serde.serialize_attribute(attribute)) for key, attribute in plain.items()}

        def named(values: Any) -> dict[int, Any]:
            return {slot: self._olds.get(v, v) for slot, v in enumerate(values) if v is not None and v.name}

        is_wired_alike = (named(old.inputs), named(old.outputs)) == (named(new.inputs), named(new.outputs))
        return old.op_type == new.op_type and is_wired_alike and settings(old) == settings(new)

    def _read(self, value: ir.Value | None) -> Expression | None:
        return None if value is None else self._olds.get(value) or self._made(value)

    def _made(self, value: ir.Value) -> Expression:
        node = value.producer()
        if (tensor := ir.convenience.get_const_tensor(value)) is not None:
            return Constant(tensor)
        if node is None:
            raise Refused(f"it adds the input {value.name!r}")
        if node not in self._operations:
            inputs, count = tuple(map(self._read, node.inputs)), len(node.outputs)
            self._operations[node] = Operation(node.op_type, inputs, node.attributes, "", node.domain, count)
        return self._operations[node][value.index() or 0]
