"""The built-in rewrites, in the order in which they apply."""

from mowork.rewrites.algebra import algebra
from mowork.rewrites.cleanup import cleanup
from mowork.rewrites.clip import clip
from mowork.rewrites.cut import cut
from mowork.rewrites.float16 import float16
from mowork.rewrites.fold_batchnorm import fold_batchnorm
from mowork.rewrites.fold_constants import fold_constants
from mowork.rewrites.fold_preprocessing import fold_preprocessing
from mowork.rewrites.fold_shapes import fold_shapes
from mowork.rewrites.fuse_layers import fuse_layers
from mowork.rewrites.gelu import gelu
from mowork.rewrites.hard_swish import hard_swish
from mowork.rewrites.input_format import input_format
from mowork.rewrites.int8 import int8
from mowork.rewrites.l2_norm import l2_norm
from mowork.rewrites.layer_norm import layer_norm
from mowork.rewrites.mean_std import mean_std
from mowork.rewrites.merge_repeats import merge_repeats
from mowork.rewrites.merge_reshapes import merge_reshapes
from mowork.rewrites.opset import opset
from mowork.rewrites.prelu import prelu
from mowork.rewrites.relu1 import relu1
from mowork.rewrites.remove_preprocessor import remove_preprocessor
from mowork.rewrites.resize import resize
from mowork.rewrites.sizes import sizes

BUILT_IN = (
    opset,
    sizes,
    cut,
    cleanup,
    remove_preprocessor,
    fold_constants,
    fold_shapes,
    merge_repeats,
    merge_reshapes,
    algebra,
    relu1,
    clip,
    gelu,
    layer_norm,
    hard_swish,
    prelu,
    l2_norm,
    fold_batchnorm,
    fuse_layers,
    mean_std,
    resize,
    input_format,
    fold_preprocessing,
    int8,
    float16,
)
