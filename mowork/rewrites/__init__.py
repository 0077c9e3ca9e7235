"""The built-in rewrites, in the order in which they apply."""

from mowork.rewrites.cleanup import cleanup
from mowork.rewrites.clip import clip
from mowork.rewrites.cut import cut
from mowork.rewrites.float16 import float16
from mowork.rewrites.fold_batchnorm import fold_batchnorm
from mowork.rewrites.fold_constants import fold_constants
from mowork.rewrites.fold_preprocessing import fold_preprocessing
from mowork.rewrites.input_format import input_format
from mowork.rewrites.int8 import int8
from mowork.rewrites.mean_std import mean_std
from mowork.rewrites.opset import opset
from mowork.rewrites.relu1 import relu1
from mowork.rewrites.remove_preprocessor import remove_preprocessor
from mowork.rewrites.sizes import sizes

BUILT_IN = (
    opset,
    sizes,
    cut,
    cleanup,
    remove_preprocessor,
    fold_constants,
    relu1,
    clip,
    fold_batchnorm,
    mean_std,
    input_format,
    fold_preprocessing,
    int8,
    float16,
)
