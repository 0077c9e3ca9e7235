"""Match a pattern against the nodes that lead to one tensor, by backtracking. One difference is let pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, permutations
from typing import Any

import onnx_ir as ir

from mowork.engine.edit import Operation, OperationOutput, Variable
from mowork.engine.patterns import operands, products
from mowork.engine.patterns.found import OTHER_ATTRIBUTES
from mowork.engine.patterns.numbers import contrast, is_close, one_number, why_enlarges
from mowork.engine.patterns.operands import Key, role
from mowork.engine.patterns.products import Factor, Product
from mowork.engine.refusals import SET_BY_CALL, why_variable
from mowork.graph import Snapshot, has_references, is_op
from mowork.graph.traits import RANDOM_OPS

MIRRORED = {
    "Greater": "Less",
    "Less": "Greater",
    "GreaterOrEqual": "LessOrEqual",
    "LessOrEqual": "GreaterOrEqual",
}
_COMMUTATIVE = ("Add", "Mul", "Min", "Max", "Sum", "Mean", "And", "Or", "Xor", "Equal")
_BROADCASTING = (*_COMMUTATIVE, *MIRRORED, "Sub", "Div", "Pow", "Mod", "Where", "PRelu", "Clip")
_MOST_STEPS, _MOST_READINGS = 3000, 300


class TooManyWays(Exception):
    """The operands can be paired in too many ways to try."""


@dataclass(frozen=True)
class Partial:
    """A match so far."""

    bound: Mapping[Variable, Any] = field(default_factory=dict)
    nodes: tuple[ir.Node, ...] = ()
    done: tuple[tuple[Operation, ir.Node], ...] = ()
    miss: str = ""
    """The one way in which the model differs from the pattern."""

    def despite(self, miss: str) -> list["Partial"]:
        """Nothing, if that makes two differences."""
        if not miss or miss == self.miss:
            return [self]
        return [] if self.miss else [replace(self, miss=miss)]


class Matcher:
    def __init__(self, model: Snapshot) -> None:
        self.model = model
        self._flattened: dict[Operation, Product | None] = {}
        self._readings: dict[tuple[ir.Node, int], list[Product]] = {}
        self._steps = 0

    def matches(self, pattern: Operation | OperationOutput, value: ir.Value) -> Iterator[Partial]:
        self._steps, self._graph = 0, value.graph
        return self._computed(pattern, value, Partial())

    def _computed(
        self, pattern: Operation | OperationOutput, value: Any, state: Partial
    ) -> Iterator[Partial]:
        operation, index = (
            (pattern, 0) if isinstance(pattern, Operation) else (pattern.operation, pattern.index)
        )
        node = value.producer() if isinstance(value, ir.Value) else None
        if node is None or node.graph is not self._graph or value.index() != index:
            return
        product = self._product_of(operation)
        is_same = node.op_identifier() == (operation.domain, operation.op_type, "")
        is_mirrored = not node.domain and MIRRORED.get(operation.op_type) == node.op_type
        if not (is_same or is_mirrored or (product and node.op_type in products.OPERATORS)):
            return
        if (operation, node) in state.done:
            yield state
            return
        # Two nodes may stand for one operation, since exporters repeat themselves, if both give one result.
        if (node.domain or is_op(node, "Dropout", *RANDOM_OPS)) and any(
            operation is o for o, _ in state.done
        ):
            return
        state = replace(state, nodes=(*state.nodes, node), done=(*state.done, (operation, node)))
        if product and products.holds_floats(self.model, value):
            yield from self._product(product, node, state)
        elif (is_same or is_mirrored) and len(node.outputs) == operation.outputs:
            yield from self._node(operation, node, state)

    def _product_of(self, operation: Operation) -> Product | None:
        if operation not in self._flattened:
            self._flattened[operation] = (
                products.flatten(operation) if products.is_product(operation) else None
            )
        return self._flattened[operation]

    def _node(self, operation: Operation, node: ir.Node, state: Partial) -> Iterator[Partial]:
        wanted, found = operands.of_pattern(operation), operands.of_node(self.model, node)
        defaults = operands.defaults(self.model.schema(node))
        others = wanted.pop(OTHER_ATTRIBUTES) if isinstance(wanted.get(OTHER_ATTRIBUTES), Variable) else None
        if others:
            free = {key: attribute for key, attribute in node.attributes.items() if key not in wanted}
            if state.bound.get(others, free) != free:
                return
            state = replace(state, bound={**state.bound, others: free})
            found = {key: value for key, value in found.items() if key not in free}
        elif has_references(node):
            yield from (s for s in state.despite(SET_BY_CALL) for s in self._first_input(operation, node, s))
            return
        # What the pattern leaves out, the node must leave out too, or give its default.
        wanted |= {key: defaults.get(key) for key in found if key not in wanted}
        keys = list(wanted)
        count = len(node.inputs)
        orders: Any = [keys]
        if node.op_type != operation.op_type:
            orders = [keys[1::-1] + keys[2:]]
        elif node.op_type in _COMMUTATIVE and not node.domain and len(operation.inputs) == count <= 4:
            orders = ([*order, *keys[count:]] for order in permutations(keys[:count]))
        for order in orders:
            pairs = [
                (wanted[k], found.get(o, defaults.get(o)), node, o) for k, o in zip(keys, order, strict=True)
            ]
            yield from self._all(pairs, state)

    def _first_input(self, operation: Operation, node: ir.Node, state: Partial) -> Iterator[Partial]:
        return self._all(
            [(a, b, node, 0) for a, b in zip(operation.inputs[:1], node.inputs, strict=False)], state
        )

    def _all(self, pairs: Sequence[tuple[Any, Any, ir.Node, Key]], state: Partial) -> Iterator[Partial]:
        if not pairs:
            yield state
            return
        for further in self._operand(*pairs[0], state):
            yield from self._all(pairs[1:], further)

    def _operand(self, wanted: Any, found: Any, node: ir.Node, key: Key, state: Partial) -> Iterator[Partial]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooManyWays
        if isinstance(wanted, Operation | OperationOutput):
            yield from self._computed(wanted, found, state)
        elif isinstance(wanted, Variable):
            yield from self._variable(wanted, found, node, key, state)
        else:
            yield from state.despite(self._why_not_literal(wanted, found, node, key))

    def _variable(
        self, variable: Variable, found: Any, node: ir.Node, key: Key, state: Partial
    ) -> list[Partial]:
        model = self.model
        if variable in state.bound:
            earlier = state.bound[variable]
            if operands.are_equal(model, node, key, found, earlier):
                return [state]
            arrays = [operands.array_of(model, each) for each in (found, earlier)]
            if all(array is not None for array in arrays):
                return state.despite(f"{role(node, key)} is {contrast(*arrays)} as elsewhere")
            return state.despite(f"the {node.op_type} reads another tensor where {variable.name} belongs")
        schema = model.schema(node) if found is None else None
        if found is None and (schema is None or key not in schema.attributes or operands.is_input(node, key)):
            return []
        state = replace(state, bound={**state.bound, variable: found})
        if variable.constant and isinstance(found, ir.Value) and model.tensor(found) is None:
            return state.despite(f"{variable.name} is {why_variable(model, found)}")
        return [state]

    def _why_not_literal(self, wanted: Any, found: Any, node: ir.Node, key: Key) -> str:
        model = self.model
        if isinstance(found, ir.Value) and wanted is not None:
            if model.tensor(found) is None:
                return f"{role(node, key)} is {why_variable(model, found)}"
            if isinstance(wanted, int | float) and node.op_type in _BROADCASTING:
                if (array := one_number(model, found)) is None:
                    return f"{role(node, key)} is not a single number"
                if is_close(array.flat[0].item(), wanted, array.dtype):
                    return why_enlarges(model, node, found)
                return f"{role(node, key)} is {contrast(array.flat[0], wanted)}"
        if operands.are_equal(model, node, key, found, wanted, rounded=True):
            return ""
        if wanted is None:
            return f"{role(node, key)} is given, which the pattern leaves out"
        array = operands.array_of(model, found)
        if array is None and found is not None:
            return f"{role(node, key)} is not the pattern's"
        return f"{role(node, key)} is {contrast(array, wanted)}"

    def _product(self, wanted: Product, node: ir.Node, state: Partial) -> Iterator[Partial]:
        # Operations come first: they rule out most, and they bind the variables.
        factors = sorted(wanted.factors, key=lambda factor: not isinstance(factor.item, Operation))
        for found in self._readings_of(node, len(factors) + products.MOST_NUMBERS):
            if len(found.factors) < len(factors):
                continue
            for start in replace(state, nodes=state.nodes + found.nodes).despite(found.miss):
                yield from self._factors(
                    factors, list(found.factors), wanted.coefficient * found.coefficient, start
                )

    def _readings_of(self, node: ir.Node, room: int) -> list[Product]:
        """The smallest first, so that a variable stands for as much as it can."""
        if (node, room) not in self._readings:
            found = list(islice(products.readings(self.model, node, room), _MOST_READINGS + 1))
            if len(found) > _MOST_READINGS:
                raise TooManyWays
            self._readings[node, room] = sorted(found, key=lambda product: (len(product.nodes), product.miss))
        return self._readings[node, room]

    def _factors(
        self, wanted: list[Factor], found: list[Factor], coefficient: float, state: Partial
    ) -> Iterator[Partial]:
        if not wanted:
            if (miss := products.why_other_coefficient(self.model, found, coefficient)) is not None:
                yield from state.despite(miss)
            return
        for at, factor in enumerate(found):
            if factor.power == wanted[0].power and factor not in found[:at]:
                key = "B" if factor.item is factor.reader.inputs[-1] else "A"
                for further in self._operand(wanted[0].item, factor.item, factor.reader, key, state):
                    yield from self._factors(wanted[1:], found[:at] + found[at + 1 :], coefficient, further)
