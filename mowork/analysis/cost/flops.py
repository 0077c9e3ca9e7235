"""How many arithmetic operations a node does, from its shapes. A multiply-add is two, and includes the bias."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

Sizes = tuple[int, ...]


class Uncounted(Exception):
    """The argument says why."""


NO_FORMULA, NO_SHAPE = "no formula", "sizes unknown"


@dataclass
class Call:
    """A node with the shapes of one run. None is a shape that is not known."""

    node: ir.Node
    inputs: Sequence[Sizes | None]
    outputs: Sequence[Sizes | None]

    def shape(self, slot: int = 0) -> Sizes:
        return _known(self.inputs[slot])

    def size(self, slot: int = 0) -> int:
        return prod(self.shape(slot))

    def has(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.node.inputs[slot] is not None

    def attribute(self, key: str, default: Any = None) -> Any:
        return self.node.attributes[key].value if key in self.node.attributes else default

    @property
    def result(self) -> int:
        """The number of elements in the first output."""
        return prod(_known(self.outputs[0]))


def count_flops(call: Call) -> int:
    """Raises Uncounted."""
    formula = _FORMULAS.get(call.node.domain, {}).get(call.node.op_type)
    if formula is None:
        raise Uncounted(NO_FORMULA)
    try:
        return formula(call)
    except (LookupError, TypeError, ValueError, ZeroDivisionError):  # A malformed node.
        raise Uncounted(NO_FORMULA) from None


def _known(shape: Sizes | None) -> Sizes:
    if shape is None:
        raise Uncounted(NO_SHAPE)
    return shape


Formula = Callable[[Call], int]
_SOFTMAX, _LAYER_NORM, _RMS_NORM = 5, 7, 4


def _per_output(count: int) -> Formula:
    return lambda call: count and count * call.result


def _per_input(count: int) -> Formula:
    return lambda call: count * call.size()


def _convolution(weight: int) -> Formula:
    return lambda call: 2 * call.result * prod(call.shape(weight)[1:])


def _matrix_product(call: Call) -> int:
    is_transposed = call.attribute("transA") and len(call.shape()) > 1
    inner = (0 if call.attribute("transBatchA") else -2) if is_transposed else -1
    return 2 * call.result * call.shape()[inner]


def _einsum(call: Call) -> int:
    terms = call.attribute("equation").replace(" ", "").partition("->")[0].split(",")
    if len(terms) > 2:  # It depends on the order of contraction.
        raise Uncounted(NO_FORMULA)
    lengths: dict[str, int] = {}
    batches = []
    for slot, term in enumerate(terms):
        head, _, tail = term.partition("...")
        shape, end = call.shape(slot), len(call.shape(slot)) - len(tail)
        batches.append(shape[len(head) : end])
        for letter, length in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            lengths[letter] = max(length, lengths.get(letter, 0))
    steps = prod(lengths.values()) * prod(np.broadcast_shapes(*batches))
    return steps * (len(terms) - 1 + (steps > call.result))


def _recurrent(per_unit: int) -> Formula:
    """`per_unit` is what the gates' activations and the state's update take, for each hidden unit."""

    def formula(call: Call) -> int:
        units = call.shape(1)[0] * call.attribute("hidden_size", call.shape(2)[-1])
        return prod(call.shape()[:2]) * (2 * (call.size(1) + call.size(2)) + per_unit * units)

    return formula


def _attention(past: int, heads: str) -> Formula:
    def formula(call: Call) -> int:
        query = call.shape()
        keys = call.shape(1)[-2] + (call.shape(past)[-2] if call.has(past) else 0)
        if len(call.shape(1)) > 4:  # Packed.
            raise Uncounted(NO_FORMULA)
        rows = prod(query[:-1]) * (call.attribute(heads) if len(query) == 3 else 1)
        return keys * (2 * (call.size() + call.result) + _SOFTMAX * rows)

    return formula


def _projected_attention(past: int) -> Formula:
    """ONNX Runtime's, which includes the three projections."""

    def formula(call: Call) -> int:
        batch, length, _ = call.shape()
        query, _, value = call.attribute("qkv_hidden_sizes", [call.shape(1)[1] // 3] * 3)
        keys = length + (call.shape(past)[-2] if call.has(past) else 0)
        per_key = 2 * (query + value) + _SOFTMAX * call.attribute("num_heads")
        return batch * length * (2 * call.size(1) + keys * per_key)

    return formula


def _pool(call: Call) -> int:
    return call.result * prod(call.attribute("kernel_shape"))


def _resize(call: Call) -> int:
    taps = {"nearest": 0, "linear": 2, "bilinear": 2, "cubic": 4}[call.attribute("mode", "nearest")]
    if not taps:
        return 0
    if call.attribute("antialias"):
        raise Uncounted(NO_FORMULA)
    axes = sum(old != new for old, new in zip(call.shape(), _known(call.outputs[0]), strict=True))
    return axes and 2 * taps**axes * call.result


def _scatter(call: Call) -> int:
    return 0 if call.attribute("reduction", "none") == "none" else call.size(2)


def _table(formulas: dict[str, Formula]) -> dict[str, Formula]:
    return {operator: formula for operators, formula in formulas.items() for operator in operators.split()}


_STANDARD = {
    # These only move, choose or make values.
    "Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Gather GatherND GatherElements Pad Tile "
    "Expand Shape Size DepthToSpace SpaceToDepth Identity Dropout Cast CastLike Constant ConstantOfShape Where "
    "Range OneHot Trilu EyeLike Compress NonZero ReverseSequence CenterCropPad MaxUnpool TensorScatter "
    "SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence "
    "ConcatFromSequence Optional OptionalGetElement OptionalHasElement": _per_output(0),
    "Add Sub Mul Div Mod Pow Neg Abs Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf Sin Cos Tan Asin Acos "
    "Atan Sinh Cosh Tanh Asinh Acosh Atanh Relu ThresholdedRelu Equal Less LessOrEqual Greater GreaterOrEqual "
    "And Or Xor Not IsNaN IsInf BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot CumSum": _per_output(1),
    "Clip LeakyRelu PRelu Shrink BatchNormalization QuantizeLinear DequantizeLinear": _per_output(2),
    "Softplus Softsign RotaryEmbedding": _per_output(3),
    "Sigmoid HardSigmoid Elu Selu Celu DynamicQuantizeLinear": _per_output(4),
    "HardSwish Swish Mish Gelu": _per_output(5),
    "Softmax LogSoftmax": _per_output(_SOFTMAX),
    "LayerNormalization InstanceNormalization GroupNormalization": _per_output(_LAYER_NORM),
    "RMSNormalization SimplifiedLayerNormalization": _per_output(_RMS_NORM),
    "MeanVarianceNormalization": _per_output(_LAYER_NORM - 2),
    "LpNormalization": _per_output(3),
    "LRN": lambda call: call.result * (2 * call.attribute("size") + 4),
    "Sum Max Min": lambda call: (len(call.inputs) - 1) * call.result,
    "Mean": lambda call: len(call.inputs) * call.result,
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceLogSum ArgMax ArgMin Hardmax "
    "GlobalAveragePool GlobalMaxPool": _per_input(1),
    "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp GlobalLpPool": _per_input(2),
    "MaxPool AveragePool": _pool,
    "LpPool": lambda call: 2 * _pool(call),
    "Resize Upsample": _resize,
    "Scatter ScatterElements ScatterND": _scatter,
    "Conv ConvInteger": _convolution(1),
    "QLinearConv": _convolution(3),
    "ConvTranspose": lambda call: 2 * call.size() * prod(call.shape(1)[1:]),
    "MatMul Gemm MatMulInteger QLinearMatMul": _matrix_product,
    "Einsum": _einsum,
    "RNN": _recurrent(1),
    "GRU": _recurrent(14),
    "LSTM": _recurrent(18),
    "Attention": _attention(4, "q_num_heads"),
}
_ONNX_RUNTIME = {
    "FusedConv NhwcConv": _convolution(1),
    "QLinearConv": _convolution(3),
    "FusedMatMul FusedGemm QGemm MatMulNBits MatMulBnb4 MatMulInteger16 MatMulIntegerToFloat "
    "DynamicQuantizeMatMul": _matrix_product,
    "DynamicQuantizeLSTM": _recurrent(18),
    "Attention": _projected_attention(4),
    "QAttention": _projected_attention(8),
    "MultiHeadAttention": _attention(6, "num_heads"),
    "QLinearConcat QLinearWhere": _per_output(0),
    "QLinearAdd QLinearMul": _per_output(1),
    "QuantizeLinear DequantizeLinear QLinearLeakyRelu GatherBlockQuantized": _per_output(2),
    "RotaryEmbedding": _per_output(3),
    "QLinearSigmoid": _per_output(4),
    "Gelu FastGelu QuickGelu": _per_output(5),
    "BiasGelu": _per_output(6),
    "QLinearSoftmax": _per_output(_SOFTMAX),
    "SkipLayerNormalization": _per_output(_LAYER_NORM + 1),
    "SkipSimplifiedLayerNormalization": _per_output(_RMS_NORM + 1),
    "EmbedLayerNormalization": _per_output(_LAYER_NORM + 2),
    "QLinearGlobalAveragePool QLinearReduceMean": _per_input(1),
    "QLinearAveragePool": _pool,
}
_FORMULAS = {"": _table(_STANDARD), "com.microsoft": _table(_ONNX_RUNTIME)}
