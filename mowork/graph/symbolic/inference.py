"""One pass over a graph that carries formulas from the inputs' sizes to every tensor."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import prod
from typing import Protocol, TypeGuard

import numpy as np
import onnx
import onnx_ir as ir

from mowork.graph.protos import declared_shape
from mowork.graph.symbolic.formula import Size, named, unnamed
from mowork.graph.symbolic.onnx_rules import infer_node
from mowork.graph.symbolic.operands import Operands, Sizes, Unknown
from mowork.graph.symbolic.shape_rules import SHAPE_RULES, Partial
from mowork.graph.symbolic.value_rules import ANY_SHAPE, BITS, VALUE_RULES, objects
from mowork.graph.topology import bodies, name
from mowork.shapes import Shape, drop_placeholders

_MOST_VALUES = 64
_LONGEST_FORMULA = 200
# A malformed node makes a rule fail. The runtime says what is wrong with it.
_NO_RESULT = (Unknown, LookupError, ValueError, TypeError, ArithmeticError, AttributeError)


class Model(Protocol):
    """The part of a Snapshot that is needed here."""

    graph: ir.Graph

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None: ...
    def dtype(self, value: ir.Value) -> ir.DataType | None: ...
    def schema(self, node: ir.Node) -> onnx.defs.OpSchema | None: ...


class SymbolicShapes:
    """What it says holds on every run that succeeds, given three things.

    Input axes of one name are equally long. Sizes are below 2**31. And no Reshape, Concat or strided Conv gets
    an empty tensor through a free size of 0, except a Concat along that very axis, as for an empty cache.
    Stored annotations, defaults that a caller may override, and sizes from a Loop or a function are not used.
    """

    def __init__(self, model: Model, input_shapes: Mapping[str, Shape] | None = None) -> None:
        """Knows only the inputs, until the nodes are visited."""
        self._model = model
        self._shapes: dict[ir.Value | None, Sizes | None] = {None: None}
        self._arrays: dict[ir.Value | None, np.ndarray | None] = {None: None}
        self._names: set[str] = set()
        for value in model.graph.inputs:
            stated = (input_shapes or {}).get(name(value), declared_shape(value))
            if model.tensor(value) is None and stated is not None and isinstance(value.type, ir.TensorType):
                stated = drop_placeholders(stated)
                self._names.update(size for size in stated if isinstance(size, str))
                self.assume(value, [named(size) if isinstance(size, str) else size for size in stated])

    def shape(self, value: ir.Value | None) -> Sizes | None:
        """Each size is an int or a Formula. None if even the rank is unknown."""
        if value not in self._shapes:
            tensor = self._model.tensor(value)
            self._shapes[value] = None if tensor is None else tuple(tensor.shape.numpy())
        return self._shapes[value]

    def values(self, value: ir.Value | None) -> np.ndarray | None:
        """A small integer or boolean tensor as an array of objects: an int, a Formula, or None where unknown."""
        if value not in self._arrays:
            tensor = self._model.tensor(value)
            is_small = tensor is not None and tensor.dtype in BITS and tensor.size <= _MOST_VALUES
            self._arrays[value] = (
                tensor.numpy().astype(np.int64).astype(object) if tensor and is_small else None
            )
        return self._arrays[value]

    def stated(self, value: ir.Value) -> Shape | None:
        """`shape` as a model would state it: each formula as text, or None if only a run can tell it."""
        shape = self.shape(value)
        return None if shape is None else tuple(map(self._text, shape))

    def operands(self, node: ir.Node) -> Operands:
        return Operands(node, list(map(self.shape, node.inputs)), list(map(self.values, node.inputs)))

    def assume(self, value: ir.Value, shape: Partial | None) -> None:
        if shape is None:
            self._shapes[value] = None
        else:
            sizes = (size if _is_length(size) else unnamed(name(value), i) for i, size in enumerate(shape))
            self._shapes[value] = tuple(sizes)

    def visit(self, nodes: Iterable[ir.Node]) -> "SymbolicShapes":
        for node in nodes:
            for body in (inner := bodies(node)):
                if node.op_type == "Loop" and body.inputs and declared_shape(body.inputs[0]) == ():
                    self.assume(body.inputs[0], ())  # Runtimes give the counter the rank that it states.
                self.visit(body)
            if node.domain or node.op_type == "Constant":
                continue
            with suppress(*_NO_RESULT):
                if node.op_type == "If":
                    self._join_branches(node, inner)
                elif node.op_type == "Loop":
                    self._stack_iterations(node, *inner)
                elif not inner:
                    self.infer(self.operands(node))
        return self

    def infer(self, x: Operands) -> None:
        """One node that has no body."""
        node = x.node
        for value, found in zip(node.outputs, self._output_shapes(x), strict=False):
            self.assume(value, found)
        output = node.outputs[0]
        if node.op_type not in VALUE_RULES or (shape := self.shape(output)) is None:
            return
        lengths = [size for size in shape if isinstance(size, int)]
        if (
            len(lengths) == len(shape)
            and prod(lengths) <= _MOST_VALUES
            and (dtype := self._model.dtype(output)) in BITS
        ):
            array = objects(VALUE_RULES[node.op_type](x))
            array = array.reshape(lengths) if node.op_type in ANY_SHAPE else np.broadcast_to(array, lengths)
            limit = 2 ** (BITS[dtype] - 1)
            if all(
                -limit <= n < limit if isinstance(n, int) else n is None or _is_short(n) for n in array.flat
            ):
                self._arrays[output] = array

    def _output_shapes(self, x: Operands) -> list[Partial | None]:
        node = x.node
        if len(node.outputs) == 1 and (rule := SHAPE_RULES.get(node.op_type)):
            with suppress(Unknown):
                return [rule(x)]
            if node.op_type != "Resize":
                return []
        if (schema := self._model.schema(node)) is None:
            return []
        dtypes = [None if value is None else self._model.dtype(value) for value in node.inputs]
        return infer_node(x, schema, dtypes, self._small_constant)

    def _small_constant(self, value: ir.Value | None) -> np.ndarray | None:
        tensor = self._model.tensor(value)
        return tensor.numpy() if tensor is not None and tensor.size <= 16 else None

    def _join_branches(self, node: ir.Node, branches: list[ir.Graph]) -> None:
        for value, *results in zip(node.outputs, *(branch.outputs for branch in branches), strict=True):
            first, second = map(self.shape, results)
            if first is not None and second is not None and len(first) == len(second):
                self.assume(value, [a if a == b else None for a, b in zip(first, second, strict=True)])

    def _stack_iterations(self, node: ir.Node, body: ir.Graph) -> None:
        """Only the rank is certain. After no iteration at all, a runtime goes by what the body states."""
        carried = len(body.inputs) - 2
        for value, result in zip(node.outputs[carried:], list(body.outputs)[1 + carried :], strict=True):
            shape, stated = self.shape(result), declared_shape(result)
            if shape is not None and stated is not None and len(shape) == len(stated):
                self.assume(value, [None] * (1 + len(shape)))

    def _text(self, size: Size) -> int | str | None:
        if isinstance(size, int):
            return size
        # An input's size may be called "past+1" without being that.
        is_namesake = size.text in self._names and size != named(size.text)
        return size.text if size.is_named and not is_namesake else None


def _is_length(size: Size | None) -> TypeGuard[Size]:
    return size >= 0 if isinstance(size, int) else _is_short(size)


def _is_short(size: Size | None) -> bool:
    """Formulas that multiply each other can double in length at every node."""
    return size is not None and (
        isinstance(size, int)
        or bool(size.symbol and not size.symbol.operator)
        or len(size.text) <= _LONGEST_FORMULA
    )
