"""Pair the tensors of a model and of its narrow copy, whatever types they are held in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mowork.analysis.diff.correspondence import Correspondence
from mowork.analysis.numeric.precision.encoding import real_values
from mowork.analysis.numeric.precision.narrow_types import (
    forms,
    is_fused_away,
    is_narrow,
    stored,
    unconverted,
)
from mowork.analysis.numeric.sketches import Sketch, sketch_of
from mowork.analysis.numeric.trace import Trace
from mowork.graph import Snapshot, name
from mowork.graph.topology import downstream

_SURE, _RELATED = 0.03, 0.3
"""Distances between sketches: near enough to look no further, and too far to pair without a hint."""
_MOST_SEARCHED = 400


@dataclass(frozen=True)
class TensorLink:
    """One tensor of the first model, and where the second has it."""

    old: str
    computed: str
    """Before any Cast or quantiser."""
    stored: str
    """After the quantiser that belongs to its layer."""
    distance: float = 0.0
    """Between the two, when both models ran freely."""
    is_guess: bool = False
    """Whether only the values speak for it."""


def link_tensors(pairs: Correspondence, before: Trace, after: Trace, is_recorded: bool) -> list[TensorLink]:
    """In the second model's order."""
    olds, news = _results(before.model), _results(after.model)
    outputs = {
        key: TensorLink(old, key, new)
        for new, old in pairs.outputs.earlier.items()
        if (key := name(unconverted(after.model, after.model.value(new)))) in news
    }
    hints = {key: list(_hints(pairs, key, olds, is_recorded)) for key in news}
    if is_recorded:
        links = {key: TensorLink(found[0], key, news[key]) for key, found in hints.items() if found}
    else:
        links = _by_values(before, after, olds, news, hints, outputs)
    for key, link in outputs.items():
        links[key] = replace(link, distance=links.get(key, link).distance)
    return [links[key] for key in news if key in links]


def _results(model: Snapshot) -> dict[str, str]:
    """For each tensor that is computed from the inputs and not merely converted, its stored form."""
    values = map(model.value, downstream(model.graph, map(name, model.inputs)))
    return {
        name(value): name(stored(model, value))
        for value in values
        if unconverted(model, value) is value and not is_fused_away(value)
    }


def _hints(pairs: Correspondence, tensor: str, olds: dict[str, str], is_recorded: bool) -> Iterator[str]:
    """The partners that the record, or else names and wiring, suggest. The likeliest come first."""
    before, value = pairs.before, pairs.after.value(tensor)
    names = list(map(name, reversed(forms(pairs.after, value))))
    maker = pairs.old_node(value.producer())
    made = [name(v) for v in maker.outputs if v.index() == value.index()] if maker else []
    if is_recorded and not is_narrow(pairs.after.dtype(value)):
        made = []  # Only a float16 result that the next layer reads as it is goes unrecorded.
    recorded = [pairs.tensors.earlier.get(key, "") for key in names]
    for key in [*recorded, *made] if is_recorded else [*names, *made, *recorded]:
        if key in before.values and (old := olds.get(name(unconverted(before, before.value(key))))):
            yield old


def sketches(trace: Trace, tensors: Sequence[str]) -> dict[str, Sketch]:
    found = {}
    for _, batch in trace.batches(tensors):
        for key, values in batch.items():
            if sketch := real_sketch(real_values(trace, key, values)):
                found[key] = sketch
    return found


def real_sketch(real: object) -> Sketch | None:
    sketch = sketch_of(real)
    return sketch and replace(sketch, kind=(sketch.kind[0], np.asarray(real).dtype.kind == "f"))


def _by_values(
    before: Trace,
    after: Trace,
    olds: dict[str, str],
    news: dict[str, str],
    hints: dict[str, list[str]],
    outputs: dict[str, TensorLink],
) -> dict[str, TensorLink]:
    """After a layer that ruins the model no values agree, and only the hints are left."""
    first, second = sketches(before, list(olds.values())), sketches(after, list(news.values()))
    by_kind = defaultdict(list)
    for old, sketch in first.items():
        by_kind[sketch.kind].append(old)
    proposals = []
    for key, form in news.items():
        if (own := second.get(form)) is None:
            continue
        hinted = [outputs[key].old] if key in outputs else hints[key]
        near = {old: own.distance(first.get(old)) for old in hinted}
        is_open = key not in outputs and own.kind[1] and len(np.unique(own.values)) > 4
        searched = by_kind[own.kind][:_MOST_SEARCHED] if is_open and min([1, *near.values()]) > _SURE else ()
        for old in dict.fromkeys(chain(near, searched)):
            distance = own.distance(first.get(old))
            link = TensorLink(old, key, form, distance, old not in near)
            if old in near and distance < np.inf:
                proposals.append((-1 if key in outputs else _rank(distance, old, hinted), link))
            elif distance < _RELATED:
                proposals.append((distance + 1e-9, link))
    links: dict[str, TensorLink] = {}
    claimed = set()
    for _, link in sorted(proposals, key=lambda proposal: proposal[0]):
        if link.computed not in links and link.old not in claimed:
            links[link.computed] = link
            claimed.add(link.old)
    return links


def _rank(distance: float, old: str, hints: list[str]) -> float:
    """Lower is better. Where all the hints agree, only values that are nearly equal overrule them."""
    place = hints.index(old)
    if len(set(hints)) == 1 and len(hints) > 2:
        return min(distance / 2, _SURE)
    return distance / 2 * (1 + place / 10) if distance < _RELATED else 1 + place
