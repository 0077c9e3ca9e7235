"""The outputs: element by element first, then as people read them."""

from collections.abc import Collection, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from markupsafe import Markup

from mowork.analysis.error import Error
from mowork.analysis.numeric.comparison import Comparison, Verdict
from mowork.analysis.outputs.classes import rank_classes
from mowork.analysis.outputs.detections import CONFIDENT, Pair, boxes_on_picture, pair_boxes
from mowork.samples.pictures import data_uri
from mowork.samples.sample import Sample
from mowork.ui.markup import figure, render

_MOST_OUTPUTS, _MOST_SAMPLES, _FIRST_VALUES = 16, 8, 4
_photos: WeakKeyDictionary[Sample, str] = WeakKeyDictionary()


def outputs(
    comparison: Comparison,
    labels: Mapping[int, str] | None = None,
    actions: Collection[str] = (),
    picture: bool = True,
) -> Markup:
    found, sample, callers = comparison.outputs, comparison.sample, comparison.history.callers
    if not found:
        return render("remark", text="There are no outputs to show, as a model did not run.")
    shown = found if len(found) <= _MOST_OUTPUTS else sorted(found, key=lambda output: -output.error.needed)
    pairs = _boxes(comparison) if callers[0].pictures else None
    classifies = pairs is None and (labels or callers[0].pictures)
    order = list(Verdict)
    samples = sorted(
        comparison.samples, key=lambda s: (-order.index(s.verdict(comparison.tolerance)), -s.largest_error)
    )
    return render(
        "outputs",
        actions,
        comparison=comparison,
        compared=comparison.has_two_sides,
        rows=[(o, values(o.before, o.after, o.error)) for o in shown[:_MOST_OUTPUTS]],
        rankings=rank_classes(found, labels)[:3] if classifies else [],
        pairs=pairs,
        confident=CONFIDENT,
        labels=labels or {},
        photo=_photo(sample) if picture and sample.picture is not None else None,
        resize_is_assumed=any(prep.resize_is_assumed for prep in comparison.history.caller.values()),
        samples=samples[:_MOST_SAMPLES] if len(samples) > 1 else [],
    )


def values(before: Any, after: Any, error: Error | None, count: int = _FIRST_VALUES) -> dict[str, Any]:
    """For values.html: each side's first few values, and its value where the two differ most."""
    same, worst = error and error.identical, error and error.where
    sides = {"values": after} if same else {"before": before, "after": after}
    arrays = {name: side for name, side in sides.items() if isinstance(side, np.ndarray) and side.size}
    return {
        "first": {name: [figure(v, 6) for v in side.flat[:count]] for name, side in arrays.items()},
        "more": any(side.size > count for side in arrays.values()),
        "where": list(worst or ()),
        "worst": {name: figure(side[worst], 8) for name, side in arrays.items() if worst},
    }


def _boxes(comparison: Comparison) -> list[Pair] | None:
    evidence, callers, found = comparison.evidence, comparison.history.callers, comparison.outputs
    picture = comparison.sample.picture
    before = boxes_on_picture({o.name: o.before for o in found}, evidence.start.feeds, callers[0], picture)
    after = boxes_on_picture({o.name: o.after for o in found}, evidence.end.feeds, callers[-1], picture)
    return None if before is None or after is None else pair_boxes(before, after)


def _photo(sample: Sample) -> str:
    assert sample.picture is not None
    if sample not in _photos:
        _photos[sample] = data_uri(sample.picture, "JPEG", 480)
    return _photos[sample]
