"""A text field for one of the workbench's settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mowork.ui.widget.context import WidgetContext
from mowork.ui.widget.controls import on_edit, set_class, set_value, text, typed_path


class Field:
    """`action` gets the typed text, or None if there is none."""

    def __init__(
        self, context: WidgetContext, label: str, hint: str, action: Callable[[Any], object], **traits: Any
    ) -> None:
        self._context, self.label, self._action = context, label, action
        self.control = on_edit(text(label, hint, **traits), self.enter)
        self._in_force = ""
        self._setting: object = None
        self._stand_in: str | None = None

    def show(self, value: str, stand_in: str = "", setting: object = None) -> None:
        """What was typed stays until `value` or the `setting` behind it changes.

        `stand_in` names a setting that cannot be typed, such as an upload, so that emptying the field removes it.
        """
        self._stand_in = f"({stand_in})" if stand_in and not value else None
        if (shown := self._stand_in or value) != self._in_force or setting is not self._setting:
            self._in_force, self._setting = shown, setting
            self.revert()
            self._context.refusals.clear(self)

    def enter(self, typed: str) -> None:
        def attempt() -> None:
            with self._context.refusals.attempt(self):
                if typed.strip() != self._stand_in and (typed.strip() or self._in_force):
                    self._action(typed_path(typed) or None)

        self._context.perform(self.label, f"Reading {Path(typed_path(typed)).name}…", attempt)

    def mark(self, reason: str) -> None:
        set_class(self.control, "rejected", bool(reason))

    def revert(self) -> None:
        set_value(self.control, self._in_force)
