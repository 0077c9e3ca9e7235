"""How a tensor stands for real numbers: as a narrow float, or as integers with a scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from mowork.analysis.error import is_float
from mowork.analysis.numeric.precision.narrow_types import is_conversion, is_quantised
from mowork.analysis.numeric.trace import Trace
from mowork.graph import Snapshot, is_op, name, reachable
from mowork.graph.traits import COPYING
from mowork.runtime.effect import MASK, is_real

_KEEPS_SCALE = (*COPYING, "Pad", "MaxPool", "NhwcMaxPool", "Resize", "DepthToSpace", "SpaceToDepth")
_Scaling = tuple[ir.Node, ir.Value | None, ir.Value | None]
"""The node that states a scale and a zero point, and those two."""


@dataclass(frozen=True, eq=False)
class Encoding:
    dtype: np.dtype
    scale: np.ndarray | None = None
    zero: np.ndarray | float = 0.0
    axis: int = 1
    block: int = 0

    def __str__(self) -> str:
        if self.scale is None:
            return self.dtype.name
        if self.scale.size > 1:
            return f"{self.dtype.name} with {self.scale.size:,} scales"
        return (
            f"{self.dtype.name} with scale {self.scale.item():.4g} and zero point {np.ravel(self.zero)[0]:g}"
        )

    def decode(self, values: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return widened(values)
        scale, zero = self._spread(values)
        return np.asarray((values.astype(np.float32) - zero) * scale)

    def encode(self, real: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            if self.scale is None:
                if is_float(self.dtype) and self.dtype.itemsize < 4 and real.min(initial=0) < MASK:
                    real = np.maximum(real, float(ml_dtypes.finfo(self.dtype).min))  # As converters do.
                return real.astype(self.dtype, copy=False)
            scale, zero = self._spread(real)
            steps = real / scale if is_float(self.dtype) else np.rint(real / scale)
            return np.asarray(np.clip(steps + zero, *self._limits())).astype(self.dtype)

    def saturated(self, real: np.ndarray) -> int:
        """How many of these values lie beyond what it can hold."""
        if self.scale is None and not (is_float(self.dtype) and self.dtype.itemsize < 4):
            return 0
        scale, zero = (1, 0) if self.scale is None else self._spread(real)
        low, high = self._limits()
        below = (real < (low - 0.5 - zero) * scale) & (real > MASK)
        return int(np.count_nonzero(below | (real > (high + 0.5 - zero) * scale)))

    def _limits(self) -> tuple[float, float]:
        info = ml_dtypes.finfo(self.dtype) if is_float(self.dtype) else ml_dtypes.iinfo(self.dtype)
        return float(info.min), float(info.max)

    def _spread(self, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def spread(array: Any) -> np.ndarray:
            array = np.asarray(array, np.float32)
            if array.size == 1:
                return array.reshape(())
            if self.block:
                return array.take(np.arange(like.shape[self.axis]) // self.block, self.axis)
            return array.reshape([-1 if axis == self.axis % like.ndim else 1 for axis in range(like.ndim)])

        return spread(self.scale), spread(self.zero)


def widened(values: Any) -> Any:
    is_narrow = is_real(values) and is_float(values.dtype) and values.itemsize < 4
    return values.astype(np.float32) if is_narrow else values


def encoding(trace: Trace, tensor: str, dtype: np.dtype | None = None) -> Encoding | None:
    """None if the type is neither given nor known. A dynamic scale is read from the trace."""
    model, value = trace.model, trace.model.value(tensor)
    if dtype is None and (stated := model.dtype(value)):
        dtype = stated.numpy()
    if dtype is not None and dtype.kind in "OUSb":
        return None
    is_wide = dtype is not None and dtype.itemsize > (1 if is_float(dtype) else 4)
    if is_wide or not (scaling := _scaling(model, value)) or scaling[1] is None:
        return None if dtype is None else Encoding(dtype)
    node, scale, zero = scaling[0], _array(trace, scaling[1]), _array(trace, scaling[2])
    # Integer products scale their weights by column, and convolutions theirs by output channel.
    usual = 1 if "izeLinear" in node.op_type else 0 if "Conv" in node.op_type else -1
    axis = 0 if node.attributes.get_int("transB") else node.attributes.get_int("axis", usual)
    dtype = dtype or (np.dtype(np.uint8) if zero is None else zero.dtype)
    return Encoding(
        dtype, scale, 0.0 if zero is None else zero, axis, node.attributes.get_int("block_size", 0)
    )


def storage(trace: Trace, tensor: str) -> Encoding | None:
    """The narrowest encoding that the tensor was converted through."""
    chain = [trace.model.value(tensor)]
    while (node := chain[-1].producer()) and is_conversion(trace.model, node) and node.inputs[0]:
        chain.append(node.inputs[0])
    found = filter(None, (encoding(trace, name(value)) for value in chain))
    return min(found, key=lambda each: each.dtype.itemsize, default=None)


def is_scaled(model: Snapshot, value: ir.Value) -> bool:
    """Whether it holds small integers that stand for real numbers."""
    dtype = model.dtype(value)
    return (dtype is None or dtype.itemsize < 4) and _scaling(model, value) is not None


def real_values(trace: Trace, tensor: str, values: Any) -> Any:
    """What the tensor's `values` stand for, in float32 at least."""
    if not is_real(values):
        return values
    for node, slot in trace.model.value(tensor).uses():
        if node.op_type == "MatMulNBits" and slot == 1:
            return _unpacked(trace, node, values)
    found = encoding(trace, tensor, values.dtype)
    return found.decode(values) if found else values


def _array(trace: Trace, value: ir.Value | None) -> np.ndarray | None:
    if value is None:
        return None
    weight = trace.model.weight(value)
    return trace.fetch([name(value)])[name(value)] if weight is None else weight.numpy()


def _slot(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def _scaling(model: Snapshot, value: ir.Value) -> _Scaling | None:
    """From the operator that made the integers, or else from one that reads them."""
    source = value
    while (maker := source.producer()) and maker.op_type in _KEEPS_SCALE and maker.inputs[0]:
        source = maker.inputs[0]
    if maker and not source.index():
        if maker.op_type == "DynamicQuantizeLinear":
            return maker, maker.outputs[1], maker.outputs[2]
        first = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7, "QLinearWhere": 7}.get(maker.op_type)
        if first is None and maker.op_type.startswith("QLinear"):
            first = 6 if len(maker.inputs) > 5 else 3
        if first is not None:
            return maker, _slot(maker, first), _slot(maker, first + 1)
        if is_quantised(maker):
            return None

    def moved(tensor: ir.Value) -> list[ir.Value]:
        return [v for n, slot in tensor.uses() if n.op_type in _KEEPS_SCALE and not slot for v in n.outputs]

    for node, slot in (use for tensor in reachable([value], moved) for use in tensor.uses()):
        if node.op_type in ("MatMulInteger", "ConvInteger") and slot == 1:
            return node, _weight_scale(model, node), _slot(node, 3)
        if node.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")) and slot in (0, 3):
            return node, _slot(node, slot + 1), _slot(node, slot + 2)
    return None


def _weight_scale(model: Snapshot, node: ir.Node) -> ir.Value | None:
    """Dynamic quantisation multiplies the integer product by the product of both scales."""
    products = [
        m for cast in node.outputs[0].consumers() for m in cast.outputs[0].consumers() if is_op(m, "Mul")
    ]
    makers = [value.producer() for product in products for value in product.inputs if value]
    factors = [value for maker in makers if maker and is_op(maker, "Mul") for value in maker.inputs]
    return next((value for value in factors if model.weight(value) is not None), None)


def _unpacked(trace: Trace, node: ir.Node, packed: np.ndarray) -> np.ndarray:
    """The weights of ONNX Runtime's MatMulNBits, which keeps each column in blocks of a few bits a value."""
    rows, columns, block = (node.attributes.get_int(key, 1) for key in ("K", "N", "block_size"))
    bits = node.attributes.get_int("bits", 4)

    def unpack(array: np.ndarray) -> np.ndarray:
        fields = array.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
        return fields.reshape(columns, -1)

    scale, zero = (_array(trace, _slot(node, slot)) for slot in (2, 3))
    assert scale is not None
    zero = zero if zero is None or zero.dtype != np.uint8 else unpack(zero)
    zeros = 2.0 ** (bits - 1) if zero is None else zero.reshape(columns, -1)
    found = Encoding(packed.dtype, scale.reshape(columns, -1), zeros, 1, block)
    return found.decode(unpack(packed)[:, :rows]).T
