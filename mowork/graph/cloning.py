"""Copy a model's nodes and tensors for editing. Every commit does, so this is most of what a small edit costs.

onnx-ir's own `clone` takes twice as long, and leaves an empty metadata store on each node and tensor of the
original for the garbage collector to visit.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from mowork.graph.topology import bodies

_Copies = dict[ir.Value | None, Any]


def clone(model: ir.Model) -> ir.Model:
    """Of a sorted model. Weights, attributes, types and shapes are shared: replace them, never change them."""
    functions = [
        ir.Function(*key, graph=_clone_graph(function.graph, {None: None}), attributes=function.attributes)
        for key, function in model.functions.items()
    ]
    return ir.Model(
        _clone_graph(model.graph, {None: None}),
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        functions=functions,
        metadata_props=dict(model.metadata_props),
        device_configurations=model.device_configurations,
    )


def stored_meta(item: ir.Node | ir.Value) -> Mapping[str, Any]:
    """`item.meta` for reading. The property itself would make an empty store for each item that has none."""
    return item.meta if getattr(item, "_metadata", True) else {}


def _clone_graph(graph: ir.Graph, copies: _Copies) -> ir.Graph:
    for value in (*graph.inputs, *graph.initializers.values()):
        copies[value] = _clone_value(value)
    nodes = [_clone_node(node, copies) for node in graph]
    new = ir.Graph(
        [copies[value] for value in graph.inputs],
        [copies[value] for value in graph.outputs],
        nodes=nodes,
        initializers=[copies[value] for value in graph.initializers.values()],
        doc_string=graph.doc_string,
        opset_imports=dict(graph.opset_imports),
        name=graph.name,
        metadata_props=dict(graph.metadata_props),
    )
    new.meta.update(graph.meta)
    return new


def _clone_value(value: ir.Value) -> ir.Value:
    new = ir.Value(
        name=value.name,
        shape=value.shape,
        type=value.type,
        doc_string=value.doc_string,
        const_value=value.const_value,
        metadata_props=value.metadata_props.copy() or None,
    )
    if meta := stored_meta(value):
        new.meta.update(meta)
    return new


def _clone_node(node: ir.Node, copies: _Copies) -> ir.Node:
    outputs = []
    for value in node.outputs:
        copies[value] = output = _clone_value(value)
        outputs.append(output)
    new = ir.Node(
        node.domain,
        node.op_type,
        map(copies.__getitem__, node.inputs),
        overload=node.overload,
        outputs=outputs,
        version=node.version,
        name=node.name,
        doc_string=node.doc_string,
        metadata_props=node.metadata_props.copy() or None,
    )
    new.attributes.data.update(node.attributes.data)  # They were checked when the original got them.
    if bodies(node):
        for key, attribute in node.attributes.items():
            new.attributes[key] = _clone_attribute(attribute, copies)
    if meta := stored_meta(node):
        new.meta.update(meta)
    if node.device_configurations:
        new.device_configurations = moved_shardings(node.device_configurations, copies)
    return new


def _clone_attribute(attribute: ir.Attr, copies: _Copies) -> ir.Attr:
    if attribute.is_ref() or attribute.type not in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
        return attribute
    held = attribute.value
    is_one = attribute.type is ir.AttributeType.GRAPH
    value = _clone_graph(held, copies) if is_one else [_clone_graph(body, copies) for body in held]
    return ir.Attr(attribute.name, attribute.type, value, doc_string=attribute.doc_string)


def moved_shardings(
    configurations: Iterable[ir.NodeDeviceConfiguration], moved: Mapping[ir.Value | None, ir.Value | None]
) -> tuple[ir.NodeDeviceConfiguration, ...]:
    """The same configurations, for the tensors that have taken the place of theirs."""
    return tuple(
        replace(
            c, sharding_specs=tuple(replace(s, value=moved.get(s.value, s.value)) for s in c.sharding_specs)
        )
        for c in configurations
    )
