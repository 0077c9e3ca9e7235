"""A PyTorch module as the reference. torch is never imported here: whoever has a module has imported it."""

import sys
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from threading import RLock
from typing import Any

import numpy as np

from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.function import Function, inputs_of
from mowork.analysis.references.module_calls import Call, recording_calls
from mowork.analysis.references.reference import ReferenceDivergence, Run, measured
from mowork.analysis.references.submodules import SubmoduleSearch, innermost_call

_lock = RLock()
"""Two threads must not set and restore one module's mode at once."""


def is_module(given: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(given, torch.nn.Module)


class Module(Function):
    function: Any

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.title = f"the module {type(module).__name__}"

    @property
    def version(self) -> Hashable:
        """torch counts the writes to each tensor, such as those of an optimiser's step."""
        weights = (each for each in self.function.parameters() if not each.is_inference())
        return hash(tuple((id(weight), weight._version) for weight in weights))

    def call(self, trace: Trace) -> Any:
        module = self.function
        like = next(chain(module.parameters(), module.buffers()), None)
        inputs = {key: _tensor(feed, like) for key, feed in inputs_of(trace).items()}
        with _lock, _evaluating(module):
            return self.call_with(inputs, module.forward)

    def _calls(self, trace: Trace, keep: int | None = None) -> list[Call]:
        with _lock, recording_calls(self.function, keep) as calls:
            self.call(trace)
        return calls

    def locate(self, run: Run, tolerance: float | None) -> ReferenceDivergence:
        trace, calls, plain = run.trace, self._calls(run.trace), super().locate(run, tolerance)
        if run.crash:
            call = innermost_call(calls, trace.model.by_name[plain.node]) if plain.is_located else None
            return replace(plain, submodule=call.path, remark=f"That is in {call}.") if call else plain
        found = SubmoduleSearch(trace, calls, run.worst(tolerance), tolerance).first()
        if found.call is None:
            remark = "No submodule's output differs, so look at the module's own forward."
            is_narrowed = 0 < len(found.group) < len(plain.group)
            return replace(plain, group=found.group, is_located=True, remark=remark) if is_narrowed else plain
        own = trace.fetch([found.tensor])[found.tensor]
        wanted = self._calls(trace, found.expected.number)[found.expected.call].kept
        is_flattened = wanted.size == own.size and not plain.error.mismatch
        wanted = (wanted.reshape(own.shape) if is_flattened else wanted).astype(own.dtype)
        (at,) = measured(trace.model, {found.tensor: wanted}, {found.tensor: own})
        return replace(self.divergence(run, at, found.group), submodule=found.call.path, remark=found.remark)


def _tensor(feed: Any, like: Any) -> Any:
    """On the device of `like`."""
    if isinstance(feed, list):
        return [_tensor(item, like) for item in feed]
    if not isinstance(feed, np.ndarray) or feed.dtype.kind in "OUS":
        return feed
    torch = sys.modules["torch"]
    is_bfloat = feed.dtype.name == "bfloat16"
    tensor = torch.from_numpy(feed.astype(np.float32)).bfloat16() if is_bfloat else torch.from_numpy(feed)
    return tensor if like is None else tensor.to(like.device)


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """In evaluation mode, as it is exported. Each part gets its own mode and its buffers back."""
    torch = sys.modules["torch"]

    def restore(part: Any, key: str, buffer: Any, values: Any) -> None:
        if getattr(part, key) is not buffer:
            setattr(part, key, buffer)
        if not torch.equal(buffer, values):
            buffer.copy_(values)

    with torch.no_grad(), ExitStack() as undo:
        for part in module.modules():
            # Not `eval()`: exported programs refuse it, and adapters merge their weights in it.
            if getattr(part, "training", False):
                part.training = False
                undo.callback(setattr, part, "training", True)
            for key, buffer in part.named_buffers(recurse=False):
                if buffer.layout == torch.strided and not (buffer.is_meta or buffer.is_inference()):
                    undo.callback(restore, part, key, buffer, buffer.clone())
        yield
