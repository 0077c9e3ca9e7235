"""A click on a tensor in the picture, as a change to the parameters of `cut`."""

from mowork.errors import MoworkError
from mowork.rewrites.cut import cut, extended
from mowork.ui.widget.context import WidgetContext


def cut_at(context: WidgetContext, role: str, after: str | None, before: str | None) -> None:
    """`role` is one of the rewrite's parameters."""

    def apply() -> None:
        state = context.bench.state
        earlier = state.rewrites_before(cut.name)
        model = state.with_entries([entry for entry in state.recipe if entry.name in earlier]).history.current
        if (tensor := next((key for key in (after, before) if key in model.values), None)) is None:
            raise MoworkError(
                f"{after or before} is made by a rewrite that comes after cut. Choose a tensor nearby."
            )
        entry = state.recipe.get(cut.name)
        context.bench.enable(cut.name, **extended(model, entry.parameters if entry else {}, role, tensor))
        for refusal in context.bench.matches(cut.name).refused:
            context.show_message(f"cut changed nothing: {refusal.reason}.", "warning")

    context.perform((role, after, before), "Applying cut…", apply)
