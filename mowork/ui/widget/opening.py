"""The drawer in which the model, the sample and all that goes with them are chosen."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets as w

from mowork import graph
from mowork.engine.parameters import Parameter
from mowork.errors import MoworkError
from mowork.examples import EXAMPLES
from mowork.graph import Snapshot
from mowork.graph.snapshot import Source
from mowork.samples import arrays
from mowork.samples.given_shapes import show_shapes
from mowork.samples.normalization import PRESETS
from mowork.state import EXAMPLE_PREFIX, State
from mowork.ui.markup import render
from mowork.ui.widget.bridge import MOST_UPLOAD_BYTES
from mowork.ui.widget.context import WidgetContext
from mowork.ui.widget.controls import (
    Form,
    Panel,
    box,
    flag_failure,
    line,
    on_edit,
    set_value,
    text,
    typed_path,
)

_PREPROCESSING = [
    Parameter("preset", "choice", None, "What the original model's caller does", tuple(PRESETS)),
    Parameter("divisor", "text", None, "(x / divisor − mean) / std", example="255"),
    Parameter("mean", "text", None, "One number, one per channel, or a mean image's path", example="0.5"),
    Parameter("std", "text", None, "One number, or one per channel", example="0.5"),
    Parameter("multiplier", "text", None, "In place of std"),
    Parameter("layout", "text", None, "If the graph does not show it", example="NCHW"),
    Parameter("input", "text", None, "By default, those that take a picture"),
    Parameter("reverse_channels", "flag", False, "The model takes BGR"),
]


class OpenDrawer:
    def __init__(self, context: WidgetContext) -> None:
        self._context, bench = context, context.bench
        self._progress = context.scheduler.checkpoint
        """Told of the stages of a TensorFlow conversion, between which Stop takes effect."""
        self._state: State | None = None
        self._fields: dict[str, tuple[w.Text, Callable[[str], None]]] = {}
        examples = [(f"{name}: {example.title}", name) for name, example in EXAMPLES.items()]
        dropdown = w.Dropdown(description="Example", options=[("–", ""), *examples])
        self.example = on_edit(dropdown, self._open_example)
        self.model = self._field("Model", ".onnx, .pb, .tflite or a SavedModel's folder", self._open)
        second_model = "a second model, such as another tool's output"
        self.against = self._field("Compare with", second_model, self._compare)
        self.sample = self._field("Sample", "a picture, an .npz file, or a folder of them", self._set_sample)
        self.labels = self._field("Labels", "a text or JSON file", partial(setattr, bench, "labels"))
        self.shapes = self._field("Shapes", "for free dimensions: image[1, 3, 224, 224]", self._set_shapes)
        self.preprocessing = Form(_PREPROCESSING, self._set_preprocessing)
        form = self.preprocessing.build()
        self.preprocessing.controls["preset"].description = "Preprocessing"
        self.box = box(
            "drawer",
            line(self.example),
            line(self.model, _upload("model")),
            line(self.against, _upload("second model")),
            line(self.sample, _upload("sample")),
            line(self.labels, self.shapes),
            form,
        )
        context.clicks |= {"upload": self._upload, "enter": self._enter}

    def refresh(self, state: State) -> None:
        last, self._state = self._state, state
        if last is None or last.original is not state.original:
            example = next((name for name, one in EXAMPLES.items() if one is state.example), "")
            set_value(self.example, example)
            set_value(self.model, _shown_path(state.original.source.path))
        if last is None or last.against is not state.against:
            set_value(self.against, _shown_path(state.against and state.against.source.path))
        if last is None or last.inputs is not state.inputs:
            set_value(self.sample, _shown_path(state.inputs.source))
            set_value(self.shapes, show_shapes(state.inputs.shapes))
        if last is None or last.start is not state.start:
            self.preprocessing.adopt(state.recipe.preprocessing or {})
        if not state.labels:
            set_value(self.labels, "")

    def _field(self, label: str, hint: str, action: Callable[[Any], object]) -> w.Text:
        def enter(typed: str) -> None:
            self._context.perform(label, "Opening…", lambda: attempt(typed))

        def attempt(typed: str) -> None:
            with flag_failure(field):
                action(typed_path(typed) or None)

        field = on_edit(text(label, hint, _dom_classes=["mw-reread"]), enter)
        self._fields[label] = field, enter
        return field

    def _enter(self, label: str, typed: str) -> None:
        """Enter on unchanged text reads the file again, since it may be new. Changed text arrives by itself."""
        field, enter = self._fields[label]
        if typed.strip() and typed == field.value:
            enter(typed)

    def _open_example(self, name: str) -> None:
        bench = self._context.bench
        self._context.perform("Model", "Opening…", lambda: name and bench.open(EXAMPLE_PREFIX + name))

    def _open(self, model: Any) -> None:
        bench, last = self._context.bench, self._context.bench.state
        if model is None:
            set_value(self.model, _shown_path(last.original.source.path))
            return
        bench.open(model, progress=self._progress)
        # The user's sample comes along if it fits. The heading names the one in use.
        if isinstance(last.inputs.source, str | os.PathLike | bytes):
            with suppress(MoworkError):
                bench.set_sample(last.inputs.source)

    def _compare(self, model: Any) -> None:
        state = self._context.bench.state
        self._context.bench.open(
            state.original,
            state.inputs.source,
            preprocessing=state.recipe.preprocessing,
            labels=state.labels,
            shapes=state.inputs.shapes,
            ranges=state.inputs.ranges,
            against=model,
            progress=self._progress,
        )

    def _set_sample(self, sample: Any) -> None:
        state = self._context.bench.state
        sample = state.example.picture() if sample is None and state.example else sample
        self._context.bench.set_sample(sample, state.inputs.shapes)

    def _set_shapes(self, shapes: str | None) -> None:
        self._context.bench.set_sample(self._context.bench.state.inputs.source, shapes)

    def _set_preprocessing(self) -> None:
        apply = partial(setattr, self._context.bench, "preprocessing", self.preprocessing.values)
        self._context.perform("Preprocessing", "Applying…", apply)

    def _upload(self, what: str, name: str, size: int, content: memoryview | None = None) -> None:
        def receive() -> None:
            if size > MOST_UPLOAD_BYTES:
                raise MoworkError(
                    f"{name} is {size / 10**6:.1f} MB, and Jupyter carries at most {MOST_UPLOAD_BYTES // 10**6} MB "
                    "to a widget. Drag it into JupyterLab's file browser, which takes any size, and type its name "
                    "in the field."
                )
            with TemporaryDirectory(prefix="mowork-") as folder:
                path = Path(folder, Path(name).name)
                path.write_bytes(content or b"")
                if what == "sample":
                    is_arrays = path.suffix.lower() in arrays.SUFFIXES
                    sample = arrays.load_arrays(path, what) if is_arrays else path.read_bytes()
                    return self._set_sample(sample)
                # Through a proto, so that no weight is mapped from a file that is about to go.
                loaded = graph.load(graph.saving.to_proto(graph.load(path, self._progress)))
            use = self._open if what == "model" else self._compare
            return use(Snapshot(loaded.model, Source(path.name)))

        self._context.perform(what, f"Opening {name}…", receive)


def _upload(what: str) -> Panel:
    made = Panel()
    made.show(render("upload", what=what))
    return made


def _shown_path(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        return ""
    path = Path(source)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
