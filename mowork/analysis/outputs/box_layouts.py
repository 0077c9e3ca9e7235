"""The ways in which detectors lay out their boxes. DETR's and YOLO's are known by their shapes and values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Arrays = Mapping[str, np.ndarray]
_SLOP = 1e-3
"""A sigmoid may leave 0 to 1 by its rounding."""
_SSD_OVERLAP, _YOLO_OVERLAP = 0.3, 0.45


class Candidates(NamedTuple):
    corners: np.ndarray
    """Left, top, right and bottom of each, in pixels or as shares."""
    scores: np.ndarray
    classes: np.ndarray
    most_overlap: float | None = None
    """Where the model gives an object many boxes: the overlap from which they count as one."""


def find_candidates(outputs: Mapping[str, Any], size: tuple[int, int]) -> Candidates | None:
    """Of the batch's first picture, whose height and width are `size`."""
    arrays = {k.lower(): v for k, v in outputs.items() if isinstance(v, np.ndarray) and v.dtype.kind in "fiu"}
    with np.errstate(all="ignore"):
        return _detr(arrays) or _named(arrays) or _yolo(arrays, size)


def _named(outputs: Arrays) -> Candidates | None:
    arrays = {name: values for name, values in outputs.items() if "raw" not in name}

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
    return Candidates(corners, scores, classes, _SSD_OVERLAP if is_raw else None)


def _detr(arrays: Arrays) -> Candidates | None:
    """For each query, logits, and a centre and a size as shares."""
    tables = _tables(arrays)
    boxes = next((t for t in tables.values() if t.shape[1] == 4 and _are_shares(t)), None)
    if boxes is None or any(array.shape[1:] == (len(boxes),) for array in arrays.values()):
        return None  # A score for each box: the model has decoded them itself.
    names = [k for k, t in tables.items() if len(t) == len(boxes) and not _are_shares(t)]
    if not names:
        return None
    logits = tables[min(names, key=lambda name: "logit" not in name)]
    # In DETR most queries choose the last class, "no object". Its successors have none, and use a sigmoid.
    means = logits.mean(axis=0)
    if len(means) > 1 and means[-1] == means.max() > 0:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores = (odds / odds.sum(axis=1, keepdims=True))[:, :-1]
    else:
        scores = 1 / (1 + np.exp(-logits))
    return Candidates(_corners(boxes), scores.max(axis=1), scores.argmax(axis=1))


def _yolo(arrays: Arrays, size: tuple[int, int]) -> Candidates | None:
    """One table: a centre, a size and scores. v8 has an anchor in each column, and v5 in each row."""
    # A segmenting model also gives prototype masks, and a weight for each after the scores.
    masks = next((array.shape[1] for array in arrays.values() if array.ndim == 4), 0)
    for table in _tables(arrays).values():
        if table.shape[1] == 6 and _is_decoded(table):
            return Candidates(table[:, :4], table[:, 4], table[:, 5])
        for is_v5 in sorted((False, True), key=lambda is_v5: is_v5 != (len(table) > table.shape[1])):
            rows = table if is_v5 else table.T
            if rows.shape[1] > 4 + masks > 4 and not _are_shares(rows[:, -masks:]):
                rows = rows[:, :-masks]
            if rows.shape[1] < 5 + is_v5 or not _are_shares(rows[:, 4:]) or (rows[:, 2:4] < 0).any():
                continue
            # Shares throughout could be any probabilities, unless there are as many as a grid has anchors.
            cells = sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in (8, 16, 32))
            if np.median(rows[:, :2]) > 2 or (min(size) >= 32 and len(rows) == cells * (3 if is_v5 else 1)):
                scores = rows[:, 5:] * rows[:, 4:5] if is_v5 else rows[:, 4:]
                return Candidates(_corners(rows), scores.max(axis=1), scores.argmax(axis=1), _YOLO_OVERLAP)
    return None


def _is_decoded(rows: np.ndarray) -> bool:
    """Corners in pixels, a score and a class, as from a model with its own suppression."""
    has_classes = (rows[:, 5] == np.abs(np.rint(rows[:, 5]))).all() and _are_shares(rows[:, 4])
    return bool(has_classes and (rows[:, 2:4] >= rows[:, :2]).mean() > 0.95 and rows[:, :4].max() > 2)


def _tables(arrays: Arrays) -> dict[str, np.ndarray]:
    return {
        k: a[0].astype(np.float32)
        for k, a in arrays.items()
        if a.ndim == 3 and a.size and a.dtype.kind == "f"
    }


def _are_shares(values: np.ndarray) -> bool:
    return bool(values.min() >= -_SLOP and values.max() <= 1 + _SLOP)


def _corners(rows: np.ndarray) -> np.ndarray:
    centres, halves = rows[:, :2], rows[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves])
