"""The workbench in a notebook: ipywidgets controls around the graph viewer."""

from mowork.ui.widget.workbench import WorkbenchWidget, widget_of

__all__ = ["WorkbenchWidget", "widget_of"]
