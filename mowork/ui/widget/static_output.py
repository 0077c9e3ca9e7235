"""What a saved notebook shows in place of the widget: the verdict and a picture.

It is an output of its own, hidden while the widget lives: updating the widget's output would rebuild the widget.
"""

from dataclasses import dataclass, field

from IPython.display import DisplayHandle

from mowork.draw.precision import by_error
from mowork.runtime import Cancelled
from mowork.state import State
from mowork.ui.markup import error_text
from mowork.ui.scheduler import Stage
from mowork.ui.static import workbench_bundle
from mowork.ui.widget.bridge import Bridge
from mowork.ui.widget.context import WidgetContext


@dataclass(eq=False)
class _Output:
    own: State
    """The state that its cell displayed, or that the user then made in the widget."""
    handle: DisplayHandle = field(default_factory=DisplayHandle)
    bundle: dict[str, str] | None = None

    @property
    def metadata(self) -> dict[str, str]:
        """Unlike the display's id, this is saved with the notebook (see notebook.js)."""
        return {"mowork": self.handle.display_id}


class StaticOutput:
    """The newest output follows the workbench. Once there is a newer one, it goes back to its own state."""

    def __init__(self, context: WidgetContext, bridge: Bridge) -> None:
        self._context, self._bridge = context, bridge
        self._newest: _Output | None = None

    def display(self, text: str) -> None:
        """Add an output, to be filled in later."""
        output, scheduler = _Output(self._context.bench.state), self._context.scheduler
        blank = {"text/plain": text, "text/html": '<div class="mw-static"></div>'}
        output.handle.display(blank, raw=True, metadata=output.metadata)
        with scheduler.lock:
            earlier, self._newest = self._newest, output
        if earlier:
            scheduler.submit(
                Stage.EARLIER_OUTPUT, lambda: self._finish(earlier), earlier, "Finishing an earlier output…"
            )
        self.update()

    def keep(self, state: State) -> None:
        if self._newest:
            self._newest.own = state

    def update(self) -> None:
        if self._newest:
            self._context.scheduler.submit(Stage.STATIC_OUTPUT, self._fill)

    def resend(self) -> None:
        """For a page that was still loading when it was last sent."""
        with self._context.scheduler.lock:
            if (output := self._newest) and output.bundle:
                self._write(output, output.bundle)

    def _fill(self) -> None:
        output, view = self._newest, self._context.view
        bundle = workbench_bundle(view.state, view.comparison, view.errors, view.failure)
        with self._context.scheduler.lock:
            if output and output is self._newest:
                self._write(output, bundle)

    def _finish(self, output: _Output) -> None:
        state = output.own
        self._write(output, workbench_bundle(state, None, None))
        try:
            comparison = state.compare()
            bundle = workbench_bundle(state, comparison, by_error(comparison) or None)
        except Cancelled:
            return
        except Exception as error:
            bundle = workbench_bundle(state, None, None, error_text(error))
        self._write(output, bundle)

    def _write(self, output: _Output, bundle: dict[str, str]) -> None:
        output.bundle = bundle
        output.handle.update(bundle, raw=True, metadata=output.metadata)
        self._bridge.send({"output": {"data": bundle, "metadata": output.metadata}})
