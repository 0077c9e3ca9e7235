"""Some of a model's nodes as a model of their own, with the same names and the same weights."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from mowork.graph.snapshot import Snapshot
from mowork.graph.topology import reads, walk
from mowork.graph.traits import unusual_types


def extract(
    model: Snapshot,
    nodes: Sequence[ir.Node],
    outputs: Sequence[ir.Value],
    inputs: Sequence[ir.Value] = (),
    attributes: Mapping[str, ir.Attr] | None = None,
) -> Snapshot:
    """Whatever else the `nodes` read follows the `inputs`. Inputs have no stated type, and take what they are fed.

    `attributes` are those of the call, for the nodes of a function.
    """
    made = {value for node in nodes for value in node.outputs}
    read = [value for node in nodes for value in reads(node)]
    outer = [value for value in dict.fromkeys([*inputs, *read, *outputs]) if value not in made]
    graph = ir.GraphView(outer, outputs, nodes=nodes, name="part").clone()
    fed = []
    for source, value in zip(outer, list(graph.inputs), strict=True):
        value.const_value = None if source in inputs else model.tensor(source)
        if value.const_value is None:
            fed.append(value)
            value.shape = None
            # Only inference tells which results NumPy cannot hold.
            if isinstance(source.type, ir.TensorType | None):
                dtype = model.dtype(source) if unusual_types(model) else None
                value.type = ir.TensorType(dtype) if dtype else None
        else:
            graph.register_initializer(value)
    graph.inputs[:] = fed
    graph.meta.update(model.graph.meta)  # It says whether there are stand-ins to restore.
    for node in walk(graph) if attributes is not None else ():
        _resolve_references(node, attributes or {})
    graph.opset_imports.update(model.model.opset_imports)
    if nodes and (function := model.function_of(nodes[0])):
        graph.opset_imports.update(function.opset_imports)
    known = model.model.functions
    called = {member.op_identifier() for node in nodes for member in model.nested(node)} if known else ()
    functions = [function for key, function in known.items() if key in called]
    return Snapshot(
        ir.Model(graph, ir_version=max(model.model.ir_version, 4), functions=functions), model.source
    )


def _resolve_references(node: ir.Node, given: Mapping[str, ir.Attr]) -> None:
    for key, attribute in list(node.attributes.items()):
        if attribute.is_ref():
            del node.attributes[key]
            if (found := given.get(attribute.ref_attr_name or "")) and found.value is not None:
                node.attributes[key] = ir.Attr(key, found.type, found.value)


def named_bodies(model: Snapshot, node: ir.Node) -> dict[str, ir.Graph]:
    """The graphs that `node` runs, by their attribute's name; a called function's goes by "function"."""
    if function := model.model.functions.get(node.op_identifier()):
        return {"function": function.graph}
    return {key: a.value for key, a in node.attributes.items() if isinstance(a.value, ir.Graph)}


def extract_body(model: Snapshot, node: ir.Node, key: str) -> Snapshot:
    """Its inputs are the body's own, then the tensors that it captures."""
    graph, attributes = named_bodies(model, node)[key], None
    if function := model.model.functions.get(node.op_identifier()):
        attributes = {**function.attributes, **node.attributes}
    return extract(model, list(graph), graph.outputs, graph.inputs, attributes)
