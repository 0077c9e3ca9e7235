"""The drawer that writes files. A click never replaces one, nor saves a broken model, without asking."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets as w

from mowork import graph
from mowork.errors import MoworkError, listed
from mowork.files import write_text
from mowork.messages import listener
from mowork.runtime import Cancelled
from mowork.safeguards import obstacle_to_saving, writable
from mowork.state import State
from mowork.ui.markup import render
from mowork.ui.report import render_report
from mowork.ui.scheduler import Stage
from mowork.ui.widget.context import WidgetContext
from mowork.ui.widget.controls import Panel, box, button, line, typed_path


class SaveDrawer:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self._stem = self._asked_name = ""
        self.target = Panel()
        self.model, self.recipe, self.report = (
            w.Text(description=label) for label in ("Model file", "Recipe file", "Report file")
        )
        for field in (self.model, self.recipe, self.report):
            field.observe(lambda _: context.withdraw_offer(), "value")  # It was about the old name.
        self.title = w.Text(description="Report title", placeholder="optional")
        self.notes = w.Text(description="Notes", placeholder="optional")
        self.picture = w.Checkbox(True, description="With the sample picture", indent=False)
        save = button("Save recipe", lambda: self._write(self.recipe, self._save_recipe))
        load = button("Load recipe", lambda: context.perform("recipe", "Loading…", self._load_recipe))
        self.box = box(
            "drawer",
            self.target,
            line(self.model, button("Save model", lambda: self._write(self.model, self._save_model))),
            line(self.recipe, save, load),
            line(self.report, button("Export report", lambda: self._write(self.report, self._export))),
            line(self.title, self.notes, self.picture),
        )

    def refresh(self, state: State) -> None:
        self.target.show(render("second_model", state=state, subject="Save model writes, with its rewrites,"))
        title = Path((state.against or state.original).source.title).stem
        stem = re.sub(r"[^\w.-]+", "-", title).strip(".-")[:80] or "model"
        if stem != self._stem:
            self._stem = stem
            self.model.value, self.recipe.value = f"{stem}-rewritten.onnx", f"{stem}-recipe.json"
            self.report.value = f"{stem}-report.html"

    def _write(self, field: w.Text, write: Callable[[Path], None]) -> None:
        context, typed = self._context, typed_path(field.value)

        def begin() -> None:
            self._asked_name = typed
            if not typed:
                raise MoworkError("Give a name for the file.")
            path = writable(context.bench.state, typed, is_recipe=field is self.recipe)
            if path.is_file():
                replace = partial(self._run, lambda: write(path))
                self._ask(field, f"{path.name} already exists.", "Replace it", replace)
            else:
                write(path)

        self._run(begin)

    def _ask(self, field: w.Text, text: str, offer: str, action: Callable[[], object]) -> None:
        """Unless another name was typed during the check."""
        if typed_path(field.value) == self._asked_name:
            self._context.ask(text, offer, action)
        else:
            self._context.show_message("Nothing was saved, as the name has changed. Save again.", "warning")

    def _run(self, action: Callable[[], object]) -> None:
        def write() -> None:
            if refused := [control.label for control in self._context.refusals.reasons]:
                raise MoworkError(
                    f"Nothing was saved. First correct or discard what you typed for {listed(refused)}."
                )
            try:
                action()
            except Cancelled:
                self._context.show_message("Nothing was saved: it was stopped.", "warning")

        self._context.perform(action, "Checking and writing…", write, Stage.FILE)

    def _save_model(self, path: Path, force: bool = False) -> None:
        state = self._context.bench.state
        warnings: list[str] = []
        listener.set(warnings.append)
        if not force and (obstacle := obstacle_to_saving(state)):
            again = partial(self._run, lambda: self._save_model(path, force=True))
            return self._ask(
                self.model, f"Nothing was saved: {obstacle.rstrip('.')}.", "Save it anyway", again
            )
        graph.save(state.history.result, writable(state, path))
        if warnings or force:
            caveat = " ".join(warnings) or "It did not pass the check."
            return self._context.show_message(f"Saved {path.absolute()}. {caveat}", "warning")
        return self._done(path)

    def _load_recipe(self) -> None:
        self._context.bench.recipe = typed_path(self.recipe.value)

    def _save_recipe(self, path: Path) -> None:
        self._context.bench.recipe.save(path)
        self._done(path)

    def _export(self, path: Path) -> None:
        state = self._context.bench.state
        page = render_report(state, self.title.value, self.notes.value, self.picture.value)
        write_text(writable(state, path), page)
        self._done(path)

    def _done(self, path: Path) -> None:
        self._context.show_message(f"Saved {path.absolute()}")
