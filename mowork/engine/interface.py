"""Change what a draft takes, gives and imports, beside the nodes that edits replace."""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from mowork.engine.edit import Cut
from mowork.graph import Names, Snapshot, name, reads, tensor_notes, upstream
from mowork.graph.protos import declared_shape
from mowork.shapes import Shape


def set_opset(model: ir.Model, version: int) -> None:
    model.opset_imports[""] = version
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
    # From now on, an initializer that is also an input could be overridden.
    if model.ir_version < 4 <= needed:
        model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    model.ir_version = max(model.ir_version, needed)


def set_sizes(draft: Snapshot, sizes: Mapping[str, Shape]) -> dict[str, int | str | None]:
    """Returns what each named size has become."""
    renamed: dict[str, int | str | None] = {}
    for key, shape in sizes.items():
        value = draft.value(key)
        pairs = zip(declared_shape(value) or (), shape, strict=False)
        renamed |= {old: new for old, new in pairs if isinstance(old, str) and old != new}
        denotations = value.shape and [value.shape.get_denotation(axis) for axis in range(len(shape))]
        value.shape = ir.Shape(shape, denotations=denotations or None)
    return renamed


def set_ends(before: Snapshot, draft: Snapshot, cut: Cut, names: Names) -> list[ir.Node]:
    """Make the cut's tensors inputs and outputs. Returns the nodes that are no longer needed, the last first."""
    graph = draft.graph
    graph.outputs[:] = [draft.value(name(value)) for value in cut.outputs]
    for value in cut.outputs:
        if not value.is_graph_output() and not value.is_graph_input():
            _declare(draft.value(name(value)), before, value)
    for value in cut.inputs:
        old, new = draft.value(name(value)), ir.Value(name=value.name)
        _declare(new, before, value)
        tensor_notes.inherit(new, old)
        for reader, slot in old.uses():
            tensor_notes.redirect(reader, slot, new)
        if old.is_graph_input():
            graph.inputs.remove(old)
        if old.is_initializer():
            del graph.initializers[name(old)]
        else:  # Its node may stay, for another of its outputs.
            old.name = names.fresh(name(old))
        graph.inputs.append(new)
    if not cut.inputs and set(before.graph.outputs) <= set(cut.outputs):
        return []
    needed = upstream(graph.outputs)
    used = {value for node in needed for value in reads(node)}.union(graph.outputs)
    parameters = tensor_notes.quantization_parameters(used)
    graph.inputs[:] = [value for value in graph.inputs if value in used]
    for key in [
        key for key, value in graph.initializers.items() if value not in used and key not in parameters
    ]:
        del graph.initializers[key]
    return [node for node in reversed(graph) if node not in needed]


def cut_shape(model: Snapshot, value: ir.Value) -> Shape | None:
    """The shape that a tensor states once it is an input or an output."""
    certain = model.symbolic.stated(value)
    if certain is not None:
        return certain
    likely = model.shape(value)
    # Behind a custom operator, the stored annotation is all that there is.
    return declared_shape(value) if likely is None else (None,) * len(likely)


def _declare(target: ir.Value, model: Snapshot, value: ir.Value) -> None:
    dtype, shape = model.dtype(value), cut_shape(model, value)
    assert dtype is not None
    target.type, target.shape = ir.TensorType(dtype), None if shape is None else ir.Shape(shape)
