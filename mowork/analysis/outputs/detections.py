"""A detector's outputs, read as a set of boxes. Near-ties change their order, so no box is paired by index."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

CONFIDENT = 0.5
_MOST, _FEWEST = 12, 3
_SAME_OBJECT = 0.5
_MOST_CANDIDATES = 300
Pair = tuple["Detection | None", "Detection | None"]


@dataclass(frozen=True)
class Detection:
    category: int
    score: float
    corners: tuple[float, ...]
    """Left, top, right and bottom, as shares of the picture's width and height."""

    def overlap(self, other: "Detection") -> float:
        """Intersection over union."""
        if self.corners == other.corners:
            return 1.0
        (left, top, right, bottom), (left2, top2, right2, bottom2) = self.corners, other.corners
        shared = max(0, min(right, right2) - max(left, left2)) * max(0, min(bottom, bottom2) - max(top, top2))
        union = (right - left) * (bottom - top) + (right2 - left2) * (bottom2 - top2) - shared
        return shared / union if union > 0 else 0.0


def read_boxes(outputs: Mapping[str, Any], size: tuple[int, int]) -> list[Detection] | None:
    """The batch's first picture's boxes, best first; None if these are not a detector's outputs.

    `size` is the height and width that the model was fed, for boxes in pixels.
    """
    arrays = {
        name.lower(): values
        for name, values in outputs.items()
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and "raw" not in name.lower()
    }

    def find(word: str) -> str:
        return min((name for name in arrays if word in name), key=len, default="")

    corners = arrays.get(find("box"))
    if corners is None or corners.ndim not in (2, 3) or corners.shape[-1] != 4:
        return None
    is_batch = corners.ndim == 3

    def first(*words: str) -> np.ndarray | None:
        values = next((arrays[key] for word in words if (key := find(word))), None)
        return values[0] if values is not None and is_batch and values.ndim > 1 and len(values) else values

    corners, scores, classes = first("box"), first("score", "conf"), first("classes", "label")
    if corners is None or corners.ndim != 2 or scores is None or scores.shape[:1] != corners.shape[:1]:
        return None
    if scores.ndim > 2 or ((is_raw := scores.ndim == 2) and not scores.shape[1]):
        return None
    if is_raw:  # A score for each anchor and class, the first class being the background.
        skipped = int(scores.shape[1] > 1)
        scores, classes = scores[:, skipped:].max(axis=1), scores[:, skipped:].argmax(axis=1) + skipped
    if classes is None or classes.shape != scores.shape:
        classes = np.zeros_like(scores)
    if "detection_" in find("box"):  # TensorFlow puts y first, and measures on the picture without padding.
        corners = corners[:, [1, 0, 3, 2]]
    usable = np.isfinite(corners).all(axis=1) & np.isfinite(classes) & (scores > 0)
    if usable.any() and np.median(corners[usable, 2:]) > 2:
        corners = corners / np.tile(size[::-1], 2)
    best = [i for i in np.argsort(-scores.astype(float), kind="stable") if usable[i]][:_MOST_CANDIDATES]
    boxes = [Detection(int(classes[i]), float(scores[i]), tuple(corners[i].tolist())) for i in best]
    return _without_overlaps(boxes) if is_raw else boxes


def pair_boxes(before: list[Detection], after: list[Detection]) -> list[Pair]:
    """The confident boxes of either side, each with the other side's box on the same object, if there is one."""
    olds, news = _worth_showing(before), _worth_showing(after)
    candidates = [*product(olds, after), *((old, new) for new in news for old in before)]
    candidates = [(a, b) for a, b in candidates if a.category == b.category and a.overlap(b) >= _SAME_OBJECT]
    pairs: list[Pair] = []
    taken_before, taken_after = set(), set()
    for old, new in sorted(candidates, key=lambda pair: -pair[0].overlap(pair[1])):
        if old not in taken_before and new not in taken_after:
            pairs.append((old, new))
            taken_before.add(old)
            taken_after.add(new)
    pairs += [(old, None) for old in olds if old not in taken_before]
    pairs += [(None, new) for new in news if new not in taken_after]
    return sorted(pairs, key=lambda pair: -max(box.score for box in pair if box))


def _worth_showing(boxes: list[Detection]) -> list[Detection]:
    return [box for box in boxes if box.score >= CONFIDENT][:_MOST] or boxes[:_FEWEST]


def _without_overlaps(boxes: list[Detection]) -> list[Detection]:
    kept: list[Detection] = []
    for box in boxes:
        if len(kept) < 2 * _MOST and all(box.category != k.category or box.overlap(k) < 0.3 for k in kept):
            kept.append(box)
    return kept
