"""The drawer in which the model, the sample and all that goes with them are chosen."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets as w
import numpy as np

from mowork import graph
from mowork.engine.parameters import Parameter
from mowork.errors import MoworkError
from mowork.examples import EXAMPLES
from mowork.graph import Snapshot
from mowork.graph.snapshot import Source
from mowork.samples import arrays
from mowork.samples.given_shapes import show_shapes
from mowork.samples.normalization import PRESETS
from mowork.samples.ranges import show_ranges
from mowork.samples.resampling import CROP_OFFSETS, INTERPOLATIONS, MODES
from mowork.state import EXAMPLE_PREFIX, State
from mowork.ui.markup import render
from mowork.ui.widget.bridge import MOST_UPLOAD_BYTES
from mowork.ui.widget.context import WidgetContext
from mowork.ui.widget.controls import (
    Form,
    Panel,
    box,
    line,
    on_edit,
    set_class,
    set_value,
)
from mowork.ui.widget.field import Field

_NO_VALUES: dict[str, Any] = {}
_PREPROCESSING = [
    Parameter("preset", "choice", None, "What the original model's caller does", tuple(PRESETS)),
    Parameter(
        "config", "text", None, "Hugging Face's or timm's, or a folder with one", example="config.json"
    ),
    Parameter("resize", "choice", None, "How a picture is brought to size", MODES),
    Parameter("size", "text", None, "The shortest edge, or the height and the width", example="256"),
    Parameter("longest", "text", None, "The most that the other edge may be", example="1333"),
    Parameter("crop", "text", None, "The height and the width of a centre crop", example="224"),
    Parameter("crop_offset", "choice", None, "round as torchvision, floor as transformers", CROP_OFFSETS),
    Parameter("interpolation", "choice", None, "The filter", INTERPOLATIONS),
    Parameter("antialias", "choice", None, "As Pillow does, and OpenCV does not", (True, False)),
    Parameter("pad", "text", None, "The grey level of a letterbox's bars", example="114"),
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
        self._typed_labels: tuple[object, str] = (None, "")
        """The last labels that were read here, and their path, which the workbench does not keep."""
        self._fields: dict[str, Field] = {}
        examples = [(f"{name}: {example.title}", name) for name, example in EXAMPLES.items()]
        dropdown = w.Dropdown(description="Example", options=[("–", ""), *examples])
        self.example = on_edit(dropdown, self._open_example)
        self.model = self._field("Model", ".onnx, .pb, .tflite or a SavedModel's folder", self._open)
        second_model = "a second model, saved outputs, runtime:optimize or runtime:CUDA"
        self.against = self._field("Compare with", second_model, self._compare)
        self.sample = self._field("Sample", "a picture, an .npz file, or a folder of them", self._set_sample)
        self.labels = self._field("Labels", "a text or JSON file", self._set_labels)
        set_shapes, set_ranges = (partial(setattr, bench, name) for name in ("shapes", "ranges"))
        self.shapes = self._field("Shapes", "for free dimensions: image[1, 3, 224, 224]", set_shapes)
        self.ranges = self._field("Ranges", "what an input can hold: x[0, 1]", set_ranges)
        self.preprocessing, form = self._form("preprocessing", "Preprocessing")
        self.against_preprocessing, self._second_form = self._form("against_preprocessing", "Second model")
        self.box = box(
            "drawer",
            line(self.example),
            line(self.model, _upload("model")),
            line(self.against, _upload("second model")),
            line(self.sample, _upload("sample")),
            line(self.labels, self.shapes, self.ranges),
            form,
            self._second_form,
        )
        context.clicks |= {"upload": self._upload, "enter": self._enter}

    def refresh(self, state: State) -> None:
        fields, inputs = self._fields, state.inputs
        set_value(self.example, next((name for name, one in EXAMPLES.items() if one is state.example), ""))
        first, second = state.original.source, state.against and state.against.source
        fields["Model"].show(_shown_path(first.path), "" if state.example else first.title, first)
        other = second or state.reference
        fields["Compare with"].show(_shown_path(other and other.path), state.against_title, other)
        is_default = inputs.source is None or shows_example(state)
        fields["Sample"].show(
            _shown_path(inputs.source), "" if is_default else sample_name(state), inputs.source
        )
        read, path = self._typed_labels
        count = f"{len(state.labels)} names" if state.labels else ""
        fields["Labels"].show(path * (state.labels is read), count, state.labels)
        fields["Shapes"].show(show_shapes(inputs.shapes))
        fields["Ranges"].show(show_ranges(inputs.ranges))
        set_class(self._second_form, "gone", not state.against)
        if self.preprocessing.adopt(state.recipe.preprocessing or _NO_VALUES):
            self._context.refusals.clear(self.preprocessing)
        # Without a second model its form is hidden, and so is emptied each time.
        if self.against_preprocessing.adopt(
            (state.against_preprocessing or _NO_VALUES) if state.against else {}
        ):
            self._context.refusals.clear(self.against_preprocessing)

    def _field(self, label: str, hint: str, action: Callable[[Any], object]) -> w.Text:
        self._fields[label] = Field(self._context, label, hint, action, _dom_classes=["mw-reread"])
        return self._fields[label].control

    def _form(self, setting: str, label: str) -> tuple[Form, w.Box]:
        def apply() -> None:
            with self._context.refusals.attempt(form):
                values = form.values
                if "config" in values:  # It takes the place of what an earlier one has filled in.
                    values = {key: values[key] for key in ("config", "input", "layout") if key in values}
                setattr(self._context.bench, setting, values)

        name = "Preprocessing" if setting == "preprocessing" else "the second model's preprocessing"
        form = Form(name, _PREPROCESSING, lambda: self._context.perform(setting, "Applying…", apply))
        built = form.build()
        form.controls["preset"].description = label
        return form, built

    def _enter(self, label: str, typed: str) -> None:
        """Enter on unchanged text reads the file again, since it may be new. Changed text arrives by itself."""
        if typed.strip() and typed == self._fields[label].control.value:
            self._fields[label].enter(typed)

    def _open_example(self, name: str) -> None:
        if name:
            self._context.perform("Model", "Opening…", lambda: self._open(EXAMPLE_PREFIX + name))
        else:
            self.refresh(self._context.bench.state)

    def _open(self, model: Any) -> None:
        bench, last = self._context.bench, self._context.bench.state
        if model is None:
            return self._fields["Model"].revert()
        if isinstance(model, str) and model.lower().startswith(EXAMPLE_PREFIX):
            bench.open(model)
        else:
            model = model if isinstance(model, Snapshot) else graph.load(model, self._progress)
            if model.source.is_same_file(last.original.source):
                with suppress(MoworkError):  # The file has changed too much for the settings.
                    bench.reopen(model)
                    return None
            # The user's sample comes along if it fits. The heading names the one in use.
            is_file = isinstance(last.inputs.source, str | os.PathLike | bytes)
            try:
                bench.open(model, last.inputs.source if is_file else None)
            except MoworkError:
                bench.open(model)
        if len(last.recipe) or last.against_title or (last.recipe.preprocessing and not last.example):
            lost = f"The switches and settings for {last.original.source.title} were cleared. Undo brings them back."
            self._context.show_message(lost, "warning")
        return None

    def _compare(self, model: Any) -> None:
        self._context.bench.compare_with(model, self._progress)

    def _set_sample(self, sample: Any) -> None:
        example = self._context.bench.state.example
        self._context.bench.sample = example.picture() if sample is None and example else sample

    def _set_labels(self, path: str | None) -> None:
        self._context.bench.labels = path
        self._typed_labels = self._context.bench.labels, path or ""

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
                if what == "second model" and path.suffix.lower() in arrays.NUMPY_SUFFIXES:
                    return self._compare(arrays.load_arrays(path, "file of reference outputs"))
                if what == "sample":
                    is_arrays = path.suffix.lower() in arrays.SUFFIXES
                    sample = arrays.load_arrays(path, what) if is_arrays else path.read_bytes()
                    return self._set_sample(sample)
                # Through a proto, so that no weight is mapped from a file that is about to go.
                loaded = graph.load(graph.saving.to_proto(graph.load(path, self._progress)))
            use = self._open if what == "model" else self._compare
            return use(Snapshot(loaded.model, Source(path.name)))

        self._context.perform(what, f"Opening {name}…", receive)


def shows_example(state: State) -> bool:
    """Whether the sample is the example's own picture."""
    samples, example = state.inputs.samples, state.example
    return bool(example and len(samples) == 1 and np.array_equal(samples[0].picture, example.picture()))  # type: ignore[arg-type]


def sample_name(state: State) -> str:
    samples = state.inputs.samples
    return f"{len(samples)} samples" if len(samples) > 1 else samples[0].name


def _upload(what: str) -> Panel:
    made = Panel()
    made.show(render("upload", what=what))
    return made


def _shown_path(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        return ""
    path = Path(source)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
