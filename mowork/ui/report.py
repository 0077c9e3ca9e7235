"""The report: one HTML file that needs no kernel and no network, and whose switches still work."""

import base64
import hashlib
import json
import platform
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np
from markupsafe import Markup

from mowork import colouring, profiling
from mowork.analysis.numeric.comparison import Comparison
from mowork.draw.looks import Colouring
from mowork.draw.precision import by_error
from mowork.errors import MoworkError
from mowork.messages import progress_bar
from mowork.runtime import session
from mowork.runtime.effect import is_real
from mowork.runtime.threads import threads
from mowork.state import Inputs, State
from mowork.ui import panels, precision, viewer
from mowork.ui.cost import cost
from mowork.ui.hashes import hashes
from mowork.ui.local_paths import PathRemover
from mowork.ui.markup import asset, join_modules, render, stylesheet
from mowork.ui.report_panels import ACTIONS, SMALL_NODES, PanelStore
from mowork.version import __version__

MOST_COMBINED = 4
"""Up to this many rewrites, every combination is worked out. Beyond, they go on in the recipe's order."""
_MOST_NODES_WITH_TIMELINE, _MOST_NODES_COUNTED = 2000, 10_000


def render_report(
    state: State, title: str | None = None, notes: str | None = None, picture: bool = True
) -> str:
    """With `picture=False`, the sample shows nowhere, and neither do its feature maps."""
    comparison = state.compare()
    # A search for each combination is worth its time only to show which switch is to blame.
    searches_all = bool(comparison.search and comparison.search.fault)
    combinations = _combinations(state, comparison)
    steps = list(state.history.timeline)
    steps = steps if len(steps) > 1 and len(state.original.by_name) <= _MOST_NODES_WITH_TIMELINE else []
    contents = PanelStore(picture, comparison.is_lossy)
    paths = PathRemover([state.original, *filter(None, [state.against])])
    sampled = comparison.sample_shapes()  # Before the cost, which then needs no run of its own.
    cost_panel, measures = _cost_and_measures(state)  # Before any thread starts, since it may time the model.
    diffs = [each.diff() for each in combinations.values()]
    diffs += [*map(state.diff, steps), *[diffs[0]] * len(measures)]
    # Runs and hashes hardly need the GIL, which the graphs keep busy. One thread runs the models, in turn.
    with threads(1) as running, threads(1) as hashing:
        hashed = hashing(hashes, state)
        judged = running(_judge, list(combinations.values()), searches_all)
        made = running(lambda: [contents.add(each, result) for each, result, _ in judged()])

        def colourings() -> list[Colouring | None]:
            return [*(errors for _, _, errors in judged()), *[None] * len(steps), *measures.values()]

        with progress_bar("", "Writing the report") as progress:
            packed = viewer.pack(diffs, colourings, paths.from_json, sampled, progress)
        shown, hash_rows, errors = made()[0], hashed(), colourings()[0]
    data = {
        "keys": list(combinations),
        "steps": steps,
        "colours": [(key, colouring.choices(state)[key]) for key in (colouring.ERROR, *measures)],
        "colourBy": colouring.chosen(state) if colouring.chosen(state) in measures else colouring.ERROR,
        "states": contents.states,
        "fragments": list(contents.fragments),
    }
    page = render(
        "report",
        title=str(title or _title(state)),
        notes=str(notes or ""),
        state=state,
        comparison=comparison,
        panels=shown,
        searches_all=searches_all,
        in_order=len(state.recipe) > MOST_COMBINED,
        graph=panels.graph(diffs[0], errors),
        cost=cost_panel,
        hashes=hash_rows,
        graphs=packed,
        contents=viewer.compressed(paths.from_json(json.dumps(data))),
        **_about_recipe(state, comparison),
        **_assets(),
    )
    return paths.from_page(str(page))


def _about_recipe(state: State, comparison: Comparison) -> dict[str, Any]:
    """The parts of the page that do not follow the switches."""
    first, last = state.history.callers[0], state.history.callers[-1]
    return {
        "new_caller": first.describe() != last.describe() and panels.caller(last, code=False),
        "scan": _scan(state, comparison),
        "rewrites": [
            (step, panels.explanation(step.rewrite), panels.matches(step.matches, step, ACTIONS, size=500))
            for step in state.history.steps
        ],
        "recipe": panels.recipe(state.pinned_recipe, ACTIONS),
        "versions": _versions(),
    }


def _assets() -> dict[str, str]:
    script = join_modules(viewer.script(), "{", asset("clicks.js"), asset("report.js"), "}")
    styles = [viewer.stylesheet(), stylesheet(), asset("switches.css"), asset("report.css")]
    return {
        "style": Markup("\n".join(styles)),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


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
    return precision.scan(state.scan(), ACTIONS) if is_wanted else None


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
    names = ([colouring.TIME] if "seconds" in profile.columns else []) + ["flops", "memory"]
    usual = {by: colouring.colouring(state, by) for by in names if nodes <= _MOST_NODES_WITH_TIMELINE}
    return cost(profile, ACTIONS), usual | measures


def _judge(states: list[State], searches_all: bool) -> list[tuple[State, Comparison, Colouring | None]]:
    """Each with its verdict and its colours. The first is the whole recipe."""
    results = ((each, each.compare(search=searches_all or each is states[0])) for each in states)
    return [(each, result, _errors(result, each is states[0])) for each, result in results]


def _errors(comparison: Comparison, is_whole: bool) -> Colouring | None:
    """Colours take another run of both sides, which a large model's sound combinations are not worth."""
    is_small = len(comparison.history.original.by_name) <= SMALL_NODES
    is_worth_it = is_whole or comparison.first_divergence or is_small
    return by_error(comparison) if is_worth_it else None


def _title(state: State) -> str:
    against = f" against {state.against_title}" if state.against_title else ""
    return state.original.source.title + against


def _versions() -> dict[str, str]:
    found = {"mowork": __version__, "Python": platform.python_version(), "onnxruntime": session.version()}
    return found | {package: version(package) for package in ("onnx", "onnx-ir", "numpy")}
