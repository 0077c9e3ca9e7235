"""Pair the tensors of two unrelated models: the wiring proposes, and the values decide."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence
from mowork.analysis.error import Error, measure
from mowork.analysis.numeric.promises import Equalities, Promise, carried, joint_precision
from mowork.analysis.numeric.trace import Trace
from mowork.graph import Snapshot, name, reads
from mowork.graph.topology import downstream

_SAME = 1e-4
"""Sketches nearer than this are taken for the same tensor."""
_RELATED = 0.5
_MOST_SEARCHED = 400


@dataclass(frozen=True)
class _Sketch:
    """A few of a tensor's values."""

    kind: tuple[object, ...]
    values: np.ndarray

    def distance(self, other: "_Sketch | None") -> float:
        if other is None or self.kind != other.kind:
            return np.inf
        gap = np.abs(self.values - other.values).sum()
        return float(gap and gap / max(np.abs(self.values).sum(), np.abs(other.values).sum()))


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
    proposals = _propose(pairs, before, after)
    for proposal in sorted(proposals, key=lambda proposal: proposal.distance):
        promise = proposal.promise
        if promise.after not in chosen and (proposal.distance < _SAME or promise.before not in claimed):
            chosen[promise.after] = promise
            claimed.add(promise.before)
    errors = {
        p.promise.after: p.error for p in proposals if p.error and chosen.get(p.promise.after) is p.promise
    }
    errors |= carried({key: p.before for key, p in chosen.items() if key not in errors}, before, after)
    ordered = _without_false_pairs(after.model, errors)
    ordered += [key for key in pairs.outputs.earlier if after.model.value(key).producer() is None]
    return Equalities([chosen[key] for key in ordered]), {
        key: errors[key] for key in ordered if key in errors
    }


def _propose(pairs: Correspondence, before: Trace, after: Trace) -> list[_Proposal]:
    """One pass through both models, in step. The likeliest pair is measured while its tensors are at hand."""
    proposals, strays = [], {}
    fetchable = _varying(before)
    floor = joint_precision(before.model, after.model)
    for batch, news in after.batches(_varying(after)):
        wired = {key: _by_wiring(pairs, after.model.value(key)) for key in batch}
        candidates = {old for made, read in wired.values() for old in (*made, *read)}
        olds = before.fetch([key for key in fetchable if key in candidates], resumable=True)
        for key, (made, read) in wired.items():
            if (sketch := _sketch(news[key])) is None:
                continue
            distances = {old: sketch.distance(_sketch(olds[old])) for old in (*made, *read) if old in olds}
            nearest = min(distances, key=distances.__getitem__, default="")
            maker = after.model.value(key).producer()
            for old, distance in distances.items():
                if (old in made and old in read) or distance < _RELATED:
                    wired_alike = made and old in read and (maker and maker.name) not in pairs.unsure
                    guess = distance >= _SAME and not wired_alike
                    error = (
                        measure(olds[old], news[key]).at_least(floor(old, key)) if old == nearest else None
                    )
                    proposals.append(_Proposal(distance, Promise(old, key, unsure=guess), error))
            if distances.get(nearest, 1) >= _RELATED and len(np.unique(sketch.values)) > 4:
                strays[key] = sketch
    return proposals + _search(before, strays)


def _search(before: Trace, strays: dict[str, _Sketch]) -> list[_Proposal]:
    """Where the wiring leads nowhere, look for the same values anywhere in the model before."""
    by_kind = defaultdict(list)
    for _, tensors in before.batches(_varying(before) if strays else ()):
        for old, tensor in tensors.items():
            if sketch := _sketch(tensor):
                by_kind[sketch.kind].append((old, sketch))
    return [
        _Proposal(distance, Promise(old, key))
        for key, stray in strays.items()
        for old, sketch in by_kind[stray.kind][:_MOST_SEARCHED]
        if (distance := stray.distance(sketch)) < _SAME
    ]


def _by_wiring(pairs: Correspondence, value: ir.Value) -> tuple[list[str], list[str]]:
    """What the partner of the tensor's maker makes, and what the partners of its readers read."""

    def across(node: ir.Node | None, slot: int | None, side: str) -> list[str]:
        values = getattr(old, side) if (old := pairs.old_node(node)) else ()
        return [name(v) for index, v in enumerate(values) if index == slot and v is not None]

    read = [key for use in value.uses() for key in across(use.node, use.idx, "inputs")]
    return across(value.producer(), value.index(), "outputs"), read


def _varying(trace: Trace) -> list[str]:
    """The tensors that depend on the input, in order."""
    return downstream(trace.model.graph, trace.feeds)


def _sketch(tensor: Any) -> _Sketch | None:
    if not isinstance(tensor, np.ndarray) or tensor.dtype.kind in "OUSc":
        return None
    values = tensor.ravel()[_positions(tensor.size)].astype(np.float64)
    # Clipped, so that a mask of -1e9 does not drown the values beside it.
    return _Sketch((tensor.shape, tensor.dtype), np.clip(np.nan_to_num(values), -1e4, 1e4))


@lru_cache(256)
def _positions(size: int) -> np.ndarray:
    return np.arange(size) if size <= 256 else np.random.default_rng(0).integers(0, size, 256)


def _without_false_pairs(model: Snapshot, errors: dict[str, Error]) -> list[str]:
    """A difference that is gone at the next pair shows two tensors that were never meant to be equal."""
    ahead: dict[str | None, float] = {}
    kept = []
    for node in reversed(model.graph):
        onward = []
        for value in reversed(node.outputs):
            later = ahead.get(value.name)
            own = errors[name(value)].excess() if value.name in errors else None
            vanishes = own is not None and own > 1 and (later is None or later <= min(own / 100, 10))
            if own is not None and (value.is_graph_output() or not vanishes):
                kept.append(name(value))
                later = own
            onward += [] if later is None else [later]
        for value in reads(node) if onward else ():
            ahead[value.name] = max(ahead.get(value.name, 0.0), *onward)
    return kept[::-1]
