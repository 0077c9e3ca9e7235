"""Rich displays, and what a notebook shows where no widget can live."""

import re
from types import SimpleNamespace

import nbclient
import nbconvert
import nbformat
import pytest
from IPython.core.formatters import DisplayFormatter

import mowork
from mowork.ui.formatters import register_formatters


@pytest.fixture
def shown(monkeypatch):
    """Gives the mime bundle that a notebook would get."""
    shell = SimpleNamespace(display_formatter=DisplayFormatter())
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    register_formatters()
    return lambda result: shell.display_formatter.format(result)[0]


@pytest.fixture(scope="module")
def bench():
    return mowork.Workbench().enable("relu1").enable("remove-preprocessor")


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda bench: bench.diff(), "Min + Max became Relu1, 3 times"),
        (lambda bench: bench.compare(), "red triangle"),
        (lambda bench: bench.compare(tolerance=0), "probabilities"),
        (lambda bench: bench.matches("relu1"), "Features/block2/Maximum"),
        (lambda bench: bench.matches("fold-batchnorm")[0], "no BatchNormalization"),
        (lambda bench: bench.recipe, "bench.enable("),
        (lambda bench: bench.tensor("stem"), "Map of the difference"),
        (lambda bench: bench.caller, "def preprocess(picture)"),
    ],
)
def test_every_result_has_a_rich_and_a_plain_display(bench, shown, result, words):
    bundle = shown(result(bench))
    assert words in bundle["text/html"]
    assert "<div" not in bundle["text/plain"]


def test_a_diffs_picture_opens_on_its_first_change(shown):
    html = shown(mowork.Workbench().enable("relu1").diff())["text/html"]
    assert float(re.search(r'<i style="top: (.*)px', html)[1]) > 400


def test_a_divergence_has_a_display(shown):
    divergence = mowork.Workbench("example:classifier").enable("fold-batchnorm").compare(0).first_divergence
    assert "fold-batchnorm broke" in shown(divergence)["text/html"]


@pytest.mark.parametrize("name", mowork.Workbench("example:lookalikes").rewrites)
def test_every_rewrite_draws_its_example_before_and_after(bench, shown, name):
    html = shown(bench.rewrites[name])["text/html"]
    before, after = html.split("<svg")[1:]
    assert before.count("<g ") != after.count("<g ") or "changed" in after or "added" in after


@pytest.mark.parametrize("store_widget_state", [False, True])
def test_an_exported_notebook_shows_each_cells_picture_and_verdict(store_widget_state):
    cells = [
        "import mowork\nbench = mowork.Workbench().enable('relu1')\nbench",
        "bench.enable('remove-preprocessor')",
        "bench.matches('relu1')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=180, store_widget_state=store_widget_state).execute()
    page, _ = nbconvert.HTMLExporter().from_notebook_node(notebook)
    assert page.count('src="data:image/svg+xml;base64,') == 2
    assert 0 < page.index('data-verdict="identical"') < page.index('data-verdict="changed"')
    assert "rounded to uint8" in page
    assert "Features/block2/Maximum" in notebook.cells[-1].outputs[0].data["text/html"]


def test_a_note_keeps_the_letter_case_of_a_rewrites_name(shown):
    page = shown(mowork.Workbench("example:classifier").enable("gelu").compare())["text/html"]
    assert ">gelu is on but changed nothing" in page
