"""What a saved notebook shows in place of the widget: the verdict and a picture.

It is an output of its own, hidden while the widget lives: updating the widget's output would rebuild the widget.
"""

from IPython.display import DisplayHandle

from mowork.ui.scheduler import Stage
from mowork.ui.static import workbench_bundle
from mowork.ui.widget.context import WidgetContext


class StaticOutput:
    def __init__(self, context: WidgetContext) -> None:
        self._context = context
        self._handles: list[DisplayHandle] = []
        """The newest output, and any that have yet to show a verdict."""
        self._finished: set[DisplayHandle] = set()

    def display(self, text: str) -> None:
        """Add an output, to be filled in later. Earlier outputs keep the state that they last showed."""
        handle = DisplayHandle()
        handle.display({"text/plain": text, "text/html": '<div class="mw-static"></div>'}, raw=True)
        self._handles = [*(old for old in self._handles if old not in self._finished), handle]
        self.update()

    def update(self) -> None:
        if self._handles:
            self._context.scheduler.submit(Stage.STATIC_OUTPUT, self._fill)

    def _fill(self) -> None:
        view = self._context.view
        bundle = workbench_bundle(view.state, view.comparison, view.errors, view.failure)
        for handle in (handles := self._handles):
            if handle is handles[-1] or handle not in self._finished:
                handle.update(bundle, raw=True)
        if view.comparison and view.comparison.search:
            self._finished = set(handles)
