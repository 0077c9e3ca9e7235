"""The templates and their assets. All that goes into a template is escaped, unless it is Markup."""

import json
import math
import re
from collections.abc import Collection, Container
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from mowork.analysis.numeric.precision.figures import share
from mowork.draw.palette import theme_css
from mowork.engine.matches import operators
from mowork.errors import MoworkError
from mowork.runtime.effect import in_decibels

_HERE = Path(__file__).parent


def render(template: str, actions: Collection[str] = (), **values: Any) -> Markup:
    """`actions` are the clicks that the host answers. Links to any other are plain text."""
    return Markup(_environment().get_template(f"{template}.html").render(actions=actions, **values).strip())


def panel(*parts: Markup, kind: str = "") -> Markup:
    """The frame that panels.css styles. The last two classes keep MathJax off names that hold dollar signs."""
    frame = Markup('<div class="mw-panel {} mathjax_ignore tex2jax_ignore">{}</div>')
    return frame.format(kind, Markup().join(parts))


@cache
def asset(name: str) -> str:
    return (_HERE / "assets" / name).read_text("utf-8")


def join_modules(*sources: str) -> str:
    """JavaScript modules that import only each other, as one. It exports nothing but a default."""
    return re.sub(r"(?m)^import [^;]*;\n|^export (?!default )", "", "\n".join(sources))


def widget_module(name: str, css: str, *sources: str) -> str:
    """The `_esm` of an anywidget, which brings its stylesheet along. One of the sources is dom.js."""
    return join_modules(*sources) + f"addStylesheet({json.dumps(name)}, {json.dumps(css)});"


@cache
def stylesheet() -> str:
    return theme_css(".mw-themed") + asset("panels.css")


def figure(value: Any, digits: int = 4) -> str:
    """A number as people read it. Whole numbers stay exact."""
    if isinstance(value, str | bytes | bool | int | np.bool_ | np.integer | np.complexfloating):
        return str(value)[:60]
    number = float(value)
    return "NaN" if math.isnan(number) else f"{number:.{digits}g}".replace("inf", "∞")


def signature(values: Any) -> str:
    if isinstance(values, np.ndarray):
        return f"{'string' if values.dtype.kind in 'OUS' else values.dtype.name} {list(values.shape)}"
    if isinstance(values, list | dict):
        return f"{'sequence' if isinstance(values, list) else 'map'} of {len(values)}"
    return "missing"


def sentence(text: str, names: Container[str] = ()) -> str:
    """A reason, which is written to follow a colon, made to stand alone. A name or a formula keeps its case."""
    first = text.partition(" ")[0]
    is_word = first.isalpha() and first not in "xy" and first not in names
    return (text[:1].upper() + text[1:] if is_word else text).rstrip(".") + "."


def error_text(error: Exception) -> str:
    if isinstance(error, MoworkError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There was not enough memory for that. Try a smaller sample, or close other notebooks."
    return f"That did not work ({type(error).__name__}: {error}). The model and the recipe are unharmed."


@jinja2.pass_context
def _link(context: Any, text: str, action: str, *arguments: Any) -> Markup:
    if action not in context["actions"]:
        return Markup("<span>{}</span>").format(text)
    return Markup('<button class="mw-go" {}>{}</button>').format(_do(action, *arguments), text)


def _do(action: str, *arguments: Any) -> Markup:
    """The attribute that clicks.js reads."""
    return Markup('data-do="{}"').format(json.dumps([action, *arguments]))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        each.__name__: each for each in (figure, in_decibels, share, signature, sentence, operators)
    }
    environment.globals |= {"link": _link, "do": _do, "infinity": math.inf}
    return environment
