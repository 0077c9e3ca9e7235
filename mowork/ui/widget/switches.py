"""One switch per rewrite, built from nothing but its declaration."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from ipywidgets import Widget

from mowork.engine import Rewrite
from mowork.engine.matches import Matches
from mowork.engine.step import Step
from mowork.errors import MoworkError
from mowork.graph import Snapshot
from mowork.state import State
from mowork.ui import panels
from mowork.ui.markup import render
from mowork.ui.scheduler import Stage
from mowork.ui.widget.context import WidgetContext
from mowork.ui.widget.controls import Checkbox, Form, Panel, box, button, close, on_edit, set_class, set_value

_GROUPS = {
    "": "Your own",
    "preprocessing": "Preprocessing",
    "fusion": "Fuse operators",
    "cleanup": "Clean up",
    "precision": "Lower precision",
    "surgery": "Sizes, cuts and opset",
}


class Switch:
    def __init__(self, context: WidgetContext, rewrite: Rewrite) -> None:
        self._context, self.rewrite = context, rewrite
        self.checkbox = on_edit(Checkbox(description=rewrite.name, indent=False), lambda _: self._apply())
        self.tally = Panel()
        self.box = box("switch", self.checkbox, self.tally)
        self.form = Form(rewrite.name, rewrite.unpinned(rewrite.parameters).values(), self._edited)
        self.details: Panel | None = None
        """There while the switch is expanded."""
        self._found: Matches | None = None
        self._step: Step | None = None
        self._start = 0
        self._is_used = False
        self.is_folded = self.is_listed = False

    @property
    def takes_values(self) -> bool:
        """Whether it has nothing to find until it is told what to do."""
        return bool(self.rewrite.parameters) and not (self.rewrite.nothing or self.rewrite.own)

    @property
    def is_undecided(self) -> bool:
        """Whether only its count will tell if it is listed or folded away."""
        return self._found is None and not (self.rewrite.own or self.takes_values or self._is_used)

    def place(self, is_held_back: bool) -> None:
        """Fold it away if it does not apply. One that was used stays, so that it does not go from under the pointer."""
        found = self._found
        applies = found is None or any(match.status != "refused" or match.offer for match in found)
        is_wanted = self.rewrite.own or self.takes_values or (self._is_used and not self.is_folded)
        # Simplify switches on many that find nothing.
        is_chosen = self._step and (self._step.warning or not self.rewrite.simplifies)
        self.is_folded = not (applies or is_wanted or is_chosen)
        self.is_listed = not (self.is_folded or is_held_back)
        set_class(self.box, "folded", not self.is_listed)

    def forget_matches(self) -> None:
        self._found = self._step = None
        self._is_used = False
        self.tally.show()

    def adopt(self, values: Mapping[str, Any]) -> None:
        if self.form.adopt(values):
            self._context.refusals.clear(self.form)

    def refresh(self, state: State) -> None:
        last = self._step
        self._step = next((step for step in state.history.steps if step.rewrite is self.rewrite), None)
        if not self._context.scheduler.has_job(Stage.EDIT, self):
            set_value(self.checkbox, self._step is not None)
            if entry := state.recipe.get(self.rewrite.name):
                self.adopt(entry.parameters)
            elif last:  # Its values are no longer meant to be in force.
                self._context.refusals.clear(self.form)
        self._found = self._step.matches if self._step else self._found
        if self._step is not last or not self.tally.value:
            self._show()

    def preview(self, state: State) -> None:
        """What it would find if it were switched on now."""
        if self.rewrite.name in state.recipe:
            return
        parameters = {}
        with suppress(MoworkError):  # Switching on will say what is wrong with them.
            parameters = self.rewrite.read(self.form.values)
        found = state.matches(self.rewrite.name, parameters)
        if self._step is None and found is not self._found:
            self._found = found
            self._show()

    def expand(self) -> None:
        extras, self._is_used = self.box.children[2:], True
        self.details = None if extras else Panel()
        opened = [self.form.build(explains=True), self.details] if self.details else []
        self._show()
        self.box.children = [self.checkbox, self.tally, *opened]
        for extra in extras:
            close(extra)
        self._context.update(explained_rewrite=self.rewrite.name)

    def turn_page(self, start: int) -> None:
        self._start = start
        self._show()

    def _edited(self) -> None:
        context = self._context
        if self.checkbox.value:
            self._apply()
        else:
            context.refusals.clear(self.form)
            context.scheduler.submit(Stage.PREVIEW, lambda: self.preview(context.bench.state), self)

    def _apply(self) -> None:
        context, bench, self._is_used = self._context, self._context.bench, True
        name, on, values = self.rewrite.name, self.checkbox.value, self.rewrite.unpinned(self.form.values)

        def apply() -> None:
            before = bench.state
            try:
                with context.refusals.attempt(self.form) if values else nullcontext():
                    bench.enable(name, **values) if on else bench.disable(name)
            finally:
                if is_refused := bench.state is before:
                    context.scheduler.submit(Stage.CONTROLS, lambda: self.refresh(context.view.state), self)
            can_expand = on and self.rewrite.parameters and not self.details
            if can_expand and (is_refused or not bench.matches(name).applied):
                self.expand()  # Its parameters may be what it lacks.

        context.perform(self, f"{'Applying' if on else 'Taking out'} {name}…", apply)
        context.update(explained_rewrite=name)

    def _show(self) -> None:
        name, found, step, details = self.rewrite.name, self._found, self._step, self.details
        self.tally.show(
            render(
                "tally",
                name=name,
                found=found,
                on=step is not None,
                warning=step and step.warning,
                open=bool(details),
                takes_values=self.takes_values,
                is_quiet=step is not None and self.rewrite.simplifies and not self._is_used,
            )
        )
        if details:
            actions = {"reveal", "page", "explain"} | ({"match"} if step else set())
            listed = panels.matches(found or [], step, actions, self._start)
            details.show(render("details", actions, name=name, matches=listed))


class Switches:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self.box = box("switches")
        self.by_name: dict[str, Switch] = {}
        self.target = Panel()
        """Says which model they act on, if there are two."""
        self.simplify = button(
            "Simplify",
            lambda: context.perform(self, "Simplifying…", context.bench.simplify),
            tooltip="Switch on every rewrite that keeps the outputs, the interface and the opset",
        )
        self.fold = Panel(_dom_classes=["mw-fold"])
        """The line that stands for the switches that do not apply."""
        self._titles: dict[str, Panel] = {}
        self._is_unfolded = False
        self._model: Snapshot | None = None
        context.clicks |= {
            "expand": lambda name: self.by_name[name].expand(),
            "page": lambda name, start: self.by_name[name].turn_page(start),
            "fold": self._toggle_fold,
            "match": self._switch_match,
            "offer": self._take_offer,
        }

    def refresh(self, state: State) -> None:
        suggestions = state.example.suggestions if state.example else {}
        is_same_file = self._model and self._model.source.is_same_file(state.original.source)
        switches = {}
        for name, rewrite in state.rewrites.items():
            known = self.by_name.get(name)
            switch = known if known and known.rewrite is rewrite else Switch(self._context, rewrite)
            if state.original is not self._model:
                switch.forget_matches()
            if switch is not known or not is_same_file:
                switch.adopt(dict(suggestions.get(name, {})))
            switch.refresh(state)
            switches[name] = switch
        replaced = [switch for name, switch in self.by_name.items() if switches.get(name) is not switch]
        self.by_name, self._model = switches, state.original
        self.target.show(render("second_model", state=state, subject="The switches rewrite"))
        rows = list(self._rows())
        self._place()
        self.box.children = [self.target, self.simplify, *rows, self.fold]
        self.simplify.disabled = state.history.is_simplified
        for switch in replaced:
            self._context.refusals.clear(switch.form)
            close(switch.box)

    def preview(self, state: State) -> None:
        progress = self._context.progress("rewrites")
        switches = sorted(self._from_the_top(), key=lambda switch: not switch.is_undecided)
        for done, switch in enumerate(switches):
            progress(done, len(switches))
            was_undecided = switch.is_undecided
            switch.preview(state)
            if was_undecided:
                self._place()
        self._place()

    def _groups(self) -> dict[str, list[Switch]]:
        switches = self.by_name.values()
        purposes = [*(s.rewrite.purpose for s in switches if s.rewrite.purpose not in _GROUPS), *_GROUPS]
        return {purpose: [s for s in switches if s.rewrite.purpose == purpose] for purpose in purposes}

    def _from_the_top(self) -> list[Switch]:
        return [switch for group in self._groups().values() for switch in group]

    def _rows(self) -> Iterator[Widget]:
        """Their order never changes, since ipywidgets would build them anew. The stylesheet moves the folded ones."""
        for purpose, switches in self._groups().items():
            if purpose not in self._titles:
                self._titles[purpose] = Panel(_dom_classes=["mw-purpose"])
                self._titles[purpose].show(_GROUPS.get(purpose, purpose))
            yield self._titles[purpose]
            yield from (switch.box for switch in switches)

    def _place(self) -> None:
        """The list grows downwards as the counts arrive, so that no switch moves from under the pointer."""
        with self._context.scheduler.lock:
            switches, is_held_back = self._from_the_top(), False
            for switch in switches:
                is_held_back |= switch.is_undecided
                switch.place(is_held_back)
            listed = {switch.rewrite.purpose for switch in switches if switch.is_listed}
            for purpose, title in self._titles.items():
                set_class(title, "gone", purpose not in listed)
            self._show_fold()

    def _toggle_fold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        set_class(self.box, "unfolded", self._is_unfolded)
        self._show_fold()

    def _show_fold(self) -> None:
        switches = self.by_name.values()
        folded = [switch.checkbox.value for switch in switches if switch.is_folded]
        is_counting = any(switch.is_undecided for switch in switches)
        line = render(
            "fold", count=len(folded), on=sum(folded), open=self._is_unfolded, is_counting=is_counting
        )
        self.fold.show(line if folded or is_counting else "")

    def _switch_match(self, name: str, site: str, on: bool) -> None:
        switch = self._context.bench.enable_match if on else self._context.bench.disable_match
        self._context.perform((name, site), f"Applying {name}…", lambda: switch(name, site))

    def _take_offer(self, name: str, other: str, parameters: Mapping[str, Any]) -> None:
        """Switch on the rewrite that lifts a refusal, and then the one that refused."""
        bench, switch = self._context.bench, self.by_name[name]
        values = switch.rewrite.unpinned(switch.form.values)
        self._context.perform(
            switch,
            f"Applying {other} and {name}…",
            lambda: bench.enable(other, **parameters).enable(name, **values),
        )
