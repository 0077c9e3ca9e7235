"""What the parts of the widget share: the workbench, the threads, the message and the clicks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from threading import RLock, Timer

from mowork.errors import MoworkError
from mowork.messages import listener
from mowork.runtime import Stop
from mowork.ui.markup import render
from mowork.ui.widget.controls import Panel
from mowork.ui.widget.lane import Lane
from mowork.workbench import BaseWorkbench

_NOTICEABLE = 0.25
"""Seconds. A notice of quicker work would only flicker."""


class Desk:
    def __init__(self, bench: BaseWorkbench, show_busy: Callable[[str], None]) -> None:
        self.bench: BaseWorkbench = weakref.proxy(bench)
        self.message = Panel()
        self.clicks: dict[str, Callable[..., object]] = {"accept": self._accept, "dismiss": self.say}
        """What to do for each action that a panel offers."""
        # Apart, so that an endless run holds up neither a switch nor a tab.
        self.lanes = [Lane(self.fail) for _ in range(5)]
        self.changes, self.numbers, self.details, self.previews, self.files = self.lanes
        self._show_busy = show_busy
        self._doing: dict[int, str] = {}
        self._tasks = count()
        self.lock = RLock()
        self._offered: Callable[[], object] | None = None

    def act(self, key: Hashable, doing: str, action: Callable[[], object], lane: Lane | None = None) -> None:
        """Do what the user asked for, off the kernel's thread. Its errors and warnings become the message."""

        def job(_: Stop) -> None:
            listener.set(lambda text: self.say(text, "warning"))
            with self.busy(doing):
                action()

        self.say()
        (lane or self.changes).submit(key, job)

    @contextmanager
    def busy(self, doing: str) -> Iterator[Callable[[str], None]]:
        """Say what is going on, if it lasts. Gives a function with which to say more."""
        task = next(self._tasks)

        def tell(text: str) -> None:
            with self.lock:
                self._doing = {key: words for key, words in (self._doing | {task: text}).items() if words}
                self._show_busy(self._doing[max(self._doing)] if self._doing else "")

        try:
            with self.if_slow(lambda: tell(self._doing.get(task, doing))):
                yield tell
        finally:
            tell("")

    @contextmanager
    def if_slow(self, notify: Callable[[], object]) -> Iterator[None]:
        """Call `notify` if the block lasts, and never after its end."""

        def fire() -> None:
            with self.lock:
                if not timer.finished.is_set():
                    notify()

        timer = Timer(_NOTICEABLE, fire)
        timer.start()
        try:
            yield
        finally:
            with self.lock:
                timer.cancel()

    def say(self, text: str = "", kind: str = "done") -> None:
        self._offered = None
        self.message.show(text and render("message", text=text, kind=kind, offer=""))

    def ask(self, text: str, offer: str, action: Callable[[], object]) -> None:
        """Do `action` only if the user now presses the button that says `offer`."""
        self._offered = action
        self.message.show(render("message", text=text, kind="warning", offer=offer))

    def withdraw_offer(self) -> None:
        if self._offered:
            self.say()

    def fail(self, error: Exception) -> None:
        self.say(plain(error), "error")

    def _accept(self) -> None:
        action = self._offered
        self.say()
        if action:
            action()


def plain(error: Exception) -> str:
    if isinstance(error, MoworkError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There was not enough memory for that. Try a smaller sample, or close other notebooks."
    return f"That did not work ({type(error).__name__}: {error}). The model and the recipe are unharmed."
