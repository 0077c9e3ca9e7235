"""Run the models at the sizes that a step has freed. For a batch, each item must give what it gave alone."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mowork.analysis.diff.correspondence import Correspondence, across, correspond
from mowork.analysis.error import Error, failure, measure
from mowork.analysis.numeric.evidence import cannot_run
from mowork.analysis.numeric.finding import Fault, Finding
from mowork.analysis.numeric.promises import joint_precision
from mowork.analysis.numeric.propagation import CARRIED_ALLOWANCE
from mowork.analysis.numeric.rounding import are_few, discontinuity
from mowork.analysis.numeric.trace import Trace
from mowork.engine.replay import History
from mowork.graph import name, upstream
from mowork.graph.protos import declared_shape
from mowork.graph.traits import data_tensors, is_random
from mowork.runtime import Aborted, RunError, time_limit

Feeds = Mapping[str, Any]
Axes = dict[str, list[int]]
_ITEMS = 3
_RESCALED = 0.2
"""How far an output may move because dynamic quantisation takes its scales from the whole batch."""
_BATCH_NAME = re.compile(r"n|b|bs|.*batch.*", re.IGNORECASE)


@dataclass
class FreedSizes:
    history: History
    trace: Callable[[int, Feeds], Trace]
    """Of the model after that many commits."""
    feeds: Sequence[Feeds]
    """The sample, for each model in turn."""
    others: Callable[[], Iterator[Sequence[Feeds]]]
    """Further inputs of the sample's sizes."""
    tolerance: float
    tried: int = 0

    def fault(self) -> Fault | None:
        commits = self.history.commits
        freeing = [index for index in range(len(commits)) if any(self._freed(index, index + 1))]
        # A model from elsewhere, and the final one, are compared with themselves: they may be fed or round otherwise.
        stages = [(index, index + (not commits[index].is_recorded), index + 1) for index in freeing]
        stages += (
            [(freeing[0], len(commits), len(commits))] if freeing and freeing[-1] + 1 < len(commits) else []
        )
        items = (
            [self.feeds, *(feeds for feeds, _ in zip(self.others(), range(_ITEMS - 1), strict=False))]
            if stages
            else []
        )
        for start, reference, end in stages:
            batch, rest = self._freed(start, end)
            for axes, chosen in ((batch, items), (rest, [self.feeds] * 2)):
                if axes and (fault := self._try(reference, end, axes, chosen, axes is batch)):
                    return fault
        return None

    def _freed(self, start: int, end: int) -> tuple[Axes, Axes]:
        """The batch axes and the others that are free in the later model and not in the earlier."""
        commits, callers = self.history.commits[start:end], self.history.callers
        model, earlier = commits[-1].after, self._pairs(start, end).inputs.earlier
        freed: list[tuple[str, int, Any]] = []
        for value in model.inputs:
            key, old = name(value), commits[0].before.values.get(earlier.get(name(value), name(value)))
            was, now = old and commits[0].before.shape(old), declared_shape(value)
            if not old or not old.is_graph_input() or not was or not now or len(was) != len(now):
                continue
            first, last = (
                getattr(callers[i].get(k), "layout", None) for i, k in ((start, name(old)), (end, key))
            )
            if first and last and sorted(first) == sorted(last):
                was = tuple(was[first.index(letter)] for letter in last)
            freed += [
                (key, i, n) for i, n in enumerate(now) if isinstance(was[i], int) and not isinstance(n, int)
            ]
        names = {size for _, _, size in freed if size}
        freed += [
            (name(v), i, n) for v in model.inputs for i, n in enumerate(declared_shape(v) or ()) if n in names
        ]
        batch: Axes = {}
        rest: Axes = {}
        for key, axis, size in dict.fromkeys(freed):
            if isinstance(array := self.feeds[end].get(key), np.ndarray):
                layout = getattr(callers[end].get(key), "layout", None) or ""
                is_first = axis == 0 and array.ndim > 1
                is_named = (
                    _BATCH_NAME.fullmatch(size) and (is_first or "b" in size.lower()) if size else is_first
                )
                is_batch = is_named or (layout[axis : axis + 1] == "N" and len(layout) > 2)
                (batch if is_batch and key not in batch else rest).setdefault(key, []).append(axis)
        return batch, rest

    def _pairs(self, start: int, end: int) -> Correspondence:
        commits = self.history.commits
        model = commits[start - 1].after if start else self.history.original
        return across(model, [correspond(commit) for commit in commits[start:end]])

    def _try(
        self, reference: int, end: int, axes: Axes, items: Sequence[Sequence[Feeds]], is_batch: bool
    ) -> Fault | None:
        """Other sizes are doubled, which keeps one that must be a multiple of something valid."""
        shapes = [[np.shape(item[end][key]) for key in axes] for item in items]
        items = [item for item, own in zip(items, shapes, strict=True) if own == shapes[0]]
        items += items * (len(items) == 1)
        joined = dict(items[0][end])
        for key, own in axes.items():
            times = [len(items) if axis in own else 1 for axis in range(joined[key].ndim)]
            parts = [item[end][key] for item in items]
            joined[key] = np.concatenate(parts, own[0]) if is_batch else np.tile(joined[key], times)
        key = next(iter(axes))
        words = f"{key} of shape {list(joined[key].shape)}, which only the new model allows"
        whole, commit = self.trace(end, joined), self.history.commits[end - 1]
        self.tried += 1
        try:
            with time_limit():
                whole.outputs()
        except Aborted:
            return None
        except RunError as error:
            return Fault(cannot_run(commit, error), words, True)
        later = self.history.commits[:end]
        # Dynamic quantisation takes its scales from the whole batch.
        if not is_batch or is_random(whole.model) or (reference == end and any(c.lossy for c in later)):
            return None
        pairs = self._pairs(reference, end)
        varied = {pairs.inputs.earlier.get(key, key) for key in axes}
        first = items[0][reference]
        alone = [
            self.trace(reference, {k: i[reference][k] if k in varied else first[k] for k in first})
            for i in items
        ]
        try:
            finding = _first_mixed(pairs, alone, whole, self.tolerance)
        except RunError:  # The original does not take the other items.
            return None
        return Fault(replace(finding, rewrite=commit.rewrite or None), words, True) if finding else None


def _first_mixed(
    pairs: Correspondence, alone: Sequence[Trace], whole: Trace, tolerance: float
) -> Finding | None:
    """If an output is not that of the items one by one, the first tensor on the way that is not."""
    model, floor = whole.model, joint_precision(alone[0].model, whole.model)
    earlier = {**pairs.tensors.earlier, **pairs.outputs.earlier}
    is_rescaled = any(True for _ in model.nodes("DynamicQuantizeLinear"))
    tolerance = max(tolerance, is_rescaled * _RESCALED / CARRIED_ALLOWANCE)

    def differing(keys: list[str]) -> Iterator[Finding]:
        for batch, news in whole.batches(keys):
            olds = [trace.fetch([earlier[key] for key in batch], resumable=True) for trace in alone]
            for key in batch:
                error = _item_error([each[earlier[key]] for each in olds], news[key])
                error = error.at_least(max(tolerance, floor(earlier[key], key)))
                if error.excess() > CARRIED_ALLOWANCE and not _is_near_tie(whole, key, news[key], error):
                    yield Finding(
                        None,
                        None,
                        name(model.value(key).producer() or model.value(key)),
                        key,
                        earlier[key],
                        error,
                    )

    # What follows from sizes alone may count the items.
    data = data_tensors(model, whole.feeds) & earlier.keys()
    wrong = next(differing([name(value) for value in model.graph.outputs if value.name in data]), None)
    if wrong is None or is_rescaled:  # Its whole numbers all differ, and so point to no node.
        return wrong
    nodes = upstream([model.value(wrong.tensor)])
    inner = [name(v) for node in model.in_order(nodes) for v in node.outputs if v.name in data]
    return next(differing(inner), wrong)


def _is_near_tie(whole: Trace, key: str, array: Any, error: Error) -> bool:
    """A larger batch rounds a little differently, which can reorder a few close scores."""
    if (
        error.mismatch
        or not are_few(error.differing, np.size(array))
        or error.differing > np.size(array) // 10
    ):
        return False
    return bool(discontinuity(list(upstream([whole.model.value(key)]))))


def _item_error(olds: list[Any], new: Any) -> Error:
    """The items may lie along any one axis, one after another or interleaved."""
    if not all(isinstance(array, np.ndarray) for array in (*olds, new)):
        is_listed = all(isinstance(each, list) for each in olds) and len(new) == sum(map(len, olds))
        return measure([item for each in olds for item in each], new) if is_listed else Error()
    if len({old.shape for old in olds}) > 1:  # As many boxes as each picture has: only a run can be checked.
        return Error()
    shape, count = olds[0].shape, len(olds)
    if new.shape == shape:
        errors = [measure(old, new, 1e-6, by_slice=False) for old in olds]
        worst = max(errors, key=lambda error: error.needed)
        return (
            replace(worst, fault="is one for the whole batch, where each item has its own")
            if worst.needed
            else worst
        )
    for axis in range(len(shape)):
        if new.shape == (*shape[:axis], shape[axis] * count, *shape[axis + 1 :]):
            expected = (np.stack(olds, at).reshape(new.shape) for at in (axis, axis + 1))
            return min(
                (measure(each, new, 1e-6, by_slice=False) for each in expected), key=lambda e: e.needed
            )
    return replace(failure(f"has shape {list(new.shape)}, where one item gives {list(shape)}"), mismatch=True)
