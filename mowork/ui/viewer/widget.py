"""The viewer in a notebook."""

from collections.abc import Callable, Iterable
from threading import Event
from typing import Any

import anywidget
import traitlets

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw import VIEWS, warm_up
from mowork.draw.looks import Colouring
from mowork.draw.pages import MAIN
from mowork.runtime import Cancelled
from mowork.ui.markup import error_text, widget_module
from mowork.ui.scheduler import Scheduler, Stage
from mowork.ui.viewer.answers import QUESTIONS, Answers
from mowork.ui.viewer.assets import script, stylesheet


class Viewer(anywidget.AnyWidget):
    """A diff's graph. No method waits for the drawing."""

    _esm = widget_module("mw-viewer-style", stylesheet(), script())
    layout = None  # It would be one more widget to send and build.

    view = traitlets.Enum(VIEWS, "diff").tag(sync=True)
    height = traitlets.Int(560, allow_none=True).tag(sync=True)
    """In pixels; None to follow the window's."""
    busy = traitlets.Tuple(()).tag(sync=True)
    """The slow work under way and how far it is, as two texts or none. They are shown with its time and with Stop."""
    steps = traitlets.List(traitlets.Unicode()).tag(sync=True)
    step = traitlets.Int(None, allow_none=True).tag(sync=True)
    """The step that the user chose on the timeline; None for the whole recipe."""
    colour_choices = traitlets.List(traitlets.Tuple()).tag(sync=True)
    """The name and label of each entry in the "Colour by" menu."""
    colour_by = traitlets.Unicode().tag(sync=True)
    selected = traitlets.Dict().tag(sync=True)
    """Empty, or the `node` that was clicked and its tensor's names `before` and `after`."""
    picks = traitlets.Int().tag(sync=True)
    """Counts the user's own selections. `selected` also changes by itself, when the diff or the view does."""
    can_cut = traitlets.Bool().tag(sync=True)
    """Whether a tensor's panel offers to cut there. `on_cut` is then told its role, and its names after and before."""

    # Traits, not messages: they reach a viewer that is displayed later, and need no idle kernel.
    _opening = traitlets.Dict().tag(sync=True)
    _pending = traitlets.Bool().tag(sync=True)
    _revealed = traitlets.Dict().tag(sync=True)

    def __init__(self, scheduler: Scheduler | None = None, **traits: Any) -> None:
        warm_up()
        self._wanted: Answers | None = None
        self._sampled: SampleShapes | None = None
        self._shown: Answers | None = None
        self._scheduler = scheduler or Scheduler()
        self.on_cut: Callable[[str, str | None, str | None], object] = lambda *_: None
        self.painted = Event()
        """Set once a browser has the latest picture on screen."""
        super().__init__(**traits)
        self.on_msg(lambda _widget, message, _buffers: self._receive(message))

    @property
    def diff(self) -> Diff | None:
        """The one on show, or about to be."""
        return self._wanted.diff if self._wanted else None

    def show(self, diff: Diff, colouring: Colouring | None = None) -> None:
        """Draw `diff`, coloured by `colouring` if given. The camera stays on what the user was looking at."""
        with self._scheduler.lock:
            last, sampled = self._wanted, self._sampled
            if not (last and last.diff is diff and last.colouring is colouring and last.sampled is sampled):
                self._wanted, self._pending = Answers(diff, colouring, sampled), True
                self._scheduler.submit(Stage.PICTURE, self._open, label="Drawing…")

    def show_sizes(self, sampled: SampleShapes | None) -> None:
        """Put the sample's sizes on the edges, where inference has none. None takes them off the next picture."""
        self._sampled = sampled
        if sampled and self._wanted:
            self.show(self._wanted.diff, self._wanted.colouring)

    def reveal(self, node_names: Iterable[str]) -> None:
        """Open the group that holds these nodes, and highlight them."""
        names = [node_names] if isinstance(node_names, str) else list(node_names)
        self._scheduler.submit(Stage.PICTURE, lambda: self._reveal(names), "reveal")

    def close(self) -> None:
        self._wanted = self._shown = self._sampled = None
        self.on_cut = lambda *_: None
        super().close()

    def _open(self) -> None:
        if (answers := self._wanted) is None:
            return
        view = self.view
        opening = {"view": view, "serial": self._opening.get("serial", 0) + 1}
        try:
            opening |= {
                "picture": answers.picture(view, MAIN),
                "changes": {each: answers.changes(each) for each in (view, "diff")},
                "subject": str(id(answers.diff.before.source)),
            }
        except Cancelled:
            opening["error"] = "This picture is not up to date, as drawing was stopped."
            raise
        except Exception as error:
            opening["error"] = error_text(error)
        finally:
            with self._scheduler.lock, self.hold_sync():  # One message, so that the page is laid out once.
                if answers is self._wanted:
                    self.painted.clear()
                    self._shown, self._opening, self._pending = answers, opening, False

    def _reveal(self, names: list[str]) -> None:
        self._revealed = {"names": names, "serial": self._revealed.get("serial", 0) + 1}

    def _receive(self, message: dict[str, Any]) -> None:
        if serial := message.get("painted"):
            if serial == self._opening["serial"]:
                self.painted.set()
        elif message.get("stop"):
            self._scheduler.stop_running()
        elif role := message.get("cut"):
            self.on_cut(role, message.get("after"), message.get("before"))
        else:
            label = {"picture": "Drawing…", "file": "Exporting…"}.get(
                message.get("ask", ""), "Reading the graph…"
            )
            self._scheduler.submit(Stage.QUERY, lambda: self._answer(message), message.get("ticket"), label)

    def _answer(self, question: dict[str, Any]) -> None:
        if self._shown is None or question.get("ask") not in QUESTIONS:
            return
        try:
            reply = {"answer": getattr(self._shown, question["ask"])(*question["about"])}
        except Cancelled:
            reply = {"error": "It was stopped."}
        except Exception as error:
            reply = {"error": error_text(error)}
        self.send(reply | {"ticket": question["ticket"]})
