"""Pair what a function returns, or a file holds, with a model's outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from mowork.analysis.error import is_float
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.reference import Run, allow_for_rounding, measured
from mowork.errors import MoworkError, listed
from mowork.graph import name
from mowork.runtime import Aborted, RunError
from mowork.samples.arrays import from_torch


def judge(trace: Trace, result: Any, title: str) -> Run:
    """The model's outputs against `result`: by name if it has theirs, or else in order."""
    try:
        own = trace.outputs()
    except Aborted as error:
        return Run(trace, failure=f"The model cannot run: {error}.")
    except RunError as error:
        return Run(trace, crash=RunError(str(error), error.node))
    names, notes = [name(value) for value in trace.model.graph.outputs], []
    named = _as_mapping(result)
    if named is not None and any(key in named for key in names):
        given = {key: named[key] for key in names if key in named}
    elif len(names) == 1 and isinstance(own[names[0]], list):
        given = {names[0]: result if named is None else next(iter(named.values()), None)}
    else:
        parts = list(leaves(result))
        given = dict(zip(names, parts, strict=False))
        if len(parts) > len(names):
            notes.append(f"Only the first {len(names)} of the {len(parts)} results of {title} are compared.")
    if not given:
        raise MoworkError(f"Nothing came from {title}. It should give the outputs {listed(names)}.")
    if unchecked := [key for key in names if key not in given]:
        notes.append(f"There is nothing in {title} for {listed(unchecked)}, which is left unchecked.")
    wanted = {key: _like(value, own[key], title) for key, value in given.items()}
    return allow_for_rounding(Run(trace, list(measured(trace.model, wanted, own)), notes), is_own_after=True)


def leaves(result: Any) -> Iterator[Any]:
    """Nested results in order and without None, as exporters flatten them."""
    named = _as_mapping(result)
    if named is not None or (isinstance(result, tuple | list) and not _is_numbers(result)):
        for item in result if named is None else named.values():
            yield from leaves(item)
    elif result is not None:
        yield result


def _as_mapping(result: Any) -> Mapping[Any, Any] | None:
    if isinstance(result, Mapping):
        return result
    if is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in fields(result)}
    return result._asdict() if hasattr(result, "_asdict") else None


def _is_numbers(result: Any) -> bool:
    """As `tolist` gives them."""
    first = result[0] if isinstance(result, list) and result else None
    return type(first) in (int, float, bool, str) or (first is not None and _is_numbers(first))


def _like(given: Any, own: Any, title: str) -> Any:
    """In the model's type where that loses only rounding: NumPy widens to 64 bits at every turn."""
    if isinstance(own, list) and isinstance(given, list | tuple):
        return [_like(item, own[0] if own else None, title) for item in given]
    if isinstance(own, dict):
        return given
    try:
        array = np.array(from_torch(given))
        if array.dtype.hasobject and not all(isinstance(item, str | bytes) for item in array.flat):
            raise TypeError
    except (TypeError, ValueError):
        raise MoworkError(f"A {type(given).__name__} came from {title}, where an array should.") from None
    if not isinstance(own, np.ndarray) or {array.dtype.kind, own.dtype.kind} & set("OUS"):
        return array
    if (array.dtype.kind == "c") != (own.dtype.kind == "c"):
        return array
    with np.errstate(all="ignore"):
        typed = array.astype(own.dtype)
    return typed if is_float(own.dtype) or np.array_equal(typed, array) else array
