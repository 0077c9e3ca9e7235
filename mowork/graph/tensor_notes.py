"""What a model says about its tensors and nodes beside computing them, kept true through edits."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import onnx_ir as ir

from mowork.graph.cloning import moved_shardings, stored_meta
from mowork.graph.names import defined

_PARAMETERS = "quant_parameter_tensor_names"
"""Where onnx-ir keeps a tensor's quantisation annotation: the names of its scale and zero point, by role."""


def quantization_parameters(values: Iterable[ir.Value]) -> set[str]:
    """The names of the scales and zero points that annotations refer to. No node need read them."""
    return {key for value in values for key in _annotation(value).values()}


def resolve_parameters(graphs: list[ir.Graph]) -> dict[ir.Value, dict[str, ir.Value]]:
    """For each annotated tensor, the parameters that its own graph defines."""
    found = {}
    for graph in graphs:
        for value in filter(_annotation, defined(graph)):
            roles = _annotation(value).items()
            found[value] = {role: graph.initializers[key] for role, key in roles if key in graph.initializers}
    return found


def point_at(value: ir.Value, parameters: Mapping[str, ir.Value]) -> None:
    """Have the annotation name these parameters as they are called now."""
    value.meta[_PARAMETERS] = {**_annotation(value), **{role: p.name for role, p in parameters.items()}}


def follow_moves(values: Iterable[ir.Value], moved: Mapping[str, ir.Value]) -> None:
    """`moved` has, for each parameter's old name, the tensor that holds it now."""
    for value in filter(_annotation, values):
        point_at(value, {role: moved[key] for role, key in _annotation(value).items() if key in moved})


def inherit(new: ir.Value, old: ir.Value) -> None:
    """`new` equals `old` and takes its place. What `new` says of itself stays."""
    new.doc_string = new.doc_string or old.doc_string
    new.metadata_props.update({**old.metadata_props, **new.metadata_props})
    if _annotation(old) and not _annotation(new):
        new.meta[_PARAMETERS] = _annotation(old)


def redirect(reader: ir.Node, slot: int, new: ir.Value) -> None:
    """Change one input. onnx-ir alone would forget how that input is sharded."""
    if not reader.device_configurations:
        return reader.replace_input_with(slot, new)
    configurations, old = reader.device_configurations, reader.inputs[slot]
    reader.replace_input_with(slot, new)
    return _configure(reader, configurations, {old: new})


def inherit_devices(new: ir.Node, old: ir.Node) -> None:
    """`new` runs where `old` did. If it is the same operator, each operand is sharded as before."""
    if old.device_configurations and not new.device_configurations:
        pairs = [*zip(old.inputs, new.inputs, strict=False), *zip(old.outputs, new.outputs, strict=False)]
        is_same = old.op_identifier() == new.op_identifier()
        _configure(new, old.device_configurations, dict(pairs) if is_same else {})


def _configure(
    node: ir.Node,
    configurations: Iterable[ir.NodeDeviceConfiguration],
    moved: Mapping[ir.Value | None, ir.Value | None],
) -> None:
    own = {*node.inputs, *node.outputs} - {None}
    node.device_configurations = tuple(
        replace(each, sharding_specs=tuple(spec for spec in each.sharding_specs if spec.value in own))
        for each in moved_shardings(configurations, moved)
    )


def _annotation(value: ir.Value) -> dict[str, str]:
    return stored_meta(value).get(_PARAMETERS) or {}
