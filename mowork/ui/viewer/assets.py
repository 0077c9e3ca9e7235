"""The viewer's JavaScript and CSS, each as one text."""

import re
from functools import cache
from pathlib import Path

from mowork.draw.palette import colours, theme_css

VARIABLES = {role: f"var(--mw-{role})" for role in colours("light")}
"""Colours for pictures that follow the page's theme."""


@cache
def script() -> str:
    """The files of js/ as one module. They import only each other, and do nothing until called."""
    return re.sub(r"(?m)^import .*\n", "", _joined("js"))


@cache
def stylesheet() -> str:
    return theme_css(".mw-viewer") + _joined("css")


def _joined(kind: str) -> str:
    files = sorted((Path(__file__).parent / kind).glob(f"*.{kind}"))
    return "\n".join(file.read_text("utf-8") for file in files)
