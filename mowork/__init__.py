"""See what a graph rewrite does to a neural network. Start with `mowork.Workbench()`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mowork.ui.formatters import register_formatters
from mowork.version import __version__ as __version__

if TYPE_CHECKING:
    from mowork.analysis.numeric.comparison import Verdict
    from mowork.api import Workbench
    from mowork.catalogue import rewrite, transform
    from mowork.engine import Edit, Refusal, op
    from mowork.engine.recipe import Recipe
    from mowork.errors import MoworkError
    from mowork.runtime import Runtime
    from mowork.samples.tensor import image_tensor

__all__ = [
    "Edit",
    "MoworkError",
    "Recipe",
    "Refusal",
    "Runtime",
    "Verdict",
    "Workbench",
    "image_tensor",
    "op",
    "rewrite",
    "transform",
]

# Imported on first use, so that `mowork tensor` and `--help` start without the graph libraries.
_HOMES = {
    "Edit": "engine",
    "MoworkError": "errors",
    "Recipe": "engine.recipe",
    "Refusal": "engine",
    "Runtime": "runtime",
    "Verdict": "analysis.numeric.comparison",
    "Workbench": "api",
    "image_tensor": "samples.tensor",
    "op": "engine",
    "rewrite": "catalogue",
    "transform": "catalogue",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mowork' has no attribute {name!r}")
    return getattr(import_module(f"mowork.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_formatters()
