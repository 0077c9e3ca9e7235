"""Tell from the `against` argument which kind of reference is meant."""

import re
from typing import Any

from mowork.analysis.references.function import Function
from mowork.analysis.references.module import Module, is_module
from mowork.analysis.references.other_runtime import OtherRuntime
from mowork.analysis.references.reference import Reference
from mowork.analysis.references.saved import SavedOutputs, holds_outputs
from mowork.errors import MoworkError
from mowork.graph import Snapshot
from mowork.runtime import DEFAULT, Runtime
from mowork.runtime.session import installed_providers

RUNTIME_PREFIX = "runtime:"


def read_reference(given: Any, model: Snapshot, trusted: Runtime) -> Reference | None:
    """None for anything else, which should be a second model."""
    if isinstance(given, str) and given.strip().lower().startswith(RUNTIME_PREFIX):
        given = _runtime(given.strip()[len(RUNTIME_PREFIX) :])
    if given is None or isinstance(given, Reference):
        return given
    if isinstance(given, Runtime):
        return OtherRuntime(given, trusted)
    if isinstance(given, type):
        raise MoworkError(f"{given.__name__} is a class. Give an instance of it to compare with.")
    if callable(given):
        return Module(given) if is_module(given) else Function(given)
    return SavedOutputs(given, model) if holds_outputs(given) else None


def _runtime(text: str) -> Runtime:
    """As typed in a field or a command: "optimize", "CUDA" or "Tensorrt, CUDA, optimize"."""
    words = [word for word in re.split(r"[\s,;+]+", text) if word]
    providers = [word for word in words if not re.fullmatch("optimi[sz]ed?", word, re.IGNORECASE)]
    known = {
        spelling.lower(): provider
        for provider in (installed_providers() if providers else ())
        for spelling in (provider, provider.removesuffix("ExecutionProvider"))
    }
    chosen = [known.get(word.lower(), word) for word in providers]
    return Runtime(chosen or DEFAULT.providers, optimize=len(providers) < len(words))
