"""Two small displays that the lessons need and the workbench lacks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from IPython.display import HTML

from mowork.api import Workbench
from mowork.examples import LABELS
from mowork.samples.pictures import data_uri, read_picture

LIMIT = 3
"""What the look-alike f gets for its upper bound."""
_LOADER = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
_TEMPLATES = jinja2.Environment(loader=_LOADER, autoescape=True, undefined=jinja2.StrictUndefined)


def predictions(model: str, pictures: Mapping[str, Any]) -> HTML:
    """Pictures side by side, each under its title and over what a built-in model takes it for."""
    cards = []
    for title, picture in pictures.items():
        scores = Workbench(model, picture).compare().outputs[0].after[0]
        cards.append((title, data_uri(read_picture(picture)), LABELS[scores.argmax()], scores.max()))
    return HTML(render("predictions", cards=cards))


def beside_relu1(x: Sequence[float]) -> HTML:
    """Each output of example:lookalikes for these eight numbers, marked where it is not Relu1(x)."""
    return HTML(render("lookalikes", x=x, rows=lookalike_outputs(x)))


def lookalike_outputs(x: Sequence[float]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each output, its values and which of them differ from Relu1(x)."""
    feeds = {"x": np.array([x], np.float32), "limit": np.array([LIMIT], np.float32)}
    outputs = Workbench("example:lookalikes", feeds).compare().outputs
    relu1 = feeds["x"][0].clip(-1, 1)
    return {output.name: (output.after[0], output.after[0] != relu1) for output in outputs}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(**values)
