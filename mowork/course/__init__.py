"""What the lessons in notebooks/ call: their material, and the checks on their exercises."""

from mowork.course import check
from mowork.course.figures import beside_relu1, predictions
from mowork.course.material import (
    activations,
    classifier,
    disguised,
    dusk,
    naive_fold,
    naive_relu1,
    rms_norm,
    transposes,
)

__all__ = [
    "activations",
    "beside_relu1",
    "check",
    "classifier",
    "disguised",
    "dusk",
    "naive_fold",
    "naive_relu1",
    "predictions",
    "rms_norm",
    "transposes",
]
