"""Scale a linear layer's weight, channel by channel."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mowork.graph import frozen
from mowork.graph.weights import empty_weight
from mowork.rewrites.reasons import setting

View = tuple[int, int, int, int]


def channel_view(layer: ir.Node, shape: Sequence[int]) -> View | None:
    """A shape for the weight in which axis 0 is the group and axis 2 the group's output channel."""
    groups = setting(layer, "group", 1)
    if len(shape) < 2 or 0 in shape or groups < 1 or shape[0] % groups:
        return None
    if layer.op_type == "Conv" or setting(layer, "transB"):
        return 1, 1, shape[0], -1
    return groups, shape[0] // groups, shape[1], -1


def scaled_weight(weight: ir.TensorProtocol, view: View, factors: np.ndarray) -> ir.LazyTensor:
    """With one factor for each place on the view's axes 0 and 2. It is computed when it is first needed."""
    dtype, shape = weight.dtype.numpy(), weight.shape.numpy()
    factor = factors.astype(np.promote_types(dtype, np.float32)).reshape(view[0], 1, view[2], 1)

    def scaled() -> ir.Tensor:
        result = empty_weight(shape, dtype)
        np.multiply(weight.numpy().reshape(view), factor, out=result.reshape(view), casting="unsafe")
        return frozen(result)

    return ir.LazyTensor(scaled, weight.dtype, ir.Shape(shape), cache=True)
