"""See what a graph rewrite does to a neural network. Start with `mowork.Workbench()`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mowork.ui.formatters import register_formatters
from mowork.version import __version__ as __version__

if TYPE_CHECKING:
    from mowork.analysis.numeric.comparison import Verdict as Verdict
    from mowork.api import Workbench as Workbench
    from mowork.catalogue import rewrite as rewrite
    from mowork.catalogue import transform as transform
    from mowork.engine import Edit as Edit
    from mowork.engine import Refusal as Refusal
    from mowork.engine import Variable as Variable
    from mowork.engine import op as op
    from mowork.engine.patterns import substitute as substitute
    from mowork.engine.recipe import Recipe as Recipe
    from mowork.errors import MoworkError as MoworkError
    from mowork.runtime import Runtime as Runtime
    from mowork.samples.tensor import image_tensor as image_tensor

# Imported on first use, so that `mowork tensor` and `--help` start without the graph libraries.
_HOMES = {
    "Edit": "engine",
    "MoworkError": "errors",
    "Recipe": "engine.recipe",
    "Refusal": "engine",
    "Runtime": "runtime",
    "Variable": "engine",
    "Verdict": "analysis.numeric.comparison",
    "Workbench": "api",
    "image_tensor": "samples.tensor",
    "op": "engine",
    "rewrite": "catalogue",
    "substitute": "engine.patterns",
    "transform": "catalogue",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mowork' has no attribute {name!r}")
    return getattr(import_module(f"mowork.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_formatters()
