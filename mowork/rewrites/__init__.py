"""The built-in rewrites, in the order in which they apply."""

from mowork.rewrites.relu1 import relu1
from mowork.rewrites.remove_preprocessor import remove_preprocessor

BUILT_IN = (
    # cleanup,
    remove_preprocessor,
    # fold_constants,
    relu1,
    # clip,
    # fold_batchnorm,
    # mean_std,
    # input_format,
    # fold_preprocessing,
)
