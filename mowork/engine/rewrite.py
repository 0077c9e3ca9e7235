"""A rewrite: a function that reads a snapshot and yields Edits and Refusals, with its declaration."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, overload

from mowork.engine.edit import Edit, Refusal
from mowork.engine.parameters import EXCLUDE, Parameter, declare
from mowork.engine.versions import WRITTEN_FOR
from mowork.errors import MoworkError, unknown
from mowork.graph import Snapshot
from mowork.samples.caller import Caller

Finder = Callable[..., Iterable[Edit | Refusal]]


@dataclass(frozen=True, eq=False)
class Rewrite:
    name: str
    function: Callable[..., Any] = field(repr=False)
    parameters: Mapping[str, Parameter] = field(repr=False)
    nothing: str = field(default="", repr=False)
    """What to say when there is no site at all."""
    example: str = field(default="", repr=False)
    """A tiny model in ONNX text on which the rewrite fires."""
    example_parameters: Mapping[str, Any] = field(default_factory=dict, repr=False)
    repeat: bool = field(default=False, repr=False)
    """Whether one edit can uncover another, so that the rewrite runs until none is left."""
    opset: int = field(default=WRITTEN_FOR, repr=False)
    """The newest opset that it is written for. An edit of an operator that changed later is refused."""
    own: bool = field(default=False, repr=False)
    """Whether a user wrote it."""
    whole_model: bool = field(default=False, repr=False)
    """Whether the function maps a ModelProto to a ModelProto instead of yielding edits."""
    lossy: bool = field(default=False, repr=False)
    """Whether it gives up precision on purpose. It is judged by its loss, and may ask for `samples` and `is_off`."""
    simplifies: bool = field(default=False, repr=False)
    """Whether `simplify` switches it on: at its defaults it keeps the outputs, the interface and the opset."""
    then: Finder | None = field(default=None, repr=False)
    """Reads the result, once, and yields the edits that finish the job."""
    purpose: str = field(default="", repr=False)
    """The group that its switch stands in: preprocessing, fusion, cleanup, precision, surgery, or a new title."""

    @property
    def summary(self) -> str:
        """The docstring's first paragraph: the algebra."""
        return " ".join((inspect.getdoc(self.function) or "").partition("\n\n")[0].split())

    @property
    def explanation(self) -> str:
        """The rest of the docstring: when the rewrite is valid."""
        return (inspect.getdoc(self.function) or "").partition("\n\n")[2]

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Checked values for the parameters that were given, leaving out those at their defaults."""
        values = {}
        for key, value in given.items():
            parameter = self.parameters.get(key.strip().lower().replace("-", "_")) or self.parameters.get(key)
            if parameter is None:
                raise unknown(f"{self.name} parameter", key, self.parameters)
            read = parameter.read(value)
            if type(read) is not type(parameter.default) or repr(read) != repr(parameter.default):
                values[parameter.name] = read
        return values

    def still_valid(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those of an earlier definition's values that this one takes."""
        values: dict[str, Any] = {}
        for key, value in given.items():
            with suppress(MoworkError):
                values |= self.read({key: value})
        return values

    def named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that the function has a parameter for."""
        names = inspect.signature(self.function).parameters
        return {key: value for key, value in values.items() if key in names}

    def excluded(self, values: Mapping[str, Any]) -> list[str] | None:
        """The sites that these parameters leave alone; None if the rewrite is to choose."""
        return values.get(EXCLUDE.name) if self.lossy else None

    def unpinned(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters with which the rewrite chooses its sites anew."""
        return {key: value for key, value in values.items() if not (self.lossy and key == EXCLUDE.name)}

    def call(self, model: Any, caller: Caller, values: Mapping[str, Any]) -> Any:
        values = self.unpinned(values)
        return self.function(model, **self.named({"caller": caller}), **values)

    def __call__(self, model: Snapshot, *arguments: Any, **values: Any) -> Any:
        return self.function(model, *arguments, **values)


@overload
def rewrite(function: Finder, /, **declaration: Any) -> Rewrite: ...
@overload
def rewrite(**declaration: Any) -> Callable[[Finder], Rewrite]: ...
def rewrite(function: Finder | None = None, /, **declaration: Any) -> Rewrite | Callable[[Finder], Rewrite]:
    """Declare `function(model, [caller,] parameter=default, ...)` a rewrite. Keywords are Rewrite's fields."""
    if function is None:
        return lambda function: rewrite(function, **declaration)
    name = plain_name(declaration.pop("name", None) or getattr(function, "__name__", type(function).__name__))
    try:
        signature = list(inspect.signature(function, eval_str=True).parameters.values())
    except ValueError:  # A built-in type has no signature.
        signature = []
    if not signature:
        raise MoworkError(f"{name} must take the model as its first argument.")
    named = [p for p in signature[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    supplied = ("caller", "samples", "is_off") if declaration.get("lossy") else ("caller",)
    parameters = {p.name: declare(p) for p in named if p.name not in supplied}
    if declaration.get("lossy") and parameters.setdefault(EXCLUDE.name, EXCLUDE) is not EXCLUDE:
        raise MoworkError(f"Every lossy rewrite has the parameter `exclude` already. Rename {name}'s own.")
    return Rewrite(name, function, parameters, **declaration)


def plain_name(name: str) -> str:
    """`Mean_Std` and `mean std` both mean `mean-std`."""
    return "-".join(name.lower().replace("_", " ").strip("<>").split())
