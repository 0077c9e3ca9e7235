"""Pictures of models and of their differences.

A diff becomes one graph of items (overlay), divided into pages (grouping, pages). A page becomes boxes
and arrows (cards, scene), which Graphviz places (layout), then marks and colours (looks), then shapes
(paint), then a file (export).
"""

from mowork.draw.export import FORMATS, Overview, format_of, overview, render
from mowork.draw.pages import VIEWS
from mowork.workers import GRAPHVIZ

__all__ = ["FORMATS", "VIEWS", "Overview", "format_of", "overview", "render", "warm_up"]


def warm_up() -> None:
    """Start Graphviz now, without waiting for it, so that the first picture need not."""
    GRAPHVIZ.warm_up()
