"""Turn an edit's expressions into nodes and constants that suit the model's opset and IR version."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine.edit import Constant, Expression, Inlined, Input, Operation, OperationOutput
from mowork.engine.opsets import LITERAL, adapt, numpy_type
from mowork.errors import MoworkError
from mowork.graph import Names, Snapshot, frozen, name
from mowork.graph.provenance import Origin, stamp


@dataclass(eq=False)
class Built:
    """What each expression became in each graph. Builders that share it build each expression once."""

    operations: dict[tuple[Operation, ir.Graph], ir.Node] = field(default_factory=dict)
    constants: dict[tuple[Constant, ir.Graph], ir.Value] = field(default_factory=dict)


class Builder:
    """Builds one edit into `draft`, a private clone of `before`."""

    def __init__(self, before: Snapshot, draft: Snapshot, names: Names, origin: Origin, built: Built) -> None:
        self._before, self._draft, self._names, self._origin = before, draft, names, origin
        self._operations, self._constants = built.operations, built.constants
        self.inputs: dict[Input, ir.Value] = {}
        self._pending: list[ir.Node] = []
        self._inlined: dict[ir.Graph, list[ir.Value]] = {}
        self.nodes: list[ir.Node] = []
        self.succeeds: dict[ir.Node, str] = {}
        self.unnamed: set[ir.Value] = set()
        """New tensors whose names were not chosen, and that may therefore take over an old one."""

    def replacement(self, old: ir.Value, expression: Expression) -> ir.Value:
        """Build `expression` just after the node that computes `old`."""
        self._enter_graph_of(self._in_draft(old))
        value = self._build(expression, is_output=self._old.is_graph_output())
        self._place(self._in_draft(old))
        return value

    def identity(self, value: ir.Value, beside: ir.Value) -> ir.Value:
        """A copy of one of the draft's tensors, in the graph of another."""
        self._enter_graph_of(beside)
        node = self._add(ir.Node("", "Identity", [value]), "")
        self._graph.extend(self._take_pending())
        return node.outputs[0]

    def declare(self, declared: Input) -> ir.Value:
        if declared not in self.inputs:
            dtype = declared.dtype
            dtype = dtype if isinstance(dtype, ir.DataType) else ir.DataType.from_numpy(np.dtype(dtype))
            shape = None if declared.shape is None else ir.Shape(declared.shape)
            old = self._draft.values.get(declared.name)
            if old is not None and not (old.is_graph_input() and old.graph is self._draft.graph):
                raise MoworkError(f"the name {declared.name!r} of the new input is taken")
            self._names.taken.add(declared.name)
            self.inputs[declared] = ir.Value(name=declared.name, type=ir.TensorType(dtype), shape=shape)
        return self.inputs[declared]

    def _in_draft(self, value: ir.Value) -> ir.Value:
        """The draft's counterpart of a tensor that the rewrite saw."""
        if not isinstance(value, ir.Value):
            raise _not_a_tensor(value)
        if name(value) not in self._before.values:
            raise MoworkError(f"it uses the tensor {value.name!r}, which is not from this model")
        return self._draft.value(name(value))

    def _enter_graph_of(self, target: ir.Value) -> None:
        assert target.graph is not None
        self._old = self._before.values.get(name(target), target)
        self._graph, neighbour = target.graph, next(iter(target.graph), None)
        self._opset = self._draft.opset(neighbour)
        self._function = None if neighbour is None else self._draft.function_of(neighbour)

    def _place(self, target: ir.Value) -> None:
        producer, nodes = target.producer(), self._take_pending()
        if nodes and producer is not None:
            self._graph.insert_after(producer, nodes)
        elif nodes and len(self._graph):
            self._graph.insert_before(self._graph[0], nodes)
        else:
            self._graph.extend(nodes)

    def _take_pending(self) -> list[ir.Node]:
        nodes, self._pending = self._pending, []
        self.nodes += nodes
        return nodes

    def _build(self, expression: Any, is_output: bool = False, role: str = "constant") -> ir.Value:
        if isinstance(expression, ir.Value):
            return self._in_draft(expression)
        if isinstance(expression, Input):
            return self.declare(expression)
        if isinstance(expression, Inlined):
            return self._inline(expression.branch)[expression.index]
        if isinstance(expression, OperationOutput):
            return self._node(expression.operation).outputs[expression.index]
        if isinstance(expression, Operation):
            return self._node(expression).outputs[0]
        if isinstance(expression, np.ndarray | np.generic):
            expression = Constant(np.asarray(expression))
        elif isinstance(expression, LITERAL):
            expression = Constant(np.array(expression, numpy_type(self._before, [self._old]) or np.float32))
        if isinstance(expression, Constant):
            if is_output:
                return self._constant(expression, is_output, role)
            if (key := (expression, self._graph)) not in self._constants:
                self._constants[key] = self._constant(expression, is_output, role)
            return self._constants[key]
        raise _not_a_tensor(expression)

    def _inline(self, branch: ir.Graph) -> list[ir.Value]:
        if branch not in self._inlined:
            body = self._in_draft(branch.outputs[0]).graph
            assert body is not None
            self._inlined[branch] = list(body.outputs)
            body.outputs.clear()
            for key in list(body.initializers):
                self._graph.register_initializer(body.initializers.pop(key))
            nodes = list(body)
            body.remove(nodes)
            self._pending += nodes
        return self._inlined[branch]

    def _node(self, operation: Operation) -> ir.Node:
        key = operation, self._graph
        if key not in self._operations:
            inputs, attributes = adapt(operation, self._opset, self._before, self._old)
            kind = operation.op_type
            values = [None if x is None else self._build(x, role=f"{kind}_{role}") for role, x in inputs]
            node = ir.Node(operation.domain, kind, values, attributes, num_outputs=operation.outputs)
            self._operations[key] = self._add(node, operation.name)
            self.succeeds[node] = operation.succeeds
        return self._operations[key]

    def _add(self, node: ir.Node, chosen: str) -> ir.Node:
        # Keeping the site's name as a prefix keeps the new node in the site's group in the drawing.
        node.name = self._names.fresh(chosen or f"{self._origin.site}_{self._origin.label or node.op_type}")
        for value in node.outputs:
            is_chosen = chosen and value.index() == 0
            value.name = node.name if is_chosen else self._names.fresh(f"{node.name}_output")
        if not chosen:
            self.unnamed.update(node.outputs)
        for scope in (self._draft.model, self._function or self._draft.model):
            scope.opset_imports.setdefault(node.domain, 1 if node.domain else self._opset)
        stamp(node, self._origin)
        self._pending.append(node)
        return node

    def _constant(self, constant: Constant, is_output: bool, role: str) -> ir.Value:
        tensor = constant.value
        if isinstance(tensor, np.ndarray | np.generic):
            tensor = frozen(np.asarray(tensor))
        elif not isinstance(tensor, ir.LazyTensor):
            tensor = copy(tensor)  # onnx-ir names a tensor after its value. The data stays shared.
        # A function has no initializers, and an output needs a node. Before opset 9, Constant is for floats.
        if self._function is not None or (is_output and self._opset >= 9):
            node = ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)])
            return self._add(node, constant.name).outputs[0]
        value = ir.Value(
            name=self._names.fresh(constant.name or f"{self._origin.site}_{role}".replace("/", "_")),
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(tensor.shape.numpy()),
            const_value=tensor,
        )
        if self._draft.model.ir_version >= 4:
            self._graph.register_initializer(value)
        else:  # Every initializer must then be an input too, which a body's cannot.
            self._draft.graph.inputs.append(value)
            self._draft.graph.register_initializer(value)
        if not constant.name:
            self.unnamed.add(value)
        return value


def _not_a_tensor(thing: object) -> MoworkError:
    hint = " Use its output: node.outputs[0]." if isinstance(thing, ir.Node) else ""
    return MoworkError(f"it gives a {type(thing).__name__} where a tensor or op(...) belongs.{hint}")
