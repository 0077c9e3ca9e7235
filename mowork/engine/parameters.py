"""A rewrite's parameters, read off its signature. The widget and the command line are built from these."""

import inspect
import math
from collections.abc import Callable
from configparser import ConfigParser
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

from mowork.errors import MoworkError, unknown

_FLAGS = ConfigParser.BOOLEAN_STATES


@dataclass(frozen=True)
class Option:
    """Describes a parameter: `size: Annotated[Size | None, Option("Height and width", read_size)] = None`."""

    help: str
    parse: Callable[[Any], Any] | None = None
    """Turns what was typed or passed into the value, or raises MoworkError. It must accept its own result,
    also with lists for tuples, and give numbers, text, arrays, or lists and dicts of them: never a path."""
    choices: tuple[str, ...] = ()
    example: str = ""


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["flag", "choice", "integer", "number", "text"]
    default: Any
    help: str = ""
    choices: tuple[Any, ...] = ()
    example: str = ""
    parse: Callable[[Any], Any] | None = None

    def read(self, value: Any) -> Any:
        """The value for what was passed or typed. None and blank text stand for the default."""
        if value is None or (isinstance(value, str) and not value.strip()):
            return self.default
        if self.parse:
            return self.parse(value)
        text = _as_text(value)
        if self.kind == "choice":
            by_text = {_as_text(choice): choice for choice in self.choices}
            if text not in by_text:
                raise unknown(self.name, value, map(str, self.choices))
            return by_text[text]
        if self.kind == "flag":
            if text not in _FLAGS:
                raise MoworkError(f"{self.name} is true or false, not {value!r}.")
            return _FLAGS[text]
        return value if self.kind == "text" else self._number(value, text)

    def _number(self, value: Any, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if math.isnan(number) or (self.kind == "integer" and not number.is_integer()):
            wanted = "a whole number" if self.kind == "integer" else "a number, such as 0.5"
            raise MoworkError(f"{self.name} is {wanted}, not {value!r}.")
        return int(number) if self.kind == "integer" else number


def _as_text(value: Any) -> str:
    is_numpy_type = isinstance(value, type) and issubclass(value, np.generic)
    return (np.dtype(value).name if is_numpy_type else str(value)).strip().lower()


def _read_sites(value: Any) -> list[str]:
    if isinstance(value, str):
        return (
            [] if _as_text(value) == "none" else [site.strip() for site in value.split(",") if site.strip()]
        )
    if not isinstance(value, list | tuple | set | frozenset) or not all(isinstance(s, str) for s in value):
        raise MoworkError(f"exclude is a list of the matches' names, not {value!r}.")
    return sorted(value) if isinstance(value, set | frozenset) else list(value)


EXCLUDE = Parameter(
    "exclude",
    "text",
    None,
    "Exactly these matches stay as they are, in place of those that would hurt",
    parse=_read_sites,
)
"""Every lossy rewrite has it. It is how a recipe keeps what the rewrite chose on the samples."""


def declare(given: inspect.Parameter) -> Parameter:
    if given.default is given.empty:
        raise MoworkError(f"The parameter {given.name!r} needs a default, so that a switch can use it.")
    hint = type(given.default) if given.annotation is given.empty else given.annotation
    option = Option("")
    if get_origin(hint) is Annotated:
        hint, *extras = get_args(hint)
        option = next((extra for extra in extras if isinstance(extra, Option)), option)
    if get_origin(hint) in (Union, UnionType):
        alternatives = [member for member in get_args(hint) if member is not NoneType]
        hint = alternatives[0] if len(alternatives) == 1 else str
    choices = option.choices or (get_args(hint) if get_origin(hint) is Literal else ())
    kinds: dict[Any, Any] = {bool: "flag", int: "integer", float: "number"}
    kind: Any = "choice" if choices else kinds.get(hint, "text")
    return Parameter(given.name, kind, given.default, option.help, choices, option.example, option.parse)
