"""The button beside the verdict that writes a reproducer. It takes a new folder each time."""

import os
from itertools import count
from pathlib import Path

from mowork.reproducer import write_reproducer
from mowork.runtime import Cancelled
from mowork.ui.scheduler import Stage
from mowork.ui.widget.context import WidgetContext


def save_reproducer(context: WidgetContext) -> None:
    state = context.view.state

    def write() -> None:
        names = ("reproducer" + (f"-{number}" if number > 1 else "") for number in count(1))
        folder = Path(next(name for name in names if not os.path.lexists(name))).absolute()
        try:
            write_reproducer(state, folder)
        except Cancelled:
            return context.show_message("Nothing was saved: the run was stopped.", "warning")
        return context.show_message(f"Saved {folder}. Its reproduce.py needs only ONNX Runtime and NumPy.")

    context.perform("reproducer", "Writing…", write, Stage.FILE)
