"""Turn an edit's expressions into nodes and constants that suit the model's opset and IR version."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mowork.engine.edit import Constant, Expression, Input, Operation, Output
from mowork.errors import MoworkError
from mowork.graph import Snapshot
from mowork.graph.names import Names
from mowork.graph.provenance import Origin, stamp
from mowork.graph.topology import name
from mowork.graph.weights import frozen

_LITERAL = (int, float, list, tuple)


class Builder:
    """Builds one edit into `draft`, a private clone of `before`."""

    def __init__(self, before: Snapshot, draft: Snapshot, names: Names, origin: Origin) -> None:
        self._before, self._draft, self._names, self._origin = before, draft, names, origin
        self._built: dict[int, ir.Node | ir.Value] = {}
        self._pending: list[ir.Node] = []
        self.nodes: list[ir.Node] = []
        self.inputs: list[ir.Value] = []
        self.unnamed: set[ir.Value] = set()
        """New tensors whose names were not chosen, and that may therefore take over an old one."""

    def replacement(self, old: ir.Value, expression: Expression) -> ir.Value:
        """Build `expression` just after `old` comes into being."""
        self._old = old = self._before.value(name(old))
        target = self._draft.value(name(old))
        self._graph = graph = target.graph or self._draft.graph
        anchor = old.producer() or next(iter(old.graph or ()), None)
        self._opset = self._before.opset(anchor)
        self._function = anchor and self._draft.function_of(self._draft.node(name(anchor)))
        value = self._build(expression, as_node=old.is_graph_output())
        if self._pending and target.producer() is not None:
            graph.insert_after(self._draft.node(name(target.producer() or target)), self._pending)
        elif self._pending and len(graph):
            graph.insert_before(graph[0], self._pending)
        else:
            graph.extend(self._pending)
        self.nodes += self._pending
        self._pending = []
        return value

    def declare(self, declared: Input) -> ir.Value:
        if id(declared) not in self._built:
            dtype = declared.dtype
            dtype = dtype if isinstance(dtype, ir.DataType) else ir.DataType.from_numpy(np.dtype(dtype))
            shape = None if declared.shape is None else ir.Shape(declared.shape)
            is_input = any(declared.name == value.name for value in self._before.graph.inputs)
            if not is_input and declared.name in self._draft.values:
                raise MoworkError(f"the name {declared.name!r} of the new input is taken")
            self._names.taken.add(declared.name)
            self.inputs.append(ir.Value(name=declared.name, type=ir.TensorType(dtype), shape=shape))
            self._built[id(declared)] = self.inputs[-1]
        value = self._built[id(declared)]
        assert isinstance(value, ir.Value)
        return value

    def _build(self, expression: Any, as_node: bool = False, wish: str = "") -> ir.Value:
        if isinstance(expression, ir.Value):
            if name(expression) not in self._before.values:
                raise MoworkError(f"it uses the tensor {expression.name!r}, which is not from this model")
            return self._draft.value(name(expression))
        if isinstance(expression, Input):
            return self.declare(expression)
        if isinstance(expression, _LITERAL):
            expression = np.array(expression, self._numpy_type([self._old]))
        if isinstance(expression, Output):
            return self._node(expression.operation).outputs[expression.index]
        if isinstance(expression, Operation):
            return self._node(expression).outputs[0]
        if isinstance(expression, np.ndarray | np.generic):
            return self._constant(Constant(np.asarray(expression)), as_node, wish)
        if isinstance(expression, Constant):
            return self._constant(expression, as_node, wish)
        hint = " Use its output: node.outputs[0]." if isinstance(expression, ir.Node) else ""
        raise MoworkError(f"it gives a {type(expression).__name__} where a tensor or op(...) belongs.{hint}")

    def _node(self, operation: Operation) -> ir.Node:
        if id(operation) not in self._built:
            inputs, attributes = self._adapt(operation)
            wishes = [f"{operation.op_type}/{key}" for key in self._input_names(operation, len(inputs))]
            values = [
                None if i is None else self._build(i, wish=w) for i, w in zip(inputs, wishes, strict=True)
            ]
            node = ir.Node(
                operation.domain, operation.op_type, values, attributes, num_outputs=operation.outputs
            )
            self._built[id(operation)] = self._add(node, operation.name)
        built = self._built[id(operation)]
        assert isinstance(built, ir.Node)
        return built

    def _add(self, node: ir.Node, chosen: str) -> ir.Node:
        # Keeping the site's name as a prefix keeps the new node in the site's group in the drawing.
        wish = chosen or f"{self._origin.site}_{self._origin.label or node.op_type}"
        node.name = self._names.fresh(wish)
        for value in node.outputs:
            value.name = (
                node.name if chosen and value.index() == 0 else self._names.fresh(f"{node.name}_output")
            )
        if not chosen:
            self.unnamed.update(node.outputs)
        for imports in (
            self._draft.model.opset_imports,
            self._function.opset_imports if self._function else {},
        ):
            imports.setdefault(node.domain, self._opset if node.domain == "" else 1)
        stamp(node, self._origin)
        self._pending.append(node)
        return node

    def _constant(self, constant: Constant, as_node: bool, wish: str) -> ir.Value:
        tensor = frozen(constant.value) if isinstance(constant.value, np.ndarray) else constant.value
        if as_node or self._function:  # A function has no initializers, and an output needs a node.
            return self._add(
                ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)]), constant.name
            ).outputs[0]
        chosen = constant.name or f"{self._origin.site}_{wish or 'constant'}".replace("/", "_")
        value = ir.Value(
            name=self._names.fresh(chosen),
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(tensor.shape.numpy()),
            const_value=tensor,
        )
        if (
            self._draft.model.ir_version < 4
        ):  # Then every initializer must be an input, which a body's cannot.
            self._draft.graph.inputs.append(value)
            self._draft.graph.register_initializer(value)
        else:
            self._graph.register_initializer(value)
        if not constant.name:
            self.unnamed.add(value)
        return value

    def _schema(self, operation: Operation) -> onnx.defs.OpSchema | None:
        if operation.domain:
            return None
        if not onnx.defs.has(operation.op_type, self._opset):
            raise MoworkError(f"opset {self._opset} has no operator {operation.op_type!r}")
        return onnx.defs.get_schema(operation.op_type, self._opset)

    def _input_names(self, operation: Operation, count: int) -> list[str]:
        formal = [] if operation.domain else onnx.defs.get_schema(operation.op_type).inputs
        return [formal[min(index, len(formal) - 1)].name if formal else "input" for index in range(count)]

    def _adapt(self, operation: Operation) -> tuple[list[Any], list[ir.Attr]]:
        """The inputs and attributes in this opset's form, with plain numbers given their types."""
        schema = self._schema(operation)
        inputs, attributes = list(operation.inputs), dict(operation.attributes)
        if schema is not None:
            keys = self._input_names(operation, len(inputs))
            while len(inputs) > schema.max_input and (
                inputs[-1] is None or keys[len(inputs) - 1] in schema.attributes
            ):
                key, last = keys[len(inputs) - 1], inputs.pop()
                if last is not None:
                    attributes[key] = self._as_attribute(last, schema.attributes[key].type)
            if not schema.min_input <= len(inputs) <= schema.max_input:
                raise MoworkError(
                    f"{operation.op_type} cannot take {len(inputs)} inputs in opset {self._opset}"
                )
            inputs = [self._typed(inputs, index, schema) for index in range(len(inputs))]
            for key, value in attributes.items():
                if key not in schema.attributes:
                    raise MoworkError(f"{operation.op_type} has no attribute {key!r} in opset {self._opset}")
                if value is not None and not isinstance(value, ir.Attr):
                    attributes[key] = _attribute(
                        key, value, ir.AttributeType(int(schema.attributes[key].type))
                    )
        return inputs, list(ir.convenience.convert_attributes(attributes))

    def _as_attribute(self, expression: Any, kind: onnx.defs.OpSchema.AttrType) -> Any:
        value = (
            self._before.constant(self._before.value(name(expression)))
            if isinstance(expression, ir.Value)
            else expression
        )
        value = value.value if isinstance(value, Constant) else value
        if value is None or isinstance(value, Operation | Output | Input):
            raise MoworkError(f"opset {self._opset} needs a constant where the edit gives a computed tensor")
        flat = np.ravel(value).tolist()
        return flat if kind.name.endswith("S") else flat[0]

    def _typed(self, inputs: list[Any], index: int, schema: onnx.defs.OpSchema) -> Any:
        if not isinstance(inputs[index], _LITERAL):
            return inputs[index]
        kinds = [schema.inputs[min(slot, len(schema.inputs) - 1)].type_str for slot in range(len(inputs))]
        peers = [other for other, kind in zip(inputs, kinds, strict=True) if kind == kinds[index]]
        if any(not isinstance(peer, (*_LITERAL, type(None))) for peer in peers) and not kinds[
            index
        ].startswith("tensor"):
            return np.array(inputs[index], self._numpy_type([*peers, self._old]))
        array = np.array(inputs[index])
        return array.astype(np.float32) if array.dtype.kind == "f" else array

    def _numpy_type(self, candidates: Iterable[Any]) -> np.dtype:
        for candidate in candidates:
            if isinstance(candidate, np.ndarray | np.generic):
                return candidate.dtype
            if isinstance(candidate, ir.Value) and (dtype := self._before.dtype(candidate)) is not None:
                return dtype.numpy()
        return np.dtype(np.float32)


def _attribute(key: str, value: Any, kind: ir.AttributeType) -> ir.Attr:
    casts: dict[ir.AttributeType, Any] = {
        ir.AttributeType.FLOAT: float,
        ir.AttributeType.INT: int,
        ir.AttributeType.FLOATS: lambda values: [float(v) for v in values],
        ir.AttributeType.INTS: lambda values: [int(v) for v in values],
        ir.AttributeType.TENSOR: lambda tensor: frozen(tensor) if isinstance(tensor, np.ndarray) else tensor,
    }
    return ir.Attr(key, kind, casts.get(kind, lambda same: same)(value))
