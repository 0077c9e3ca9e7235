"""The widget that brings the stylesheet, carries clicks and uploads back, and says when the kernel does not answer."""

import anywidget
import traitlets

from mowork.ui.markup import asset, stylesheet, widget_module

MOST_UPLOAD_BYTES = 10**7
"""Jupyter's server drops the kernel's connection on a message of more than 10 MiB."""


class Bridge(anywidget.AnyWidget):
    _esm = widget_module(
        "mw-bench-style",
        stylesheet() + asset("switches.css") + asset("widget.css"),
        *map(asset, ("../viewer/js/dom.js", "clicks.js", "notebook.js", "bridge.js")),
    )
    layout = None

    most_bytes = traitlets.Int(MOST_UPLOAD_BYTES).tag(sync=True)
