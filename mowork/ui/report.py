"""The report: one HTML file that needs no kernel and no network, and whose switches still work."""

import base64
import hashlib
import json
import platform
import re
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np
from markupsafe import Markup

from mowork import colouring, profiling
from mowork.analysis.numeric.comparison import Comparison
from mowork.analysis.numeric.tensors import TensorPair
from mowork.draw.paint import Colouring
from mowork.draw.precision import by_error
from mowork.errors import MoworkError
from mowork.graph import Snapshot, name
from mowork.graph.topology import downstream
from mowork.runtime import session
from mowork.runtime.effect import is_real
from mowork.state import Inputs, State
from mowork.ui import panels, precision, viewer
from mowork.ui.cost import cost
from mowork.ui.hashes import hashes
from mowork.ui.local_paths import PathRemover
from mowork.ui.markup import asset, join_modules, render, stylesheet
from mowork.ui.outputs import outputs
from mowork.ui.tensor import tensor
from mowork.ui.threads import Start, threads
from mowork.ui.viewer.offline import compressed
from mowork.version import __version__

MOST_COMBINED = 4
"""Up to this many rewrites, every combination is worked out. Beyond, they go on in the recipe's order."""
_SMALL_NODES, _FEW_TENSORS, _TENSOR_CHARACTERS = 80, 6, 1_500_000
_MOST_NODES_WITH_TIMELINE, _MOST_NODES_COUNTED = 2000, 10_000
_ACTIONS = {"reveal", "divergence", "tensor", "copy"}


def render_report(
    state: State, title: str | None = None, notes: str | None = None, picture: bool = True
) -> str:
    """With `picture=False`, the sample shows nowhere, and neither do its feature maps."""
    with threads(2) as start:  # For the work that needs no GIL: hashing, and the panels' runs and pictures.
        return _render(state, start, title, notes, picture)


def _render(state: State, start: Start, title: str | None, notes: str | None, picture: bool) -> str:
    comparison = state.compare()
    hashed = start(hashes, state)
    combinations = _combinations(state, comparison)
    steps = list(state.history.timeline)
    steps = steps if len(steps) > 1 and len(state.original.by_name) <= _MOST_NODES_WITH_TIMELINE else []
    # A search for each combination is worth its time only to show which switch is to blame.
    searches_all = bool(comparison.search and comparison.search.fault)
    judged = [(each, each.compare(search=searches_all or each is state)) for each in combinations.values()]
    graphs = [(each.diff(), _errors(result, each is state)) for each, result in judged]
    cost_panel, measures = _cost_and_measures(state)
    coloured = [(state.diff(), measure) for measure in measures.values()]
    contents = _PanelStore(picture, comparison.is_lossy)
    paths = PathRemover([state.original, *filter(None, [state.against])])
    sampled = comparison.sample_shapes()
    made = start(lambda: [contents.add(each, result) for each, result in judged])
    packed = viewer.pack(
        [*graphs, *((state.diff(step), None) for step in steps), *coloured], paths.from_json, sampled
    )
    shown = made()
    data = {
        "keys": list(combinations),
        "steps": steps,
        "colours": [(key, colouring.choices(state)[key]) for key in (colouring.ERROR, *measures)],
        "colourBy": colouring.chosen(state) if colouring.chosen(state) in measures else colouring.ERROR,
        "states": contents.states,
        "fragments": list(contents.fragments),
    }
    script = join_modules(viewer.script(), "{", asset("clicks.js"), asset("report.js"), "}")
    callers = state.history.callers
    has_new_caller = callers[0].describe() != callers[-1].describe()
    styles = [viewer.stylesheet(), stylesheet(), asset("switches.css"), asset("report.css")]
    page = render(
        "report",
        title=str(title or _title(state)),
        notes=str(notes or ""),
        state=state,
        comparison=comparison,
        panels=shown[0],
        summary={key: shown[0][key] for key in ("verdict", "changes")},
        new_caller=has_new_caller and panels.caller(callers[-1], code=False),
        scan=_scan(state, comparison),
        searches_all=searches_all,
        in_order=len(state.recipe) > MOST_COMBINED,
        graph=panels.graph(*graphs[0]),
        rewrites=[
            (step, panels.explanation(step.rewrite), panels.matches(step.matches, step, _ACTIONS, size=500))
            for step in state.history.steps
        ],
        cost=cost_panel,
        recipe=panels.recipe(state.pinned_recipe, _ACTIONS),
        hashes=hashed(),
        versions=_versions(),
        style=Markup("\n".join(styles)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        graphs=packed,
        contents=compressed(paths.from_json(json.dumps(data))),
    )
    return paths.from_page(str(page))


def _combinations(state: State, comparison: Comparison) -> dict[str, State]:
    """By a digit for each switch, as in "101". The whole recipe is first; the others run on its worst sample."""
    entries = state.recipe.entries
    count = len(entries)
    if count <= MOST_COMBINED:
        keys = ["".join(digits) for digits in product("10", repeat=count)]
    else:
        keys = [("1" * on).ljust(count, "0") for on in range(count, -1, -1)]
    has_several = len(comparison.samples) > 1
    base = (
        replace(
            state,
            inputs=Inputs(None, None, state.inputs.ranges, [comparison.sample]),
            calibrates_on=state.inputs,
        )
        if has_several
        else state
    )
    return {keys[0]: state} | {
        key: base.with_entries([entry for entry, digit in zip(entries, key, strict=True) if digit == "1"])
        for key in keys[1:]
    }


def _scan(state: State, comparison: Comparison) -> Markup | None:
    """It takes another run, so it is there if asked for, or if it could explain a ruin or a NaN."""
    outputs = (output.after for output in comparison.outputs)
    has_nan = any(is_real(values) and not np.isfinite(values).all() for values in outputs)
    is_ruined = comparison.is_lossy and comparison.outputs and comparison.first_divergence
    is_wanted = has_nan or is_ruined or colouring.chosen(state) == "scan"
    return precision.scan(state.scan(), _ACTIONS) if is_wanted else None


def _cost_and_measures(state: State) -> tuple[Markup, dict[str, Colouring | None]]:
    """The panel, and what the whole recipe can be coloured by beside the error. Each of those is drawn in full."""
    chosen, nodes = colouring.chosen(state), len(state.original.by_name)
    measures = {} if chosen == colouring.ERROR else {chosen: colouring.colouring(state, chosen)}
    if nodes > _MOST_NODES_COUNTED and not profiling.latest(state):
        why_not = "The model is too large to be counted unasked. Profile it first."
        return render("remark", text=why_not), measures
    try:
        profile = profiling.unasked(state)
    except MoworkError as error:  # The sample does not fit one side.
        return render("remark", text=str(error)), measures
    names = [colouring.TIME] * ("seconds" in profile.columns) + ["flops", "memory"]
    usual = {by: colouring.colouring(state, by) for by in names if nodes <= _MOST_NODES_WITH_TIMELINE}
    return cost(profile, _ACTIONS), usual | measures


def _errors(comparison: Comparison, is_whole: bool) -> Colouring | None:
    """Colours take another run of both sides, which a large model's sound combinations are not worth."""
    is_small = len(comparison.history.original.by_name) <= _SMALL_NODES
    is_worth_it = is_whole or comparison.first_divergence or is_small
    return by_error(comparison) if is_worth_it else None


class _PanelStore:
    """Each state's panels, cut into fragments, so that a picture or a panel that recurs is stored once."""

    def __init__(self, picture: bool, ranks: bool) -> None:
        self._picture, self._ranks = picture, ranks
        self._characters_left = _TENSOR_CHARACTERS
        self.fragments: dict[str, int] = {}
        self.states: list[dict[str, Any]] = []

    def add(self, state: State, comparison: Comparison) -> dict[str, Markup]:
        tensors = self._tensors(state, comparison)
        divergence = comparison.first_divergence
        made = {
            "verdict": panels.verdict(comparison, _ACTIONS),
            "changes": panels.changes(state.diff(), _ACTIONS),
            "outputs": outputs(comparison, state.labels, _ACTIONS, self._picture),
            "layers": precision.layers(comparison.layers, _ACTIONS) if self._ranks else Markup(),
            "tensor": tensors.get(divergence.tensor, Markup()) if divergence else Markup(),
            "caller": panels.callers(state, _ACTIONS, self._picture),
        }
        self.states.append({"panels": self._store(made), "tensors": self._store(tensors)})
        return made

    def _tensors(self, state: State, comparison: Comparison) -> dict[str, Markup]:
        """The first divergence; then, while there is room, all of a small model, or else the first changes."""
        diff, divergence = state.diff(), comparison.first_divergence
        if len(diff.after.by_name) <= _SMALL_NODES:
            values = [node.outputs[0] for node in diff.after.graph if node.outputs]
        elif not self.states:
            values = [node.outputs[0] for node in (*diff.added, *diff.changed) if node.outputs][:_FEW_TENSORS]
        else:
            values = []
        read = [value for node in diff.changed for value in node.inputs if value is not None]
        values += [value for value in read if diff.after.weight(value) is not None][:_FEW_TENSORS]
        few_outputs = comparison.outputs[:_FEW_TENSORS]
        ends = {o.name: TensorPair(o.name, o.name, o.before, o.after) for o in few_outputs}
        first = [divergence.tensor] if divergence else []
        fed, made = _input_dependent(diff.after), {}
        for key in dict.fromkeys([*first, *ends, *map(name, values)]):
            if self._characters_left > 0 or key in first:
                with suppress(MoworkError):  # The sample does not reach it, or the model does not run.
                    iteration = divergence.iteration if divergence and key in first else 0
                    pair = ends.get(key) or state.tensor(key, iteration=iteration)
                    note = panels.found_by_search(comparison) if key in first else Markup()
                    made[key] = note + tensor(pair, picture=self._picture and key in fed)
                    unstored = [part for part in _split_at_images(made[key]) if part not in self.fragments]
                    self._characters_left -= sum(map(len, unstored))
                    self._fragment_numbers(made[key])
        return made

    def _store(self, made: dict[str, Markup]) -> list[tuple[str, list[int]]]:
        return [(key, self._fragment_numbers(html)) for key, html in made.items()]

    def _fragment_numbers(self, html: Markup) -> list[int]:
        """Fragments that are new are stored."""
        return [self.fragments.setdefault(part, len(self.fragments)) for part in _split_at_images(html)]


def _input_dependent(model: Snapshot) -> set[str]:
    """The tensors that depend on an input. A map of any other would be a picture of weights."""
    inputs = list(map(name, model.inputs))
    return {*inputs, *downstream(model.graph, inputs)}


def _split_at_images(html: str) -> list[str]:
    return re.split(r'(data:image/[^"]{2000,})', str(html))


def _title(state: State) -> str:
    against = f" against {state.against_title}" if state.against_title else ""
    return state.original.source.title + against


def _versions() -> dict[str, str]:
    found = {"mowork": __version__, "Python": platform.python_version(), "onnxruntime": session.version()}
    return found | {package: version(package) for package in ("onnx", "onnx-ir", "numpy")}
