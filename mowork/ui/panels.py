"""The panels about a recipe: its verdict, changes, matches, explanations and callers."""

import base64
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache

import onnx.parser
from markupsafe import Markup

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.comparison import Comparison
from mowork.analysis.numeric.evidence import feeds_along
from mowork.draw import Overview
from mowork.draw.looks import Colouring
from mowork.draw.pages import page_tree
from mowork.draw.paint import panes
from mowork.draw.shapes import beside
from mowork.draw.svg import to_svg
from mowork.engine import Rewrite
from mowork.engine.matches import Match
from mowork.engine.recipe import Entry, Recipe
from mowork.engine.step import Step
from mowork.errors import MoworkError
from mowork.samples.caller import Caller
from mowork.samples.feeds import as_picture
from mowork.samples.pictures import data_uri
from mowork.state import State
from mowork.ui.markup import render
from mowork.ui.viewer.assets import VARIABLES

MATCHES_A_PAGE = 40
_LONGEST_LINE = 2000


def verdict(
    comparison: Comparison, actions: Collection[str] = (), is_searching: bool = False, failure: str = ""
) -> Markup:
    """`failure` says why the search did not end."""
    search = {"is_searching": is_searching, "failure": failure}
    return render("verdict", actions, comparison=comparison, compared=comparison.has_two_sides, **search)


def found_by_search(comparison: Comparison, actions: Collection[str] = ()) -> Markup:
    """Goes above the first divergence's tensor, which looks right if only the search shows the fault."""
    return render("found_by_search", actions, comparison=comparison)


def changes(diff: Diff, actions: Collection[str] = ()) -> Markup:
    return render("changes", actions, diff=diff)


def matches(
    found: Sequence[Match],
    step: Step | None = None,
    actions: Collection[str] = (),
    start: int = 0,
    size: int = MATCHES_A_PAGE,
) -> Markup:
    """One page of them. With the `step` that applied them, a click also reveals the nodes that each made."""
    made = {edit.site: edit.added for commit in step.commits for edit in commit.edits} if step else {}
    start = start if start < len(found) else 0
    rows = [
        (match, [*made.get(match.site, ()), *(node.name for node in match.nodes)][:50])
        for match in found[start : start + size]
    ]
    return render("matches", actions, rows=rows, start=start, total=len(found), size=size)


def explanation(rewrite: Rewrite) -> Markup:
    return render("explanation", rewrite=rewrite, pictures=_example(rewrite))


def caller(shown: Caller, code: bool = True) -> Markup:
    return render("caller", sides=[("Input", shown, [])], code=code and shown.code())


def callers(state: State, actions: Collection[str] = (), picture: bool = True) -> Markup:
    """Both sides' steps, each with the picture as its model sees it, and the code for the side after."""
    both = [state.history.callers[0], state.history.callers[-1]]
    seen: list[list[tuple[str, str]]] = [[], []]
    with suppress(MoworkError):  # The verdict says why there is no feed.
        for side, shown in zip((0, -1), seen, strict=True) if picture else ():
            feeds = feeds_along(state.history, state.inputs.samples[0], state.caches.checker)[side]
            for name in both[side].pictures[:4]:
                pixels = as_picture(feeds[name], both[side][name])
                size = f"{pixels.shape[1]} × {pixels.shape[0]}"
                shown.append((data_uri(pixels, "PNG" if pixels.size < 2**16 else "JPEG", 320), size))
    sides = list(zip(("Before", "After"), both, seen, strict=True))
    if both[0].describe() == both[1].describe():
        sides = [("Before and after", both[1], seen[1])]
    return render("caller", actions, sides=sides, code=both[1].code())


def recipe(shown: Recipe, actions: Collection[str] = ()) -> Markup:
    lines = [
        line if len(line) <= _LONGEST_LINE else f"{line[:200]} …  # Too long to show: see the saved recipe."
        for line in shown.python().splitlines()
    ]
    return render("code", actions, code="\n".join(lines))


def graph(diff: Diff, errors: Colouring | None = None, view: str = "diff") -> Markup:
    """Inline SVG that follows the page's theme."""
    tree = page_tree(diff, view)
    return Markup(to_svg(beside(panes(tree, tree.main, view, errors)), VARIABLES))


def graph_image(picture: Overview) -> Markup:
    """As an <img>, which outlasts the sanitisers of GitHub and of untrusted notebooks."""
    return render("graph", picture=picture, source=base64.b64encode(picture.svg).decode())


@lru_cache(32)
def _example(rewrite: Rewrite) -> dict[str, Markup] | str:
    """Its tiny model before and after, or why that cannot be shown."""
    if not rewrite.example:
        return {}
    try:
        state = State.open(onnx.parser.parse_model(rewrite.example), {rewrite.name: rewrite})
        diff = state.with_entries([Entry(rewrite.name, rewrite.read(rewrite.example_parameters))]).diff()
        return {view: graph(diff, view=view) for view in ("before", "after")}
    except (MoworkError, onnx.parser.ParseError) as error:
        return f"Its example cannot be drawn: {error}"
