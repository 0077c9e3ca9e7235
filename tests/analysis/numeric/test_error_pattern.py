import numpy as np
import pytest
from support import noise

from mowork.analysis.numeric.error_pattern import error_pattern

X, BIAS = noise(1, 3, 8, 8), noise(3, 1, 1)
RING = np.pad(np.zeros((6, 6), "f"), 1, constant_values=1)


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (X * np.float32(1.05), "scaled by 1.05"),
        (X + np.float32(0.25), "offset by 0.25"),
        (X * 2 - 1, "scaled by 2 and offset by -1"),
        (X + BIAS, "offset in each channel"),
        ((X - BIAS) * np.float32(1.05) + BIAS, "scaled by 1.05 and offset in each channel"),
        (X[:, ::-1], "right but for its channels being reversed"),
        (X[..., ::-1], "reversed along axis 3"),
        (X.swapaxes(2, 3), "transposed, with axes 2 and 3 swapped"),
        (X.transpose(0, 2, 3, 1), "transposed, with the channels moved"),
        (X + RING * noise(1, 3, 8, 8, seed=1), "wrong only at the border, 1 deep"),
        (np.maximum(X, 0), ""),
        (noise(1, 3, 8, 8, seed=1), ""),
    ],
)
def test_simple_differences_are_named(new, words):
    assert error_pattern(X, new) == words
