"""The rewrites on offer: the built-in ones, then those that the user has defined in this process."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any, Protocol
from weakref import WeakSet

from mowork import engine
from mowork.engine import Rewrite
from mowork.errors import MoworkError
from mowork.graph.schemas import NEWEST_OPSET
from mowork.rewrites import BUILT_IN


class Listener(Protocol):
    def offer(self, rewrite: Rewrite) -> None: ...


listeners: WeakSet[Listener] = WeakSet()
_own: dict[str, Rewrite] = {}


def available() -> dict[str, Rewrite]:
    """In the order in which they apply."""
    return {built_in.name: built_in for built_in in BUILT_IN} | _own


def rewrite(function: Callable[..., Any] | None = None, /, **declaration: Any) -> Any:
    """Decorate a function that reads a model and yields `Edit`s, and every workbench gets a switch for it.

    Its docstring explains it, and its keyword parameters become controls. Defining it again replaces it.
    """
    if isinstance(function, str):
        return rewrite(name=function, **declaration)
    if function is None:
        return lambda function: rewrite(function, **declaration)
    made = declare(function, _own, **declaration)
    _own[made.name] = made
    for listener in list(listeners):
        listener.offer(made)
    return made


def transform(function: Callable[..., Any] | None = None, /, **declaration: Any) -> Any:
    """Like `rewrite`, for a function from ModelProto to ModelProto, such as another optimiser."""
    return rewrite(function, whole_model=True, **declaration)


def declare(function: Callable[..., Any], others: Mapping[str, Rewrite], /, **declaration: Any) -> Rewrite:
    """A function replaces one of the `others` by its name, so one that has no name gets a number."""
    made = engine.rewrite(function, own=True, **{"opset": NEWEST_OPSET, **declaration})
    if any(made.name == built_in.name for built_in in BUILT_IN):
        raise MoworkError(f"{made.name} is a built-in rewrite. Give yours another name.")
    if declaration.get("name") or getattr(function, "__name__", "<lambda>") != "<lambda>":
        return made
    names = chain([made.name], (f"{made.name}-{number}" for number in count(2)))
    return replace(made, name=next(n for n in names if n not in others or others[n].function is function))
