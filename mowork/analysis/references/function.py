"""A Python function as the reference."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.reference import Reference, Run
from mowork.analysis.references.results import judge
from mowork.errors import MoworkError, listed
from mowork.graph import name
from mowork.samples.sample import Sample


class Function(Reference):
    takes_any_input = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        called = getattr(function, "__name__", type(function).__name__)
        self.title = "the function" if called == "<lambda>" else f"the function {called}"

    def run(self, trace: Trace, sample: Sample, index: int) -> Run:
        return judge(trace, self.call(trace), self.title)

    def call(self, trace: Trace) -> Any:
        with np.errstate(all="ignore"):
            return self.call_with(inputs_of(trace), self.function)

    def call_with(self, inputs: Mapping[str, Any], signature_of: Callable[..., Any]) -> Any:
        """By keyword if it has a parameter for each input's name, or else in the model's order."""
        try:
            if _takes_by_name(signature_of, inputs):
                return self.function(**inputs)
            return self.function(*inputs.values())
        except Exception as error:
            shapes = listed(f"{key} {list(getattr(feed, 'shape', ()))}" for key, feed in inputs.items())
            raise MoworkError(
                f"Given {shapes}, {self.title} failed with {type(error).__name__}: {str(error).rstrip('.')}. "
                "It should take the model's inputs, by name or in order."
            ) from error


def inputs_of(trace: Trace) -> dict[str, Any]:
    """Copies, which the reference may change in place."""
    return {
        key: deepcopy(trace.feeds[key]) for key in map(name, trace.model.graph.inputs) if key in trace.feeds
    }


def _takes_by_name(function: Callable[..., Any], inputs: Mapping[str, Any]) -> bool:
    with suppress(TypeError, ValueError):
        signature = inspect.signature(function)
        signature.bind(**inputs)
        kinds = {key: parameter.kind for key, parameter in signature.parameters.items()}
        is_ordered = any(kind <= inspect.Parameter.VAR_POSITIONAL for kind in kinds.values())
        return not is_ordered or any(key in kinds for key in inputs)
    return False
