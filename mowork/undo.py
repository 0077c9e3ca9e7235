"""The states that a workbench can go back and forward to. Only their settings are kept, never their results."""

from dataclasses import dataclass, fields
from typing import Any

from mowork.analysis.numeric.evidence import Checker
from mowork.errors import MoworkError
from mowork.files import FilesRead
from mowork.runtime import Runtime
from mowork.state import Caches, State

MOST_STEPS, MOST_SAMPLES, MOST_EARLIER_MODELS = 100, 10, 2


@dataclass(frozen=True)
class _Settings:
    values: dict[str, Any]
    models: tuple[object, object]
    runtime: Runtime
    files_read: FilesRead

    @classmethod
    def of(cls, state: State) -> "_Settings":
        # Defining a rewrite is no change to undo, so those on offer are always the present ones.
        names = {field.name for field in fields(state)} - {"caches", "rewrites"}
        values = {name: getattr(state, name) for name in names}
        return cls(
            values, (state.original, state.against), state.caches.checker.runtime, state.caches.files_read
        )

    def restored(self, present: State) -> State:
        now = self.of(present)
        is_alike = (self.models, self.runtime) == (now.models, now.runtime)
        caches = present.caches
        if not (is_alike and self.files_read is now.files_read):
            caches = Caches(checker=Checker(runtime=self.runtime), files_read=self.files_read)
        return State(**self.values, rewrites=present.rewrites, caches=caches).with_declared_parameters()


class UndoStack:
    def __init__(self) -> None:
        self.past: list[_Settings] = []
        self.future: list[_Settings] = []

    def record(self, old: State, new: State) -> None:
        if _identity(old) == _identity(new):
            return
        self.past, self.future = [*self.past, _Settings.of(old)][-MOST_STEPS:], []
        present = {new.original, new.against, None}
        while (
            len({model for step in self.past for model in step.models} - present) > MOST_EARLIER_MODELS
            or len({step.values["inputs"] for step in self.past}) > MOST_SAMPLES
        ):
            del self.past[0]

    def undo(self, present: State) -> State:
        return _move(present, self.past, self.future, "undo")

    def redo(self, present: State) -> State:
        return _move(present, self.future, self.past, "redo")


def _move(present: State, source: list[_Settings], target: list[_Settings], verb: str) -> State:
    if not source:
        raise MoworkError(f"There is nothing to {verb}.")
    target.append(_Settings.of(present))
    return source.pop().restored(present)


def _identity(state: State) -> tuple[object, ...]:
    return state.start, state.inputs, state.recipe, state.labels, state.tolerance, state.colour_by
