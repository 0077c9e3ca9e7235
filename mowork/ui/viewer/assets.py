"""The viewer's JavaScript and CSS, each as one text."""

from functools import cache
from pathlib import Path

from mowork.draw.palette import colours, theme_css
from mowork.ui.markup import join_modules

VARIABLES = {role: f"var(--mw-{role})" for role in colours("light")}
"""Colours for pictures that follow the page's theme."""


@cache
def script() -> str:
    """The files of js/ as one module. They import only each other, and do nothing until called."""
    return join_modules(*_sources("js"))


@cache
def stylesheet() -> str:
    return theme_css(".mw-viewer") + "\n".join(_sources("css"))


def _sources(kind: str) -> list[str]:
    return [file.read_text("utf-8") for file in sorted((Path(__file__).parent / kind).glob(f"*.{kind}"))]
