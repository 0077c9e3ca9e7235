"""The notebooks, run and written as pages with no script, each with a report whose switches work."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from markupsafe import Markup
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbconvert.filters import markdown2html_mistune
from pygments.formatters import HtmlFormatter

from mowork.course.figures import render
from mowork.errors import MoworkError
from mowork.files import read_text, write_text

_WIDGET = "application/vnd.jupyter.widget-view+json"
# A cell's tag, or a span's class: what only a running notebook can do.
_NOTEBOOK_ONLY = "notebook-only"
_INSTRUCTION = re.compile(f'<span class="{_NOTEBOOK_ONLY}">.*?</span>', re.DOTALL)
_QUESTION = "> **Predict.**"
_SECTION = re.compile(f"^(?=## |{re.escape(_QUESTION)})", re.MULTILINE)
# A report has switches for what is on, and this notebook leaves that to its reader.
_SWITCH_ON = {
    "workbench": '.enable("remove-preprocessor").enable("relu1").enable("mean-std", preset="imagenet")'
}


def export(source: Path, folder: Path, progress: Callable[[str], None]) -> Path:
    """Write the course in `source` to `folder`, and return its index. Nothing is written unless all of it runs."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MoworkError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from error
    paths = [*source.glob("workbench.ipynb"), *sorted(source.glob("[0-9]-*.ipynb"))]
    lessons, files = [], {}
    for path in paths:
        progress(f"Running {path.name}")
        lesson, report = _run(path)
        files[f"{path.stem}-switches.html"] = report.replace("<main>", f"<main>{render('back', **lesson)}", 1)
        lessons.append(lesson)
    common = {"lessons": lessons, "highlighting": Markup(HtmlFormatter().get_style_defs(".highlight"))}
    for index, lesson in enumerate(lessons):
        files[f"{lesson['name']}.html"] = render("lesson", lesson=lesson, index=index, **common)
    files["index.html"] = render("index", **common)
    for name, text in files.items():
        write_text(folder / name, text)
    return folder / "index.html"


def execute(notebook: nbformat.NotebookNode, folder: Path) -> None:
    """Fill in the outputs, with this very Python, whichever kernels the user has installed."""
    # Coalescing joins what a cell prints bit by bit.
    client = NotebookClient(
        notebook,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": str(folder)}},
    )
    manager = client.create_kernel_manager()
    manager.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
    manager.transport_encryption = "auto"  # Or the kernel prints a warning.
    # `mowork lab MODEL` sets this variable, and the user's model does not belong in the course.
    client.execute(env={key: value for key, value in os.environ.items() if key != "MOWORK_MODEL"})


def _run(path: Path) -> tuple[dict[str, Any], str]:
    """What the templates need of one notebook, and the report on its `bench`."""
    notebook = nbformat.reads(read_text(path, "notebook"), as_version=4)
    heading, _, rest = notebook.cells[0].source.partition("\n\n")
    title, lead = heading.lstrip("# "), rest.partition("\n\n")[0]
    report = f"bench{_SWITCH_ON.get(path.stem, '')}.report('report.html', title={title!r})"
    notebook.cells.append(nbformat.v4.new_code_cell(report))
    with TemporaryDirectory() as scratch:
        try:
            execute(notebook, Path(scratch))
        except CellExecutionError as error:
            raise MoworkError(
                f"{path.name} stopped with {error.ename}: {error.evalue}. Run it in JupyterLab to see where."
            ) from error
        switches = read_text(Path(scratch, "report.html"), "report")
    blocks = _with_answers_hidden([block for cell in notebook.cells[:-1] for block in _blocks(cell)])
    return {"name": path.stem, "title": title, "lead": _markdown(lead), "blocks": blocks}, switches


def _with_answers_hidden(blocks: list[tuple[str, str]]) -> list[tuple[str, Any]]:
    """What follows a question and its code, up to the next question or heading, becomes one "answer" block."""
    shown: list[tuple[str, Any]] = []
    answer: list[tuple[str, str]] | None = None
    for kind, content in blocks:
        if kind in ("question", "section"):
            answer = [] if kind == "question" else None
        if answer is None or kind == "question" or (kind == "code" and not answer):
            shown.append((kind, content))
            continue
        if not answer:
            shown.append(("answer", answer))
        answer.append((kind, content))
    return shown


def _blocks(cell: nbformat.NotebookNode) -> list[tuple[str, str]]:
    """A cell's parts, each with its kind. Those that are not Markup get escaped."""
    if _NOTEBOOK_ONLY in cell.metadata.get("tags", ()):
        return []
    if cell.cell_type == "markdown":
        return [(_kind_of(part), _markdown(part)) for part in _SECTION.split(cell.source) if part]
    blocks: list[tuple[str, str]] = [("code", _markdown(f"```python\n{cell.source}\n```"))]
    for output in cell.outputs:
        data = output.get("data", {})
        if _WIDGET in data:
            blocks.append(("widget", ""))
        elif "text/html" in data:
            blocks.append(("output", Markup(data["text/html"])))
        elif (text := output.get("text") or data.get("text/plain", "")).strip():
            blocks.append(("text", text))
    return blocks


def _kind_of(prose: str) -> str:
    return "question" if prose.startswith(_QUESTION) else "section" if prose.startswith("## ") else "prose"


def _markdown(text: str) -> Markup:
    return Markup(markdown2html_mistune(_INSTRUCTION.sub("", text)))
