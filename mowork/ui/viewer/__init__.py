"""The graph viewer: one JavaScript module, fed by a kernel (widget) or by a packed file (offline)."""

from mowork.ui.viewer.assets import script, stylesheet
from mowork.ui.viewer.offline import compressed, pack
from mowork.ui.viewer.widget import Viewer

__all__ = ["Viewer", "compressed", "pack", "script", "stylesheet"]
