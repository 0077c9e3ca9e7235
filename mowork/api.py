"""The public workbench. It imports `ui` only when something is shown, so that scripts start fast."""

from pathlib import Path
from typing import Any

from mowork.files import PathLike, write_text
from mowork.messages import working
from mowork.safeguards import writable
from mowork.workbench import BaseWorkbench


class Workbench(BaseWorkbench):
    __doc__ = BaseWorkbench.__doc__

    def report(self, path: PathLike, **options: Any) -> Path:
        """Write one HTML file that works offline. Options: title, notes, picture (False leaves the sample out)."""
        from mowork.ui.report import render_report

        with working("Writing the report"):
            write_text(writable(self.state, path), render_report(self.state, **options))
        return Path(path)

    def _ipython_display_(self) -> None:
        from mowork.ui.display import show_workbench

        show_workbench(self)
