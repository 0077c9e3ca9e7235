"""The preprocessing of all of a model's inputs, as a description and as code to copy."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from mowork.samples import pixels
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.resampling import Action
from mowork.shapes import show_shape


@dataclass(frozen=True, repr=False)
class Caller(Mapping[str, Preprocessing]):
    """{input name: Preprocessing}. A padded picture's `true_shape` input belongs to that picture's entry."""

    inputs: Mapping[str, Preprocessing]
    optional: Mapping[str, Preprocessing] = field(default_factory=dict)
    """Initializers that a caller may override."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What was assumed or left unused in working this out."""

    def __getitem__(self, name: str) -> Preprocessing:
        return self.inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.inputs)

    def __len__(self) -> int:
        return len(self.inputs)

    def __hash__(self) -> int:
        return hash(frozenset(self.inputs.items()))

    def __repr__(self) -> str:
        return "\n".join("\n  ".join([f"For {name}:", *lines]) for name, lines in self.describe().items())

    def updated(self, changes: Mapping[str, Preprocessing]) -> "Caller":
        return replace(self, inputs={**self.inputs, **changes})

    def assuming(self, assumed: Mapping[str, Preprocessing], later: "Caller") -> "Caller":
        """With what `assumed` adds to a `later` caller. The steps that have moved since then stay."""
        changes = {}
        for name in assumed.keys() & self.keys():
            prep = assumed[name]
            known = vars(later.get(name, prep))
            added = {key: value for key, value in vars(prep).items() if value != known[key]}
            changes[name] = replace(self[name], **added)
        return self.updated(changes)

    @property
    def pictures(self) -> list[str]:
        """The names of the inputs that take a picture."""
        return [name for name, prep in self.items() if prep.is_picture]

    def describe(self) -> dict[str, list[str]]:
        described = {}
        for name, prep in self.items():
            if prep.is_picture:
                actions = [*prep.resizing(), *prep.converting(), *_batching(prep)]
                described[name] = ["Take an RGB picture, 0 to 255", *(a.description for a in actions)]
            else:
                normalizing = [a.description for a in prep.converting() if a.function is pixels.normalize]
                described[name] = [*normalizing, f"Feed {prep.dtype} {show_shape(prep.shape)}"]
            if prep.true_shape:
                described[prep.true_shape] = [
                    "Feed the resized picture's height, width and channels, before padding, as int32 [N, 3]"
                ]
        return described

    def code(self) -> str:
        """A module that needs only NumPy, whose `preprocess(picture)` returns the model's feed."""
        script = _Script()
        for name, prep in self.items():
            script.add_input(name, prep)
        return script.text()


def _batching(prep: Preprocessing) -> list[Action]:
    batch = prep.size("N") or 1
    return [Action(f"Fill the batch of {batch}", pixels.repeat, {"batch": batch})] if batch > 1 else []


_PARAMETERS = {
    "picture": "RGB, uint8, [height, width, 3]",
    "others": "{name: array} for the inputs that are not pictures",
    "mean_images": "{input name: its mean image, [height, width, channels]}",
}


class _Script:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.parameters: set[str] = set()
        self.functions: set[Callable] = set()

    def add_input(self, name: str, prep: Preprocessing) -> None:
        if prep.is_picture:
            self.parameters.add("picture")
            self.lines.append("x = np.asarray(picture)[None]")
            self._call(name, *prep.resizing())
            if prep.true_shape:
                self.functions.add(pixels.true_shape)
                self.lines.append(f"feeds[{prep.true_shape!r}] = true_shape(x, {prep.size('N') or 1})")
            self._call(name, *prep.converting(), *_batching(prep))
        else:
            self.parameters.add("others")
            self.lines.append(f"x = np.asarray(others[{name!r}])")
            if prep.layout != prep.raw_layout:
                layouts = {"source": prep.layout, "target": prep.raw_layout}
                self._call(name, Action("", pixels.arrange, layouts))
            self._call(name, *prep.converting())
        self.lines.append(f"feeds[{name!r}] = x")

    def _call(self, name: str, *actions: Action) -> None:
        for action in actions:
            arguments = ["x"]
            for key, value in action.arguments.items():
                if isinstance(value, np.ndarray):
                    self.parameters.add("mean_images")
                    arguments.append(f"{key}=mean_images[{name!r}]")
                else:
                    arguments.append(f"{key}={value!r}")
            self.functions.add(action.function)
            self.lines.append(f"x = {action.function.__name__}({', '.join(arguments)})")

    def text(self) -> str:
        called = {name for function in self.functions for name in function.__code__.co_names}
        self.functions |= {f for name, f in inspect.getmembers(pixels, inspect.isfunction) if name in called}
        parameters = [name for name in _PARAMETERS if name in self.parameters]
        about = [f"# {name}: {_PARAMETERS[name]}" for name in parameters]
        body = "".join(f"    {line}\n" for line in (*about, "feeds = {}", *self.lines, "return feeds"))
        main = f"def preprocess({', '.join(parameters)}):\n{body}"
        helpers = sorted(self.functions, key=lambda f: f.__code__.co_firstlineno)
        return "\n\n".join(["import numpy as np\n", main, *map(inspect.getsource, helpers)])
