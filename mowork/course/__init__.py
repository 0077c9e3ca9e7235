"""What the lessons in notebooks/ call: their material, and the checks on their exercises."""

from mowork.course import check
from mowork.course.figures import beside_relu1, predictions
from mowork.course.material import classifier, disguised, naive_fold, transposes

__all__ = ["beside_relu1", "check", "classifier", "disguised", "naive_fold", "predictions", "transposes"]
