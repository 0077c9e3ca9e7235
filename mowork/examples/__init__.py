"""The built-in models and their pictures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from mowork.examples import models
from mowork.examples.pictures import LABELS, picture

__all__ = ["EXAMPLES", "LABELS", "Example", "picture"]


@dataclass(frozen=True)
class Example:
    title: str
    model: Callable[[], onnx.ModelProto]
    shows: str | None = None
    """The label of the sample picture, if the model takes pictures."""
    labels: tuple[str, ...] | None = None
    preprocessing: str | None = None
    suggestions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Parameters worth trying, by rewrite."""

    def picture(self) -> np.ndarray | None:
        return picture(self.shows) if self.shows else None


# The first is the default.
EXAMPLES = {
    "shapes": Example(
        "Coloured shapes, with a TensorFlow-style preprocessor",
        models.shapes,
        shows="red triangle",
        labels=LABELS,
        suggestions={"mean-std": {"preset": "imagenet"}},
    ),
    "classifier": Example(
        "Coloured shapes, as PyTorch would export a classifier",
        models.classifier,
        shows="blue circle",
        labels=LABELS,
        preprocessing="imagenet",
        suggestions={"input-format": {"dtype": "uint8", "layout": "NHWC", "reverse_channels": True}},
    ),
    "lookalikes": Example("Relu1 pairs beside their look-alikes", models.lookalikes),
}
