"""What a saved notebook shows in place of the widget: the verdict and a picture.

It is an output of its own, hidden while the widget lives: updating the widget's output would rebuild the widget.
"""

from __future__ import annotations

import time

from IPython.display import DisplayHandle

from mowork.analysis.numeric.comparison import Comparison
from mowork.runtime import Stop
from mowork.state import State
from mowork.ui.stills import still
from mowork.ui.widget.desk import Desk
from mowork.ui.widget.lane import Lane

_PAUSE = 0.5
"""Seconds to let the widget repaint first, and to let a run of clicks end."""


class Still:
    def __init__(self, desk: Desk) -> None:
        self.lane = Lane(desk.fail)
        self._newest: DisplayHandle | None = None
        self._unfinished: set[DisplayHandle] = set()
        self._latest: tuple[State, Comparison | None] | None = None

    def display(self, text: str) -> None:
        """Add an output, to be filled in later. Earlier outputs keep the state that they last showed."""
        handle = DisplayHandle()
        handle.display({"text/plain": text, "text/html": '<div class="mw-still"></div>'}, raw=True)
        self._newest = handle
        self._unfinished.add(handle)
        if self._latest:
            self.update(*self._latest)

    def update(self, state: State, comparison: Comparison | None = None) -> None:
        def job(stop: Stop) -> None:
            time.sleep(_PAUSE)
            stop.check()
            handles = {*self._unfinished, self._newest}
            data = still(state, comparison)
            for handle in filter(None, handles):
                handle.update(data, raw=True)
                if comparison:
                    self._unfinished.discard(handle)

        self._latest = state, comparison
        if self._newest:
            self.lane.submit("still", job)
