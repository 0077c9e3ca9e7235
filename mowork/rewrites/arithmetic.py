"""Add, Sub, Mul and Div by a constant: the nodes that a normalisation is made of."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.engine import Constant, Expression, Operation, op
from mowork.graph import ARITHMETIC, Snapshot, is_op
from mowork.samples.normalization import Normalization

OPERATOR_OF_TERM = {"divisor": "Div", "mean": "Sub", "std": "Div", "multiplier": "Mul"}
_FUNCTIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@dataclass(frozen=True, eq=False)
class Arithmetic:
    op_type: str
    constant: np.ndarray
    constant_first: bool = False
    constant_name: str = ""
    name: str = ""
    """For the node that `build` makes. Names do not count in a comparison."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Arithmetic):
            return NotImplemented
        same_operator = (self.op_type, self.constant_first) == (other.op_type, other.constant_first)
        return same_operator and np.array_equal(self.constant, other.constant)

    @property
    def scales(self) -> bool:
        return self.op_type in ("Mul", "Div")

    @property
    def normalizes(self) -> bool:
        """Whether it is a·x + b with finite numbers and a ≠ 0."""
        if self.scales and (not self.constant.all() or (self.op_type == "Div" and self.constant_first)):
            return False
        return bool(np.isfinite(self.constant).all())

    def apply(self, x: np.ndarray) -> np.ndarray:
        operands = (x, self.constant.astype(x.dtype))
        return _FUNCTIONS[self.op_type](*(operands[::-1] if self.constant_first else operands))

    def build(self, x: Expression) -> Operation:
        operands = (x, Constant(self.constant, self.constant_name))
        return op(self.op_type, *(operands[::-1] if self.constant_first else operands), name=self.name)


def stored_operand(node: ir.Node) -> ir.Value | None:
    """The input of an Add, Sub, Mul or Div that is an initializer or a Constant's, even an overridable one."""
    operands = filter(None, node.inputs[::-1] if is_op(node, *ARITHMETIC) else ())
    return next((v for v in operands if v.is_initializer() or is_op(v.producer(), "Constant")), None)


def read_arithmetic(model: Snapshot, node: ir.Node) -> Arithmetic | None:
    """None unless `node` is an Add, Sub, Mul or Div with a constant on one side."""
    constant = model.constant(operand := stored_operand(node))
    return None if constant is None else Arithmetic(node.op_type, constant, operand is not node.inputs[-1])


def as_chain(normalization: Normalization) -> tuple[Arithmetic, ...]:
    terms = normalization.terms()
    return tuple(Arithmetic(OPERATOR_OF_TERM[key], np.ravel(term)) for key, term in terms.items())


def as_normalization(chain: Iterable[Arithmetic]) -> Normalization:
    """A chain whose constants are one number, or one per channel, as one (x / divisor - mean) / std."""
    divisor, mean, std = 1.0, np.zeros(1), np.ones(1)
    for each in chain:
        numbers = each.constant.astype(np.float64).ravel()
        if each.scales:
            factor = numbers if each.op_type == "Div" else 1 / numbers
            if np.ptp(numbers) == 0 and not mean.any():
                divisor *= factor[0]
            else:
                std = std * factor
        else:
            mean = mean + numbers * std * (1 if each.op_type == "Sub" else -1)
            std = -std if each.op_type == "Sub" and each.constant_first else std
    return Normalization(_rounded([divisor])[0], _rounded(mean), _rounded(std))


def zero_pixel(chain: Iterable[Arithmetic]) -> tuple[float, ...]:
    """The pixel that the chain turns into zero."""
    normalization = as_normalization(chain)
    assert isinstance(normalization.mean, tuple)
    return _rounded(mean * normalization.divisor for mean in normalization.mean)


def gain(chain: Iterable[Arithmetic]) -> float:
    """The most by which the chain multiplies an error."""
    normalization = as_normalization(chain)
    return 1 / abs(normalization.divisor * min(normalization.std, key=abs))


def _rounded(numbers: Iterable[float]) -> tuple[float, ...]:
    """To the digits that float32 holds, so that 1 / float32(2 / 255) reads 127.5."""
    return tuple(float(f"{number:.7g}") + 0.0 for number in numbers)
