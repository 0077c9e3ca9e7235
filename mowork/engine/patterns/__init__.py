"""Find an expression in a model, however it is spelt, and replace it by another."""

from mowork.engine.patterns.found import Found
from mowork.engine.patterns.numbers import fits
from mowork.engine.patterns.substitution import substitute

__all__ = ["Found", "fits", "substitute"]
