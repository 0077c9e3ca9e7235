"""A classifier's output, read as its best classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mowork.analysis.error import Output

TOP = 5
_ADVICE = "Check for a background class."


@dataclass(frozen=True)
class RankedClass:
    label: str
    before: float
    after: float


@dataclass(frozen=True)
class Ranking:
    output: str
    guesses: list[RankedClass]
    """The best classes of either side, for the batch's first item, in their order after."""
    best_before: str
    best_after: str
    are_probabilities: bool
    note: str = ""


def rank_classes(outputs: Sequence[Output], labels: Mapping[int, str] | None) -> list[Ranking]:
    """For each output that looks like one score per class."""
    rankings = []
    for output in outputs:
        before, after = _scores(output.before), _scores(output.after)
        if before is None or after is None or before.size != after.size:
            continue
        fit = labels is not None and _fit(labels, after.size)
        probable = bool(before.min() >= 0 and abs(before.sum() - 1) < 0.02)
        if not (fit or probable or len(outputs) == 1):
            continue
        olds, news = (np.argsort(-side, kind="stable")[:TOP].tolist() for side in (before, after))
        names = {i: (labels if labels and fit else {}).get(i, f"class {i}") for i in [*news, *olds]}
        guesses = [RankedClass(name, float(before[i]), float(after[i])) for i, name in names.items()]
        note = ""
        if labels and not fit:
            note = f"There are {len(labels)} labels for {after.size} classes, so they are not used. {_ADVICE}"
        rankings.append(Ranking(output.name, guesses, names[olds[0]], names[news[0]], probable, note))
    return rankings


def best_classes(outputs: Sequence[Output]) -> tuple[np.ndarray, np.ndarray] | None:
    """Before and after, for each item of the batch, in the first output that looks like one score per class."""
    for ranking in rank_classes(outputs, None):
        output = next(output for output in outputs if output.name == ranking.output)
        if output.before.shape == output.after.shape and output.before.dtype.kind == "f":
            rows = len(output.before) if output.before.ndim > 1 else 1
            if output.before.size > rows:
                return output.before.reshape(rows, -1).argmax(1), output.after.reshape(rows, -1).argmax(1)
    return None


def _scores(values: Any) -> np.ndarray | None:
    is_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "fiu"
    if not (is_numbers and values.ndim and values.size):
        return None
    first = np.squeeze(values[0] if values.ndim > 1 else values)
    return first.astype(np.float64) if first.ndim == 1 else None


def _fit(labels: Mapping[int, str], classes: int) -> bool:
    """A plain list of another length may be off by one; labels that give their own numbers may have gaps."""
    is_plain_list = max(labels) + 1 == len(labels)
    return len(labels) == classes if is_plain_list else max(labels) < classes
