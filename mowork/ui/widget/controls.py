"""Small helpers over ipywidgets, and the form that is built from declared parameters."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

import ipywidgets as w
import numpy as np
from markupsafe import Markup

from mowork.engine.parameters import Parameter
from mowork.ui.markup import panel, render

_from_code = ContextVar("from_code", default=False)


class NoLayoutOrStyle:
    """Without the Layout and the Style, each a widget of its own to send and build. The stylesheet does their job."""

    layout = style = None


class VBox(NoLayoutOrStyle, w.VBox):
    pass


class HBox(NoLayoutOrStyle, w.HBox):
    pass


class Checkbox(NoLayoutOrStyle, w.Checkbox):
    pass


class Button(NoLayoutOrStyle, w.Button):
    pass


class Text(NoLayoutOrStyle, w.Text):
    pass


class Panel(NoLayoutOrStyle, w.HTML):
    """Holds what a template gave. Its clicks reach the kernel over the bridge."""

    def show(self, *parts: str) -> None:
        self.value = str(panel(*map(Markup.escape, parts))) if any(parts) else ""


def box(kind: str, *children: w.Widget, across: bool = False) -> w.Box:
    return (HBox if across else VBox)(children, _dom_classes=[f"mw-{kind}"])


def line(*children: w.Widget) -> w.Box:
    return box("line", *children, across=True)


def button(label: str, action: Callable[[], object], **traits: Any) -> w.Button:
    made = Button(description=label, **traits)
    made.on_click(lambda _: action())
    return made


def text(label: str, placeholder: str = "", **traits: Any) -> w.Text:
    """It takes effect on Enter, or on leaving it."""
    return Text(description=label, placeholder=placeholder, continuous_update=False, **traits)


def on_edit(control: w.Widget, react: Callable[[Any], object]) -> Any:
    """Have `react` told of the user's changes to `control`, but not of those made by `set_value`."""
    control.observe(lambda change: _from_code.get() or react(change.new), "value")
    return control


def set_value(control: w.Widget, value: Any) -> None:
    token = _from_code.set(True)
    try:
        control.value = value
    finally:
        _from_code.reset(token)


def set_class(widget: w.Widget, kind: str, on: bool) -> None:
    (widget.add_class if on else widget.remove_class)(f"mw-{kind}")


def close(widget: w.Widget) -> None:
    """With all that it holds. ipywidgets keeps every widget until it is closed."""
    held = [*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)]
    widget.close()
    for part in filter(None, held):
        close(part)


def typed_path(typed: str) -> str:
    """Without the spaces and the quotes that come along with a copied path."""
    return typed.strip().strip("\"'")


class Form:
    """A control for each parameter. It keeps the values, since not every one can be written as text."""

    def __init__(self, label: str, parameters: Iterable[Parameter], changed: Callable[[], object]) -> None:
        self.label = label
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._changed = changed
        self._adopted: Mapping[str, Any] | None = None
        self.values: dict[str, Any] = {}
        self.controls: dict[str, w.Widget] = {}
        self._edited: frozenset[str] = frozenset()
        """Those that were edited since the values were last in force."""
        self._reason = ""
        self._note: Panel | None = None

    def build(self, explains: bool = False) -> w.Box:
        """`explains`: each control has its help under it, and not only as a tooltip."""
        self.controls = {
            name: on_edit(_control(parameter), lambda value, name=name: self._edit(name, value))  # type: ignore[misc]
            for name, parameter in self._parameters.items()
        }
        self._note = Panel()
        self._show()
        self.mark(self._reason)
        rows = []
        for name, control in self.controls.items():
            rows.append(control)
            if explains and (about := self._parameters[name].help):
                rows.append(Panel(_dom_classes=["mw-help"]))
                rows[-1].show(render("remark", text=about))
        return box("form", *rows, self._note)

    def adopt(self, values: Mapping[str, Any]) -> bool:
        """Unless they are the same as last time: what the user typed since then stays, to be corrected."""
        if is_new := values is not self._adopted:
            self._adopted = values
            self.revert()
        return is_new

    def revert(self) -> None:
        self.values, self._edited = dict(self._adopted or {}), frozenset()
        self._show()

    def mark(self, reason: str) -> None:
        self._reason = reason
        for name, control in self.controls.items():
            set_class(control, "rejected", bool(reason) and name in self._edited)
        if self._note:
            self._note.show(reason and render("refused", text=reason))

    def _show(self) -> None:
        for name, control in self.controls.items():
            parameter, value = self._parameters[name], self.values.get(name)
            if parameter.kind == "flag":
                set_value(control, bool(parameter.default if value is None else value))
            elif parameter.kind == "choice":
                set_value(control, value if value in parameter.choices else _or_blank(parameter.default))
            else:
                set_value(control, _as_text(value))

    def _edit(self, name: str, value: Any) -> None:
        self.values = {key: old for key, old in (self.values | {name: value}).items() if not _is_blank(old)}
        self._edited |= {name}
        self._changed()


def _control(parameter: Parameter) -> w.Widget:
    labelled = {"description": parameter.name, "tooltip": parameter.help}
    if parameter.kind == "flag":
        return Checkbox(indent=False, **labelled)
    if parameter.kind == "choice":
        options = [(str(choice), choice) for choice in parameter.choices]
        blank = [] if parameter.default in parameter.choices else [("–", "")]
        return w.Dropdown(options=blank + options, **labelled)
    hint = _as_text(parameter.default) or (parameter.example and f"e.g. {parameter.example}")
    return text(parameter.name, hint, tooltip=parameter.help)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _or_blank(value: Any) -> Any:
    return "" if value is None else value


def _as_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array {list(value.shape)}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}[{_as_text(own)}]" for key, own in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_as_text, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(_or_blank(value))
