"""Kinds of operators that need fewer probes than the rest."""

from collections.abc import Sequence

import onnx_ir as ir

from mowork.graph import ARITHMETIC, is_op

SELECTING = ("Min", "Max", "Clip", "Relu", "Abs", "Neg", "Where", "Not", "And", "Or", "Xor")
ORDERING = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_ELEMENTWISE = (
    *ARITHMETIC,
    *SELECTING,
    *("Identity", "Dropout", "Cast", "CastLike", "Sum", "Mean", "Pow", "Mod", "Reciprocal", "Sqrt"),
    *("Exp", "Log", "Erf", "Sin", "Cos", "Tanh", "Sigmoid", "Softplus", "Softsign", "LeakyRelu", "PRelu"),
    *("Elu", "Selu", "Celu", "Gelu", "Mish", "HardSigmoid", "HardSwish", "ThresholdedRelu", "Shrink"),
    *("IsNaN", "IsInf", "Round", "Floor", "Ceil", "Sign", "Equal", *ORDERING),
)
LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "BatchNormalization")


def is_elementwise(nodes: Sequence[ir.Node]) -> bool:
    return all(is_op(node, *_ELEMENTWISE) for node in nodes)


def is_size_free(nodes: Sequence[ir.Node]) -> bool:
    """Whether none of these operators takes a size or an axis to work along."""
    return all(is_op(node, *_ELEMENTWISE, *LAYERS, "Transpose") for node in nodes)
