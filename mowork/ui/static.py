"""Notebook outputs that need neither a kernel nor JavaScript."""

from markupsafe import Markup

from mowork import draw
from mowork.analysis.numeric.comparison import Comparison
from mowork.draw.looks import Colouring
from mowork.state import State
from mowork.ui import panels
from mowork.ui.markup import panel, render, stylesheet
from mowork.ui.outputs import outputs


def styled(*parts: Markup, kind: str = "") -> str:
    return f"<style>{stylesheet()}</style>{panel(*parts, kind=f'mw-themed mw-sheet {kind}')}"


def workbench_bundle(
    state: State, comparison: Comparison | None, errors: Colouring | None, failure: str = ""
) -> dict[str, str]:
    """A workbench's verdict, changes, graph and outputs, as a mime bundle. `failure` says why a run did not end."""
    diff = state.diff()
    picture = draw.overview(diff, errors)
    if not comparison:
        why = failure or "The run had not ended."
        verdict, text = render("pending", word="not run", text=why), f"not run: {why}"
    elif comparison.search is None:
        why = failure or "The search had not ended."
        verdict, text = panels.verdict(comparison, failure=why), f"unfinished: {why} So far, {comparison!r}"
    else:
        verdict, text = panels.verdict(comparison), repr(comparison)
    parts = [verdict, panels.changes(diff), panels.graph_image(picture)]
    parts += [outputs(comparison, state.labels)] if comparison else []
    return {
        "text/plain": f"{diff!r}\n{text}",
        "text/html": styled(*(Markup("<div>{}</div>").format(part) for part in parts), kind="mw-static"),
        "image/svg+xml": picture.svg.decode(),
    }
