"""Products as flat lists of factors, so that their order, grouping and spelling do not matter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine.edit import Operation
from mowork.engine.patterns.numbers import contrast, is_close, one_number, why_enlarges
from mowork.engine.refusals import why_variable
from mowork.graph import ARITHMETIC, Snapshot, is_op, reachable

OPERATORS = ("Mul", "Div", "Reciprocal", "Neg", "Pow")
MOST_NUMBERS = 3
"""How many numbers, signs and reciprocals a model's product may have beside the pattern's factors."""
_POWERS = {"Mul": (1, 1), "Div": (1, -1), "Reciprocal": (-1,), "Neg": (1,)}
_EXPONENTS = (2, 3)
_KEEPING_TYPE = (*ARITHMETIC, "Reciprocal", "Neg", "Sqrt", "Erf", "Tanh", "Relu", "Clip", "Min", "Max")


@dataclass(frozen=True)
class Factor:
    item: Any
    """A part of the pattern, or a tensor of the model."""
    power: int
    """1, or -1 for a divisor."""
    reader: Any = None


@dataclass(frozen=True)
class Product:
    factors: tuple[Factor, ...] = ()
    coefficient: float = 1.0
    nodes: tuple[ir.Node, ...] = ()
    miss: str = ""

    def __mul__(self, other: "Product") -> "Product":
        coefficient = self.coefficient * other.coefficient
        return Product(
            self.factors + other.factors, coefficient, self.nodes + other.nodes, self.miss or other.miss
        )


def is_product(item: Any) -> bool:
    if not isinstance(item, Operation) or item.domain or item.attributes:
        return False
    if item.op_type == "Pow":
        return (
            len(item.inputs) == 2 and isinstance(item.inputs[1], int | float) and item.inputs[1] in _EXPONENTS
        )
    return len(item.inputs) == len(_POWERS.get(item.op_type, ())) > 0


def flatten(item: Any, power: int = 1) -> Product:
    """A pattern's product, with its numbers gathered in the coefficient."""
    if isinstance(item, int | float | np.number) and item and math.isfinite(item):
        return Product(coefficient=float(item) ** power)
    if not is_product(item):
        return Product((Factor(item, power),))
    if item.op_type == "Pow":
        operands = [(item.inputs[0], 1)] * int(item.inputs[1])
    else:
        operands = list(zip(item.inputs, _POWERS[item.op_type], strict=True))
    product = Product(coefficient=-1.0 if item.op_type == "Neg" else 1.0)
    for operand, own in operands:
        product *= flatten(operand, power * own)
    return product


def holds_floats(model: Snapshot, value: ir.Value) -> bool:
    """Integers may not be regrouped, as their division rounds. In a function, only constants state a type."""

    def operands(value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        return [v for v in node.inputs if v is not None] if node and is_op(node, *_KEEPING_TYPE) else []

    dtype = model.dtype(value) or next(
        filter(None, map(model.dtype, islice(reachable([value], operands), 40))), None
    )
    return dtype is not None and dtype.is_floating_point()


def readings(model: Snapshot, node: ir.Node, room: int, power: int = 1) -> Iterator[Product]:
    """Each way to read the node as a product of at most `room` nodes. Any factor may be a product itself."""
    if not room or not is_op(node, *OPERATORS) or node.attributes:
        return
    start = Product((), -1.0 if node.op_type == "Neg" else 1.0, (node,))
    if node.op_type != "Pow":
        operands = [
            Factor(v, power * own, node) for v, own in zip(node.inputs, _POWERS[node.op_type], strict=False)
        ]
        yield from _extended(model, start, operands, room)
    elif (exponent := node.inputs[-1]) and (array := one_number(model, exponent)) is not None:
        for wanted in _EXPONENTS:
            wrong = "" if array.flat[0] == wanted else f"the exponent is {contrast(array.flat[0], wanted)}"
            miss = wrong or why_enlarges(model, node, exponent)
            yield Product((Factor(node.inputs[0], power, node),) * wanted, 1.0, (node,), miss)


def _extended(model: Snapshot, product: Product, operands: list[Factor], room: int) -> Iterator[Product]:
    if not operands:
        yield product
        return
    first, *rest = operands
    yield from _extended(model, product * Product((first,)), rest, room)
    node = first.item.producer()
    if node is not None and node.graph is first.reader.graph:
        for inner in readings(model, node, room - len(product.nodes), first.power):
            yield from _extended(model, product * inner, rest, room)


def why_other_coefficient(model: Snapshot, rest: list[Factor], wanted: float) -> str | None:
    """Empty if the factors that are left multiply to `wanted`; None if they are nothing like it."""
    arrays = [one_number(model, factor.item) for factor in rest]
    name = "the divisor" if rest and rest[0].power < 0 else "the factor"
    numbers = [array for array in arrays if array is not None]
    if len(numbers) < len(rest):
        if len(rest) > 1 or abs(wanted) == 1:
            return None
        is_constant = model.tensor(rest[0].item) is not None
        return f"{name} is {'not a single number' if is_constant else why_variable(model, rest[0].item)}"
    if not rest:
        return "" if wanted == 1 else f"the factor {wanted:.4g} is missing"
    with np.errstate(all="ignore"):
        found = float(np.prod([np.float64(a.flat[0]) ** f.power for a, f in zip(numbers, rest, strict=True)]))
    if is_close(found, wanted, numbers[0].dtype, is_derived=len(rest) > 1 or rest[0].power < 0):
        return next(filter(None, (why_enlarges(model, factor.reader, factor.item) for factor in rest)), "")
    if len(rest) > 1:
        return f"the factors multiply to {contrast(found, wanted)}"
    return f"{name} is {contrast(numbers[0].flat[0], wanted ** rest[0].power)}"
