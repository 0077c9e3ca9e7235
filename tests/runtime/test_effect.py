import math

import numpy as np
import pytest
from support import noise

from mowork.runtime.effect import small_parts, sqnr
from mowork.runtime.loss import losses, lowest


def test_a_tenth_of_error_is_20_decibels():
    x = noise(100)
    assert sqnr(x, x * np.float32(1.1)) == pytest.approx(20, abs=1e-3)
    assert sqnr(x, x) == math.inf
    assert sqnr(x, x * np.nan) == sqnr(x, x[:5]) == sqnr(0 * x, x) == -math.inf


def test_a_mask_is_neither_signal_nor_noise():
    x = noise(100)
    masked, clamped = np.append(x, -1e9), np.append(x * 1.1, -np.inf)
    assert sqnr(masked, clamped) == pytest.approx(20, abs=1e-3)


def test_scores_are_a_part_of_their_own_beside_boxes():
    head = np.abs(noise(1, 6, 50)) * np.array([200, 200, 100, 100, 0.2, 0.001], np.float32)[:, None]
    assert [(axis, at.tolist()) for axis, at in small_parts(head)] == [(1, [4, 5])]
    assert lowest(losses(None, {"y": head}, {"y": np.round(head / 2) * 2})).sqnr == pytest.approx(0)


@pytest.mark.parametrize("seed", range(20))
def test_logits_and_probabilities_have_no_small_parts(seed):
    logits = noise(1, 100, seed=seed)
    assert not list(small_parts(logits))
    assert not list(small_parts(np.exp(9 * logits) / np.exp(9 * logits).sum()))
