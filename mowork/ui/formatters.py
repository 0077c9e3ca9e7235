"""Tells IPython how results are shown. They go by name, so that nothing is imported before one is shown."""

import sys
from typing import Any

_RESULTS = (
    "analysis.cost.profile.Profile",
    "analysis.diff.diff.Diff",
    "analysis.numeric.comparison.Comparison",
    "analysis.numeric.comparison.Divergence",
    "analysis.numeric.precision.layers.Layers",
    "analysis.numeric.precision.scan.Scan",
    "analysis.numeric.tensors.TensorPair",
    "engine.matches.Match",
    "engine.matches.Matches",
    "engine.recipe.Recipe",
    "engine.rewrite.Rewrite",
    "samples.caller.Caller",
)


def register_formatters() -> None:
    if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        for name in _RESULTS:
            shell.display_formatter.formatters["text/html"].for_type(f"mowork.{name}", _html)


def _html(result: Any) -> str:
    from mowork.ui.display import result_html

    return result_html(result)
