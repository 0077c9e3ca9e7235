"""Pair the tensors of two unrelated models: the wiring proposes, and the values decide."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import Error
from mowork.analysis.link import Link, Promise, carried
from mowork.analysis.pairing import Pairing, pair_interface
from mowork.analysis.trace import Trace
from mowork.graph import Snapshot
from mowork.graph.topology import name, reads

_SAME = 1e-4
"""Sketches nearer than this are taken for the same tensor."""
_RELATED = 0.5
_MOST_SEARCHED = 400


@dataclass(frozen=True)
class _Sketch:
    kind: tuple[object, ...]
    values: np.ndarray

    def distance(self, other: "_Sketch") -> float:
        if self.kind != other.kind:
            return np.inf
        gap = np.abs(self.values - other.values).sum()
        return float(gap and gap / max(np.abs(self.values).sum(), np.abs(other.values).sum()))


def link_by_values(pairing: Pairing, before: Trace, after: Trace) -> tuple[Link, dict[str, Error]]:
    """The tensors that must be equal, and the error that each carries."""
    outputs = pair_interface(before.model.graph.outputs, after.model.graph.outputs)
    chosen = {name(new): Promise(name(old), name(new)) for old, new in outputs}
    claimed = {promise.before for promise in chosen.values()}
    for distance, promise in sorted(_proposals(pairing, before, after), key=lambda item: item[0]):
        if promise.after not in chosen and (distance < _SAME or promise.before not in claimed):
            chosen[promise.after] = promise
            claimed.add(promise.before)
    errors = carried({key: promise.before for key, promise in chosen.items()}, before, after)
    ordered = _without_false_pairs(after.model, errors)
    ordered += [name(new) for _, new in outputs if new.producer() is None]
    return Link([chosen[key] for key in ordered]), {key: errors[key] for key in ordered if key in errors}


def _proposals(pairing: Pairing, before: Trace, after: Trace) -> list[tuple[float, Promise]]:
    olds, news = _sketches(before), _sketches(after)
    by_kind = defaultdict(list)
    for key, sketch in olds.items():
        by_kind[sketch.kind].append(key)
    proposals = []
    for key, sketch in news.items():
        made, read = _by_wiring(pairing, before.model, after.model.value(key))
        distances = {old: sketch.distance(olds[old]) for old in [*made, *read] if old in olds}
        if min(distances.values(), default=1) >= _SAME and len(np.unique(sketch.values)) > 4:
            found = {old: sketch.distance(olds[old]) for old in by_kind[sketch.kind][:_MOST_SEARCHED]}
            distances |= {old: distance for old, distance in found.items() if distance < _SAME}
        for old, distance in distances.items():
            both_ends = old in made and old in read
            if both_ends or distance < _RELATED:
                guess = (
                    not both_ends
                    or name(after.model.value(key).producer() or after.model.value(key)) in pairing.unsure
                )
                proposals.append((distance, Promise(old, key, unsure=guess and distance >= _SAME)))
    return proposals


def _by_wiring(pairing: Pairing, before: Snapshot, value: ir.Value) -> tuple[list[str], list[str]]:
    """What the partner of the tensor's maker makes, and what the partners of its readers read."""

    def across(node: ir.Node | None, slot: int | None, side: str) -> list[str]:
        known = node is not None and node.name in pairing.partner
        values = getattr(before.node(pairing.partner[name(node)]), side) if node and known else ()
        return [name(v) for index, v in enumerate(values) if index == slot and v is not None]

    read = [key for use in value.uses() for key in across(use.node, use.idx, "inputs")]
    return across(value.producer(), value.index(), "outputs"), read


def _sketches(trace: Trace) -> dict[str, _Sketch]:
    """A few values from each tensor that depends on the input."""
    varying = set(trace.feeds)
    names = []
    for node in trace.model.graph:
        if any(value.name in varying for value in reads(node)):
            names += [name(value) for value in node.outputs if value.name]
            varying.update(name(value) for value in node.outputs)
    found = {key: _sketch(tensor) for _, tensors in trace.batches(names) for key, tensor in tensors.items()}
    return {key: sketch for key, sketch in found.items() if sketch}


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
