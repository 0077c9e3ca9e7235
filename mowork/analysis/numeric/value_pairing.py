"""Pair the tensors of two unrelated models: the wiring proposes, and the values decide."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence
from mowork.analysis.diff.node_changes import is_unchanged
from mowork.analysis.error import Error, measure
from mowork.analysis.numeric.promises import Equalities, Promise, carried, joint_precision, rounded_inputs
from mowork.analysis.numeric.sketches import Sketch, Sketches, sketch_of
from mowork.analysis.numeric.trace import Tensors, Trace
from mowork.graph import is_op, name, reads
from mowork.graph.topology import downstream
from mowork.graph.traits import data_tensors
from mowork.runtime.threads import read_ahead

_SAME = 1e-4
"""Sketches nearer than this are taken for the same tensor."""
_RELATED = 0.5
_MOST_SEARCHED, _MOST_AHEAD = 400, 24
_INVARIANT = (
    "Shape",
    "Size",
    "Softmax",
    "LogSoftmax",
    "LayerNormalization",
    "InstanceNormalization",
    "Relu",
    "Clip",
    "Cast",
)
"""Optimisers may rightly drop a step whose effect these ignore. The search then probes both together."""


@dataclass(frozen=True)
class _Proposal:
    distance: float
    promise: Promise
    error: Error | None = None


def equalities_by_values(
    pairs: Correspondence, before: Trace, after: Trace
) -> tuple[Equalities, dict[str, Error]]:
    """The tensors that must be equal, and the error that each carries."""
    chosen = {new: Promise(old, new) for new, old in pairs.outputs.earlier.items()}
    claimed = {promise.before for promise in chosen.values()}
    sketches = Sketches(before)
    proposals = _propose(pairs, sketches, after)
    data = data_tensors(after.model, after.feeds)
    # Shapes and their parts are too much alike for a pair that differs to be believed.
    proposals = [p for p in proposals if p.promise.after in data or not p.distance]
    fed = [(before.feeds.get(old), after.feeds.get(new)) for new, old in pairs.inputs.earlier.items()]
    if any(getattr(old, "size", 0) != getattr(new, "size", 0) for old, new in fed):
        # One caller resizes, so the same node can stand on either side of the other model's resize.
        proposals = [p for p in proposals if p.distance < np.inf]
    for proposal in sorted(proposals, key=lambda proposal: proposal.distance):
        promise = proposal.promise
        if proposal.distance >= _RELATED and _is_fed_otherwise(pairs, promise, chosen):
            continue
        if promise.after not in chosen and (proposal.distance < _SAME or promise.before not in claimed):
            chosen[promise.after] = promise
            claimed.add(promise.before)
    errors = {
        p.promise.after: p.error for p in proposals if p.error and chosen.get(p.promise.after) is p.promise
    }
    errors |= carried({key: p.before for key, p in chosen.items() if key not in errors}, before, after)
    ordered = _without_false_pairs(pairs, errors)
    off = [key for key in _varying(after) if key in errors and errors[key].excess() > 1]
    # The outputs agree. Is that a hidden fault, or has one twin been taken for another?
    if not set(off).isdisjoint(ordered) and pairs.outputs.earlier.keys().isdisjoint(off):
        found = {p.promise.after: p.promise for p in _search(sketches, Sketches(after).of(off))}
        chosen |= found
        errors |= carried({key: promise.before for key, promise in found.items()}, before, after)
        ordered = _without_false_pairs(pairs, errors)
    ordered += [key for key in pairs.outputs.earlier if after.model.value(key).producer() is None]
    return Equalities([chosen[key] for key in ordered]), {
        key: errors[key] for key in ordered if key in errors
    }


def _propose(pairs: Correspondence, earlier: Sketches, after: Trace) -> list[_Proposal]:
    """One pass through both models, in step. The likeliest pair is measured while its tensors are at hand."""
    before, proposals, strays, inexact = earlier.trace, [], {}, {}
    # A rounded input is paired where it is widened again, so that the nodes behind it are judged strictly.
    rounded = rounded_inputs(after.model, before.model)
    fetchable = [*(old for new, old in pairs.inputs.earlier.items() if new in rounded), *_varying(before)]
    floor = joint_precision(before.model, after.model)

    def in_step() -> Iterator[tuple[dict[str, tuple[list[str], list[str]]], Tensors, Tensors]]:
        for batch, news in after.batches(_varying(after)):
            wired = {key: _by_wiring(pairs, after.model.value(key)) for key in batch}
            candidates = {old for made, read in wired.values() for old in (*made, *read)}.union(batch)
            yield wired, before.fetch([key for key in fetchable if key in candidates], resumable=True), news

    for wired, olds, news in read_ahead(in_step()):
        sketches = earlier.add(olds)
        for key, (made, read) in wired.items():
            if (sketch := sketch_of(news[key])) is None:
                continue
            distances = {old: sketch.distance(sketches[old]) for old in (*made, *read) if old in olds}
            # Tensors can be equal on the sample alone, as around an idle filter. A kept name tells them apart.
            if key in olds and (distance := sketch.distance(sketches[key])) < _SAME:
                distances = {key: distance} | distances
            nearest = min(distances, key=distances.__getitem__, default="")
            maker = after.model.value(key).producer()
            for old, distance in distances.items():
                # Two new operators in one place stand for each other too, however unlike their results.
                is_replaced = not made and distance < np.inf and _is_gone(pairs, old)
                if (old in read and (old in made or is_replaced)) or distance < _RELATED:
                    wired_alike = made and old in read and (maker and maker.name) not in pairs.unsure
                    guess = distance >= _SAME and not wired_alike
                    error = (
                        measure(olds[old], news[key], by_slice=False).at_least(floor(old, key))
                        if old == nearest
                        else None
                    )
                    proposals.append(_Proposal(distance, Promise(old, key, unsure=guess), error))
            is_varied = len(np.unique(sketch.values)) > 4
            if distances.get(nearest, 1) >= _RELATED and is_varied:
                strays[key] = sketch
            # A count or an index often equals another by chance, so only the wiring pairs it.
            if distances.get(nearest, 1) >= _SAME and (is_varied or news[key].dtype.kind != "i"):
                inexact[key] = sketch
    proposals += _search(earlier, strays)
    return proposals + _look_ahead(pairs, earlier, inexact, proposals)


def _look_ahead(
    pairs: Correspondence, earlier: Sketches, inexact: dict[str, Sketch], proposals: list[_Proposal]
) -> list[_Proposal]:
    """Beside a changed node the wiring misleads. So try all that closely follows the last tensors that agreed."""
    exact = {p.promise.after: p.promise.before for p in proposals if p.distance < _SAME} | dict(
        pairs.inputs.earlier
    )
    wanted = {}
    for key in inexact.keys() - exact.keys():
        sources = _near(
            [pairs.after.value(key)],
            lambda v: reads(n) if (n := v.producer()) and v.name not in exact else (),
            3,
        )
        starts = [pairs.before.value(exact[name(value)]) for value in sources if value.name in exact]
        if ahead := _near(starts, lambda value: (v for node in value.consumers() for v in node.outputs), 5):
            wanted[key] = {name(value) for value in ahead}
    firsts = [key for key in inexact if key in wanted][:_MOST_AHEAD]
    needed = set().union(*(wanted[key] for key in firsts))
    sketches = earlier.of([key for key in _varying(earlier.trace) if key in needed])
    return [
        _Proposal(distance, Promise(old, key))
        for key in firsts
        for old, sketch in sketches.items()
        if old in wanted[key] and (distance := inexact[key].distance(sketch)) < _SAME
    ]


def _near(
    starts: list[ir.Value], following: Callable[[ir.Value], Iterable[ir.Value]], steps: int
) -> list[ir.Value]:
    found, last = [], starts
    for _ in range(steps):
        found += (
            last := list(islice(dict.fromkeys(other for value in last for other in following(value)), 16))
        )
    return found


def _search(earlier: Sketches, strays: dict[str, Sketch]) -> list[_Proposal]:
    """Where the wiring leads nowhere, look for the same values anywhere in the model before."""
    by_kind = defaultdict(list)
    for old, sketch in earlier.of(_varying(earlier.trace) if strays else ()).items():
        by_kind[sketch.kind].append((old, sketch))

    def total(entry: tuple[str, Sketch]) -> float:
        return entry[1].total

    found = []
    for entries in by_kind.values():
        entries.sort(key=total)
    for key, stray in strays.items():  # Sketches that are near have totals that are near.
        entries, size = by_kind[stray.kind], stray.total
        first = bisect_left(entries, size * (1 - _SAME), key=total)
        last = bisect_right(entries, size * (1 + 2 * _SAME), key=total)
        distances = [(stray.distance(sketch), old) for old, sketch in entries[first:last][:_MOST_SEARCHED]]
        found += [_Proposal(distance, Promise(old, key)) for distance, old in distances if distance < _SAME]
    return found


def _by_wiring(pairs: Correspondence, value: ir.Value) -> tuple[list[str], list[str]]:
    """What the partner of the tensor's maker makes, and what the partners of its readers read."""

    def across(node: ir.Node | None, slot: int | None, side: str) -> list[str]:
        values = getattr(old, side) if (old := pairs.old_node(node)) else ()
        return [name(v) for index, v in enumerate(values) if index == slot and v is not None]

    read = [key for use in value.uses() for key in across(use.node, use.idx, "inputs")]
    return across(value.producer(), value.index(), "outputs"), read


def _is_fed_otherwise(pairs: Correspondence, promise: Promise, chosen: dict[str, Promise]) -> bool:
    """Whether the two makers read tensors that are known to be different ones. Then they are no partners."""
    new, old = pairs.after.value(promise.after).producer(), pairs.before.value(promise.before)
    fed = {chosen[key].before for key in map(name, reads(new) if new else ()) if key in chosen}
    sources = _near([old], lambda value: reads(node) if (node := value.producer()) else (), 3)
    return bool(fed) and fed.isdisjoint(map(name, sources))


def _is_gone(pairs: Correspondence, tensor: str) -> bool:
    maker = pairs.before.value(tensor).producer()
    return maker is not None and maker.name not in pairs.nodes.later


def _varying(trace: Trace) -> list[str]:
    """The tensors that depend on the input, in order."""
    return downstream(trace.model.graph, trace.feeds)


def _without_false_pairs(pairs: Correspondence, errors: dict[str, Error]) -> list[str]:
    """A difference that is gone at the next pair shows two tensors that were never meant to be equal.

    That needs a change which makes up for it. Where there is none, a Sigmoid or the like has only hidden it.
    """
    model = pairs.after
    # A shape that is right again further on was never wrong, whatever the values there.
    excess = {key: np.inf if e.mismatch else min(e.excess(), 1e30) for key, e in errors.items()}
    ahead: dict[str | None, float] = {}
    kept = []
    for node in reversed(model.graph):
        onward = []
        for value in reversed(node.outputs):
            later, own = ahead.get(value.name), excess.get(name(value))
            vanishes = (
                own is not None
                and own > 1
                and (later is None or later <= min(own / 100, 10) or later < own == np.inf)
            )
            is_hidden = (
                vanishes
                and later is not None
                and own is not None
                and own > 100
                and _is_only_hidden(pairs, value, excess)
            )
            if own is not None and (value.is_graph_output() or not vanishes or is_hidden):
                kept.append(name(value))
                later = own
            onward += [] if later is None else [later]
        for value in reads(node) if onward else ():
            ahead[value.name] = max(ahead.get(value.name, 0.0), *onward)
    return kept[::-1]


def _is_only_hidden(pairs: Correspondence, value: ir.Value, excess: dict[str, float]) -> bool:
    def hides(node: ir.Node) -> bool:
        is_alone = all(other is value or excess.get(name(other), 0) <= 1 for other in reads(node))
        return is_alone and is_unchanged(pairs, node) and not is_op(node, *_INVARIANT)

    return all(map(hides, value.consumers()))
