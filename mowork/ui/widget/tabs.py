"""The tabs under the verdict. Only the one on show is worked out."""

from markupsafe import Markup

from mowork import colouring
from mowork.errors import MoworkError
from mowork.ui import panels, precision
from mowork.ui.markup import error_text, render
from mowork.ui.outputs import outputs
from mowork.ui.scheduler import Stage
from mowork.ui.tensor import tensor
from mowork.ui.widget.context import ViewState, WidgetContext
from mowork.ui.widget.controls import Panel
from mowork.ui.widget.cost import CostTab

NAMES = ("Outputs", "Tensor", "Layers", "Scan", "Changes", "Cost", "Caller", "Explanation", "Recipe")
_COLOURS = {"Layers": "sqnr", "Scan": "scan"}
"""What these tabs list is marked in the graph while they are open."""
_LABELS = {
    "Tensor": "Reading the tensor…",
    "Layers": "Ranking layers…",
    "Scan": "Scanning…",
    "Cost": "Counting…",
}


class Tabs:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self.bar, self.content = Panel(), Panel(_dom_classes=["mw-content"])
        self._cost = CostTab(context, self.refresh)
        context.clicks |= {
            "tab": self._open,
            "explain": lambda name: context.update(tab="Explanation", explained_rewrite=name),
            "tensor": self.show_tensor,
            "iteration": lambda number: context.update(iteration=number),
            "channels": lambda *channels: context.update(channels=channels),
        }

    def refresh(self) -> None:
        with self._context.scheduler.lock:
            view = self._context.view
            self.bar.show(render("tabs", names=NAMES, current=view.tab))
            self._context.scheduler.submit(
                Stage.TAB, self._fill, label=_LABELS.get(view.tab, "Filling the tab…")
            )

    def _open(self, tab: str) -> None:
        view = self._context.view
        self._context.update(tab=tab)
        if tab in _COLOURS or view.tab in _COLOURS:
            self._context.clicks["colour"](_COLOURS.get(tab) or colouring.chosen(view.state))

    def show_tensor(self, after: str | None, before: str | None = None, iteration: int = 0) -> None:
        self.choose_tensor(after, before, tab="Tensor", iteration=iteration)

    def choose_tensor(self, after: str | None, before: str | None, **others: object) -> None:
        """The one for the Tensor tab, which need not be on show."""
        view, wanted = self._context.view, (after, None if after else before)
        if any(wanted):
            channels = view.channels if wanted == view.tensor else (None, None)
            self._context.update(None, tensor=wanted, channels=channels, **others)

    def _fill(self) -> None:
        view = self._context.view
        try:
            content = self._cost.content(view) if view.tab == "Cost" else _content(view, self._context)
        except Exception as error:  # It belongs where the content would be.
            content = render("remark", text=error_text(error))
        self._context.scheduler.checkpoint()
        if content is not None:
            self.content.show(content)


def _content(view: ViewState, context: WidgetContext) -> Markup | None:
    state = view.state
    if view.tab == "Changes":
        return panels.changes(state.diff(view.step), {"reveal"})
    if view.tab == "Scan":
        return precision.scan(state.scan(context.progress("samples")), {"reveal", "tensor"})
    if view.tab == "Caller":
        return panels.callers(state, {"copy"})
    if view.tab == "Recipe":
        return panels.recipe(state.pinned_recipe, {"copy"})
    if view.tab == "Explanation":
        if rewrite := state.rewrites.get(view.explained_rewrite):
            return panels.explanation(rewrite)
        return render("remark", text="Flip a switch, or open it, to read here what it does.")
    if view.tab == "Tensor" and not any(view.tensor):
        hint = "Click a node or an edge in the graph to see its values before and after."
        return render("remark", text=hint)
    if not view.comparison:
        why_not = "Running both sides…" if view.is_running else view.failure
        return render("remark", text=why_not) if why_not else None
    if view.tab == "Layers":
        ranked = view.comparison.rank_layers(context.progress("runs"))
        return precision.layers(ranked, {"reveal", "tensor", "match"})
    if view.tab == "Outputs":
        return outputs(view.comparison, state.labels, {"tensor"})
    found = view.comparison.first_divergence
    is_blamed = found and {found.node, found.tensor} & set(view.tensor)
    note = panels.found_by_search(view.comparison, {"counterexample"}) if is_blamed else Markup()
    return note + _tensor(view)


def _tensor(view: ViewState) -> Markup:
    control = render("iteration", iteration=view.iteration)
    try:
        pair = view.state.tensor(*view.tensor, view.step, view.iteration)
    except MoworkError as error:  # Past the last iteration, the control is the way back.
        return (control if view.iteration else Markup()) + render("remark", text=str(error))
    first, last = view.channels
    values = tensor(pair, {"channels"}, first=first, channels_last=last)
    return values if pair.iteration is None else control + values
