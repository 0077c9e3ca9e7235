"""The drawer that writes files. A click never replaces one, nor saves a broken model, without asking."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets as w

from mowork import graph
from mowork.errors import MoworkError
from mowork.files import write_text
from mowork.messages import listener
from mowork.runtime import Cancelled
from mowork.safeguards import obstacle_to_saving, writable
from mowork.state import State
from mowork.ui.report import render_report
from mowork.ui.scheduler import Stage
from mowork.ui.widget.context import WidgetContext
from mowork.ui.widget.controls import box, button, line, typed_path


class SaveDrawer:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self._model: object = None
        self.model, self.recipe, self.report = (
            w.Text(description=label) for label in ("Model file", "Recipe file", "Report file")
        )
        self.title = w.Text(description="Report title", placeholder="optional")
        self.notes = w.Text(description="Notes", placeholder="optional")
        self.picture = w.Checkbox(True, description="With the sample picture", indent=False)
        save = button("Save recipe", lambda: self._write(self.recipe, self._save_recipe))
        load = button("Load recipe", lambda: context.perform("recipe", "Loading…", self._load_recipe))
        self.box = box(
            "drawer",
            line(self.model, button("Save model", lambda: self._write(self.model, self._save_model))),
            line(self.recipe, save, load),
            line(self.report, button("Export report", lambda: self._write(self.report, self._export))),
            line(self.title, self.notes, self.picture),
        )

    def refresh(self, state: State) -> None:
        if state.original is not self._model:
            self._model = state.original
            title = Path(state.original.source.title).stem
            stem = re.sub(r"[^\w.-]+", "-", title).strip(".-")[:80] or "model"
            self.model.value, self.recipe.value = f"{stem}-rewritten.onnx", f"{stem}-recipe.json"
            self.report.value = f"{stem}-report.html"

    def _write(self, field: w.Text, write: Callable[[Path], None]) -> None:
        context, typed = self._context, typed_path(field.value)

        def begin() -> None:
            if not typed:
                raise MoworkError("Give a name for the file.")
            path = writable(context.bench.state, typed, is_recipe=field is self.recipe)
            if path.is_file():
                replace = partial(self._run, lambda: write(path))
                context.ask(f"{path.name} already exists.", "Replace it", replace)
            else:
                write(path)

        self._run(begin)

    def _run(self, action: Callable[[], object]) -> None:
        def write() -> None:
            try:
                action()
            except Cancelled:
                self._context.show_message("Nothing was saved: the check was stopped.", "warning")

        self._context.perform(action, "Writing…", write, Stage.FILE)

    def _save_model(self, path: Path, force: bool = False) -> None:
        state = self._context.bench.state
        warnings: list[str] = []
        listener.set(warnings.append)
        if not force and (obstacle := obstacle_to_saving(state)):
            again = partial(self._run, lambda: self._save_model(path, force=True))
            return self._context.ask(f"Nothing was saved: {obstacle.rstrip('.')}.", "Save it anyway", again)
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
