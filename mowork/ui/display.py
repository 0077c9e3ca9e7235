"""How a workbench and each of its results shows in a notebook."""

import os
from typing import Any

from IPython import get_ipython
from IPython.display import display
from markupsafe import Markup

from mowork import draw
from mowork.analysis.cost.profile import Profile
from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.comparison import Comparison, Divergence
from mowork.analysis.numeric.precision.layers import Layers
from mowork.analysis.numeric.precision.scan import Scan
from mowork.analysis.numeric.tensors import TensorPair
from mowork.engine import Rewrite
from mowork.engine.matches import Match, Matches
from mowork.engine.recipe import Recipe
from mowork.samples.caller import Caller
from mowork.ui import panels, precision
from mowork.ui.cost import cost
from mowork.ui.markup import render
from mowork.ui.outputs import outputs
from mowork.ui.scheduler import stop_all_running
from mowork.ui.static import styled, workbench_bundle
from mowork.ui.tensor import tensor
from mowork.ui.widget import widget_of
from mowork.workbench import BaseWorkbench

UNATTENDED_TIMEOUT = 120
"""Seconds that a notebook which nobody watches waits for a verdict."""


def result_html(result: Any) -> str:
    return styled(*_parts(result))


def show_workbench(bench: BaseWorkbench) -> None:
    """Display the widget, and after it the static output that a saved notebook shows in its place."""
    plain, shell = {"text/plain": repr(bench)}, get_ipython()
    if shell and "text/html" not in shell.display_formatter.active_types:  # A terminal.
        display(plain, raw=True)
        return
    widget = widget_of(bench, _is_watched())
    model = {"version_major": 2, "version_minor": 0, "model_id": widget.root.model_id}
    # A front end without widgets picks the empty HTML, and so shows only the static output.
    rich = {"application/vnd.jupyter.widget-view+json": model, "text/html": "<span></span>"}
    display(plain | rich, raw=True)
    if _is_watched():
        shell.events.register("post_run_cell", _pass_interrupt_on)
        widget.static_output.display(repr(bench))
    else:
        widget.scheduler.wait_until_idle(UNATTENDED_TIMEOUT)
        view = widget.context.view
        display(workbench_bundle(view.state, view.comparison, view.errors, view.failure), raw=True)


def _pass_interrupt_on(result: Any) -> None:
    """Interrupting a cell ends the widgets' runs too. An idle kernel ignores interrupts."""
    if result and isinstance(result.error_in_exec, KeyboardInterrupt):
        stop_all_running()


def _is_watched() -> bool:
    """nbclient, and so nbconvert and papermill, tell the kernel that nobody can type. Voilà does so too."""
    kernel = getattr(get_ipython(), "kernel", None)
    can_type = kernel and kernel.get_parent().get("content", {}).get("allow_stdin")
    return bool(can_type) or "VOILA_REQUEST_URL" in os.environ


def _parts(shown: Any) -> list[Markup]:
    match shown:
        case Diff():
            return [panels.changes(shown), panels.graph_image(draw.overview(shown))]
        case Comparison():
            ranked = [precision.layers(shown.layers)] if shown.is_lossy else []
            return [panels.verdict(shown), outputs(shown, shown.labels), *ranked]
        case Layers():
            return [precision.layers(shown)]
        case Scan():
            return [precision.scan(shown)]
        case Profile():
            return [cost(shown)]
        case Divergence():
            return [render("divergence", divergence=shown)]
        case Matches():
            return [panels.matches(shown)]
        case Match():
            return [panels.matches([shown])]
        case Recipe():
            return [panels.recipe(shown)]
        case TensorPair():
            return [tensor(shown)]
        case Caller():
            return [panels.caller(shown)]
        case Rewrite():
            return [panels.explanation(shown)]
    raise TypeError(f"A {type(shown).__name__} has no rich display.")
