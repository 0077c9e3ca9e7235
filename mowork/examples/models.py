"""The example graphs, in ONNX's text format. `train.py` makes their weights."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

# The preprocessor is what tf2onnx makes of a TensorFlow detector's: a Loop that captures the batch, resizes
# one picture per turn, and also collects each picture's true shape.
SHAPES = """
shapes (uint8[batch, height, width, 3] image) => (float[batch, 10] probabilities)
<int64 forever = {9223372036854775807}, int64 zero = {0}, float two_over_255 = {0.00784313725},
 float centre = {1}, float one = {1}, float minus_one = {-1}>
{
  ["Preprocessor/ToFloat"] pixels = Cast <to = 1> (image)
  ["Preprocessor/map/Shape"] batch_shape = Shape (pixels)
  ["Preprocessor/map/count"] count = Gather (batch_shape, zero)
  ["Preprocessor/map/Less"] any = Less (zero, count)
  ["Preprocessor/map/while"] done, resized, true_shapes = Loop (forever, any, zero) <body = resize_one
    (int64 turn, bool going, int64 index) => (bool more, int64 next, float[3, 32, 32] small, int32[3] size)
    <int64 step = {1}, int64[1] first_axis = {0}, int64[4] target = {1, 3, 32, 32},
     int32[3] fixed_size = {32, 32, 3}>
    {
      ["Preprocessor/map/while/add"] next = Add (index, step)
      ["Preprocessor/map/while/Less"] more = Less (next, count)
      ["Preprocessor/map/while/index"] indices = Unsqueeze (index, first_axis)
      ["Preprocessor/map/while/read"] picture = Gather (pixels, indices)
      ["Preprocessor/map/while/Transpose"] planes = Transpose <perm = [0, 3, 1, 2]> (picture)
      ["Preprocessor/map/while/ResizeBilinear"] small_batch =
        Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (planes, , , target)
      ["Preprocessor/map/while/Squeeze"] small = Squeeze (small_batch, first_axis)
      ["Preprocessor/map/while/true_shape"] size = Identity (fixed_size)
    }>
  ["Preprocessor/mul"] scaled = Mul (two_over_255, resized)
  ["Preprocessor/sub"] normalised = Sub (scaled, centre)

  ["Features/stem/Conv"] stem_conv =
    Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (normalised, "stem.weight", "stem.bias")
  ["Features/stem/Minimum"] stem_min = Min (stem_conv, one)
  ["Features/stem/Maximum"] stem = Max (stem_min, minus_one)
  ["Features/block1/Conv"] block1_conv =
    Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (stem, "block1.weight", "block1.bias")
  ["Features/block1/Maximum"] block1_max = Max (block1_conv, minus_one)
  ["Features/block1/Minimum"] block1 = Min (block1_max, one)
  ["Features/block2/Conv"] block2_conv = Conv <pads = [1, 1, 1, 1]> (block1, "block2.weight", "block2.bias")
  ["Features/block2/add"] block2_sum = Add (block2_conv, block1)
  ["Features/block2/Minimum"] block2_min = Min (one, block2_sum)
  ["Features/block2/Maximum"] block2 = Max (minus_one, block2_min)

  ["Head/pool"] pooled = GlobalAveragePool (block2)
  ["Head/flatten"] features = Flatten (pooled)
  ["Head/dense"] logits = Gemm <transB = 1> (features, "head.weight", "head.bias")
  ["Head/Softmax"] probabilities = Softmax (logits)
}
"""

# With what exporters leave behind: an Identity, a dead node, and arithmetic on constants.
CLASSIFIER = """
classifier (float[batch, 3, 32, 32] image) => (float[batch, 10] probabilities)
<float zero = {0}, float six = {6}, int64[1] any_batch = {-1}, int64[1] channels = {24}>
{
  ["stem/conv"] stem_conv = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, "stem.weight")
  ["stem/norm"] stem_norm =
    BatchNormalization (stem_conv, "stem.scale", "stem.bias", "stem.mean", "stem.variance")
  ["stem/max"] stem_max = Max (stem_norm, zero)
  ["stem/min"] stem = Min (stem_max, six)
  ["block1/conv"] block1_conv = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (stem, "block1.weight")
  ["block1/norm"] block1_norm =
    BatchNormalization (block1_conv, "block1.scale", "block1.bias", "block1.mean", "block1.variance")
  ["block1/relu"] block1 = Relu (block1_norm)
  ["block2/conv"] block2_conv = Conv <pads = [1, 1, 1, 1]> (block1, "block2.weight")
  ["block2/norm"] block2_norm =
    BatchNormalization (block2_conv, "block2.scale", "block2.bias", "block2.mean", "block2.variance")
  ["block2/add"] block2_sum = Add (block2_norm, block1)
  ["block2/relu"] block2 = Relu (block2_sum)

  ["head/pool"] pooled = GlobalAveragePool (block2)
  ["head/shape"] flat_shape = Concat <axis = 0> (any_batch, channels)
  ["head/flatten"] features = Reshape (pooled, flat_shape)
  ["head/dropout"] kept = Identity (features)
  ["head/transpose"] columns = Transpose ("head.weight")
  ["head/matmul"] product = MatMul (kept, columns)
  ["head/add"] logits = Add (product, "head.bias")
  ["head/unused_argmax"] best = ArgMax <axis = 1> (logits)
  ["head/softmax"] probabilities = Softmax (logits)
}
"""

LOOKALIKES = """
lookalikes (float[1, 8] x, float[1] limit) => (float[1, 8] a, float[1, 8] b, float[1, 8] c, float[1, 8] d,
  float[1, 8] e, float[1, 8] f, float[1, 8] g)
<float one = {1}, float minus_one = {-1}, float six = {6}, float nearly_one = {0.999},
 float[8] mostly_ones = {1, 1, 1, 1, 1, 1, 1, 2}>
{
  ["a/Min"] a_half = Min (x, one)
  ["a/Max"] a = Max (a_half, minus_one)
  ["b/Max"] b_half = Max (minus_one, x)
  ["b/Min"] b = Min (one, b_half)
  ["c/Min"] c_half = Min (x, six)
  ["c/Max"] c = Max (c_half, minus_one)
  ["d/Min"] d_half = Min (x, minus_one)
  ["d/Max"] d = Max (d_half, one)
  ["e/Min"] e_half = Min (x, nearly_one)
  ["e/Max"] e = Max (e_half, minus_one)
  ["f/Min"] f_half = Min (x, limit)
  ["f/Max"] f = Max (f_half, minus_one)
  ["g/Min"] g_half = Min (x, mostly_ones)
  ["g/Max"] g = Max (g_half, minus_one)
}
"""


def shapes() -> onnx.ModelProto:
    return _trained(parse(SHAPES))


def classifier() -> onnx.ModelProto:
    return _trained(parse(CLASSIFIER))


def lookalikes() -> onnx.ModelProto:
    """Only `a` and `b` are Relu1."""
    return parse(LOOKALIKES)


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17], producer_name: "mowork">' + graph)


def _trained(model: onnx.ModelProto) -> onnx.ModelProto:
    with np.load(Path(__file__).with_name(f"{model.graph.name}.npz")) as weights:
        model.graph.initializer.extend(onnx.numpy_helper.from_array(weights[name], name) for name in weights)
    return model
