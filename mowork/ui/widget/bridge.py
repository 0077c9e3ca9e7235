"""The widget that brings the stylesheet, carries clicks and uploads back, and says when the kernel does not answer."""

import anywidget
import traitlets

from mowork.ui.markup import asset, join_modules, stylesheet

MOST_UPLOAD_BYTES = 10**7
"""Jupyter's server drops the kernel's connection on a message of more than 10 MiB."""


class Bridge(anywidget.AnyWidget):
    _esm = join_modules(asset("clicks.js"), asset("notebook.js"), asset("bridge.js"))
    _css = stylesheet() + asset("switches.css") + asset("widget.css")

    most_bytes = traitlets.Int(MOST_UPLOAD_BYTES).tag(sync=True)
