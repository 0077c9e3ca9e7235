"""A detector's outputs, read as a set of boxes. Near-ties change their order, so no box is paired by index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from mowork.analysis.error import Output
from mowork.analysis.outputs.box_layouts import find_candidates
from mowork.samples.caller import Caller
from mowork.samples.pixels import size_keeping_aspect
from mowork.samples.preprocessing import KeepAspect, Resize
from mowork.samples.resampling import Resample, Size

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


def read_boxes(outputs: Mapping[str, Any], size: Size) -> list[Detection] | None:
    """The batch's first picture's boxes, best first; None if these are not a detector's outputs.

    `size` is the height and width that the network was fed, for boxes in pixels.
    """
    if (found := find_candidates(outputs, size)) is None:
        return None
    corners, scores, classes, most_overlap = found
    usable = np.isfinite(corners).all(axis=1) & np.isfinite(classes) & (scores > 0)
    if usable.any() and np.median(corners[usable, 2:]) > 2:
        corners = corners / np.tile(size[::-1], 2)
    order = np.argsort(-scores.astype(float), kind="stable")
    best = order[usable[order]][:_MOST_CANDIDATES]
    boxes = [Detection(int(classes[i]), float(scores[i]), tuple(corners[i].tolist())) for i in best]
    return boxes if most_overlap is None else _without_overlaps(boxes, most_overlap)


def boxes_of_sides(outputs: Sequence[Output]) -> tuple[list[Detection] | None, list[Detection] | None]:
    """Before and after, in the outputs' own units."""
    before, after = {o.name: o.before for o in outputs}, {o.name: o.after for o in outputs}
    return read_boxes(before, (1, 1)), read_boxes(after, (1, 1))


def boxes_on_picture(
    outputs: Mapping[str, Any], feeds: Mapping[str, Any], caller: Caller, picture: np.ndarray | None
) -> list[Detection] | None:
    """Like `read_boxes`, but measured on the picture as it was before any crop or letterbox."""
    if not caller.pictures:
        return read_boxes(outputs, (1, 1))
    prep = caller[caller.pictures[0]]
    size = whole = prep.to_raw_layout(feeds[caller.pictures[0]]).shape[1:3]
    if prep.model_resize:
        size = _resized_size(prep.model_resize, *whole)
    elif picture is not None:
        whole = picture.shape[:2]
    boxes, resize = read_boxes(outputs, size), prep.model_resize or prep.resize
    if boxes is None or picture is None or not isinstance(resize, Resample):
        return boxes
    left, top, right, bottom = resize.window(*whole)
    origin, extent = np.tile((left, top), 2), np.tile((right - left, bottom - top), 2)
    return [replace(box, corners=tuple((origin + extent * box.corners).tolist())) for box in boxes]


def _resized_size(resize: Resize | KeepAspect | Resample, height: int, width: int) -> Size:
    if isinstance(resize, Resample):
        return resize.result or resize.scaled(height, width)
    if isinstance(resize, KeepAspect):
        return size_keeping_aspect(height, width, resize.shortest, resize.longest)
    return resize.height, resize.width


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


def _without_overlaps(boxes: list[Detection], most: float) -> list[Detection]:
    kept: list[Detection] = []
    for box in boxes:
        if len(kept) < 2 * _MOST and all(box.category != k.category or box.overlap(k) < most for k in kept):
            kept.append(box)
    return kept
