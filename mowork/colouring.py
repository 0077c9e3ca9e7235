"""What the graph can be coloured by: the error, a cost, or a user's own numbers."""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from mowork import profiling
from mowork.analysis.cost.profile import TEXTS
from mowork.draw.looks import Colouring
from mowork.draw.measure import Measure
from mowork.draw.precision import by_error, by_layer, by_scan
from mowork.errors import MoworkError, unknown
from mowork.files import read_text
from mowork.state import State

ERROR, TIME, OWN, NOTHING = "error", "time", "own", "nothing"


def _cost(column: str, title: str, state: State, step: str | None) -> Measure:
    profile = profiling.timed(state, step) if column == "seconds" else profiling.counted(state, step)
    if column not in profile.columns:
        raise MoworkError(f"There are no times to colour by: {profile.after.failure}.")
    values = {
        side: {
            key: None if column == "flops" and key in cost.uncounted else getattr(node, column)
            for key, node in cost.nodes.items()
            if column == "flops" or getattr(node, column) is not None
        }
        for side, cost in (("before", profile.before), ("after", profile.after))
    }
    return Measure(title, values, TEXTS[column], "max" if column == "memory" else "sum")


MEASURES: dict[str, tuple[str, Callable[[State, str | None], Measure]]] = {
    TIME: ("Time", partial(_cost, "seconds", "Time")),
    "flops": ("FLOPs", partial(_cost, "flops", "FLOPs")),
    "memory": ("Memory", partial(_cost, "memory", "Activations alive")),
    "weights": ("Weights", partial(_cost, "weights", "Weights")),
    "sqnr": ("Precision lost", lambda state, _: by_layer(state.compare(search=False).rank_layers())),
    "scan": ("Beyond float16", lambda state, _: by_scan(state.scan())),
}
"""By name: the label in the viewer's menu, and what makes the measure for a state and a step."""


def choices(state: State) -> dict[str, str]:
    """The names that `colouring` takes, with their labels."""
    own = {OWN: "Own numbers"} if isinstance(state.colour_by, Mapping) else {}
    return {ERROR: "Error", **{key: label for key, (label, _) in MEASURES.items()}, **own, NOTHING: "Nothing"}


def chosen(state: State) -> str:
    return OWN if isinstance(state.colour_by, Mapping) else state.colour_by or ERROR


def colouring(state: State, by: str, step: str | None = None) -> Colouring | None:
    """It may run the model."""
    if by == ERROR:
        return by_error(state.compare())
    if by == OWN and isinstance(state.colour_by, Mapping):
        return _own(state, state.colour_by, step)
    return MEASURES[by][1](state, step) if by in MEASURES else None


def read_colour_by(state: State, given: Any) -> str | Mapping[str, float] | None:
    """A name from `choices`, {node name: number}, or the path of a JSON file that holds those."""
    if isinstance(given, Path) or (isinstance(given, str) and given.lower().endswith(".json")):
        try:
            return _numbers(state, json.loads(read_text(given, "file of numbers to colour by")))
        except ValueError as error:
            raise MoworkError(f"{given} is not valid JSON: {error}.") from None
    if not isinstance(given, str):
        return None if given is None else _numbers(state, given)
    if (by := given.strip().lower()) not in choices(state):
        raise unknown("colouring", given, choices(state))
    return state.colour_by if by == OWN else by


def _numbers(state: State, given: Any) -> dict[str, float]:
    if not hasattr(given, "items"):
        kind = type(given).__name__
        raise MoworkError(f"Own numbers to colour by are given as {{node name: number}}, not as a {kind}.")
    names = {key for model in state.history.models for key in model.by_name}
    numbers = {}
    for key, value in given.items():
        if key not in names:
            raise unknown("node", key, sorted(names))
        number = value.item() if getattr(value, "shape", None) == () else value
        if not isinstance(number, Real) or math.isnan(number):
            raise MoworkError(f"The node {key!r} needs a number to be coloured by, not {value!r:.40}.")
        numbers[key] = float(number)
    return numbers


def _own(state: State, numbers: Mapping[str, float], step: str | None) -> Measure:
    """A node that was renamed has its number under either name."""
    nodes = state.diff(step).pairs.nodes
    before = {old: numbers[new] for old, new in nodes.later.items() if new in numbers}
    after = {new: numbers[old] for new, old in nodes.earlier.items() if old in numbers}
    return Measure("Own numbers", {"before": {**before, **numbers}, "after": {**after, **numbers}})
