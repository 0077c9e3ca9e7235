"""A Conv or ConvTranspose: what can be folded into it, and its weights afterwards."""

from math import ceil

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression, Operation
from mowork.graph import Snapshot, name
from mowork.rewrites.reasons import why_variable

# The most error, in normalised units, that subtracting a mean inside the sum rather than before it may add.
_CANCELLATION = 2.0**-13


def kernel_shape(model: Snapshot, conv: ir.Node) -> tuple[int, ...] | None:
    weights = conv.inputs[1]
    shape = None if weights is None else model.shape(weights)
    lengths = tuple(length for length in shape or () if isinstance(length, int))
    return lengths if lengths == shape and len(lengths) >= 3 else None


def input_channels(conv: ir.Node, kernel: tuple[int, ...]) -> int:
    return kernel[0] if conv.op_type == "ConvTranspose" else kernel[1] * conv.attributes.get_int("group", 1)


def not_constant(model: Snapshot, value: ir.Value) -> str:
    return f"{name(value)!r} is {why_variable(model, value)}"


def why_unfoldable(model: Snapshot, conv: ir.Node) -> str:
    varying = [value for value in conv.inputs[1:] if value is not None and model.tensor(value) is None]
    return not_constant(model, varying[0]) if varying else ""


class Convolution:
    def __init__(self, model: Snapshot, node: ir.Node) -> None:
        self._model, self.node = model, node
        self._weights = np.asarray(model.constant(node.inputs[1]))
        self._groups = node.attributes.get_int("group", 1)
        self._is_transposed = node.op_type == "ConvTranspose"
        self.dtype, self.rank = self._weights.dtype, self._weights.ndim
        self._epsilon = float(ir.DataType.from_numpy(self.dtype).eps)
        self.channels = input_channels(node, self._weights.shape)

    def can_reorder(self, order: np.ndarray) -> bool:
        """A channel cannot move to another group's filters."""
        per_group = self.channels // self._groups
        return np.array_equal(order // per_group, np.arange(self.channels) // per_group)

    def why_mean_stays(self, offset: np.ndarray) -> str:
        """`offset` is what has been added to the input, with the input's rank."""
        if self._is_transposed:
            return (
                "the outputs of a ConvTranspose sum different numbers of pixels, so no one bias can hold it"
            )
        if self._pads():
            return "the Conv pads with zeros, so in its bias the mean would change the border"
        if offset.size != offset.shape[1]:
            return "a bias cannot hold a mean image"
        if np.abs(offset).max() * self._epsilon > _CANCELLATION:
            return f"in a bias, {self.dtype} would lose too much of the picture beside it"
        return ""

    def _pads(self) -> bool:
        attributes, kernel = self.node.attributes, self._weights.shape[2:]
        if not attributes.get_string("auto_pad", "NOTSET").startswith("SAME"):
            return any(attributes.get_ints("pads", ()))
        if max(kernel) == 1:
            return False
        strides, dilations = (attributes.get_ints(key, [1] * len(kernel)) for key in ("strides", "dilations"))
        shape = self.node.inputs[0] and self._model.shape(self.node.inputs[0])
        return not shape or any(
            not isinstance(n, int) or (ceil(n / stride) - 1) * stride + (k - 1) * dilation + 1 > n
            for n, k, stride, dilation in zip(shape[2:], kernel, strides, dilations, strict=True)
        )

    def folded(
        self, x: Expression, order: np.ndarray, scale: np.ndarray, offset: np.ndarray
    ) -> Operation | None:
        """This layer on `x`, where channel c was scale[c] * x[order[c]] + offset[c].

        None if the weights' type cannot hold the result.
        """
        exact = self._by_channel(self._weights.astype(np.float64))
        scaled = exact * scale[:, None, None]
        with np.errstate(over="ignore"):
            rounded = scaled.astype(self.dtype)
        # Small float16 weights fall into subnormals, which have few digits.
        lost = np.abs(rounded.astype(np.float64) - scaled).max(axis=(1, 2))
        if not (lost <= np.abs(scaled).max(axis=(1, 2)) * self._epsilon).all():
            return None
        weights = self._from_channels(rounded[np.argsort(order)])
        bias: object = self.node.inputs[2] if len(self.node.inputs) > 2 else None
        if offset.any():
            sums = (exact.sum(axis=2) * offset[:, None]).reshape(self._groups, -1, exact.shape[1]).sum(axis=1)
            old = self._model.constant(bias) if isinstance(bias, ir.Value) else None
            bias = (sums.ravel() + (0 if old is None else old.astype(np.float64))).astype(self.dtype)
        unchanged = np.array_equal(weights, self._weights)
        inputs: list = [x, self.node.inputs[1] if unchanged else weights, *([] if bias is None else [bias])]
        return Operation(self.node.op_type, tuple(inputs), dict(self.node.attributes))

    def _by_channel(self, weights: np.ndarray) -> np.ndarray:
        """[input channel, filter of its group, tap]"""
        if self._is_transposed:
            return weights.reshape(*weights.shape[:2], -1)
        grouped = weights.reshape(self._groups, len(weights) // self._groups, weights.shape[1], -1)
        return grouped.swapaxes(1, 2).reshape(self.channels, len(weights) // self._groups, -1)

    def _from_channels(self, weights: np.ndarray) -> np.ndarray:
        if not self._is_transposed:
            weights = weights.reshape(self._groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        return np.ascontiguousarray(weights).reshape(self._weights.shape)
