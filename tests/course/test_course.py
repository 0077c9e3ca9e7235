import re
import sys

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect
from support import ROOT, run

import mowork
from mowork import cli, course, op
from mowork.course import check
from mowork.course.export import execute, export

NOTEBOOKS = ROOT / "notebooks"
X = mowork.Variable("x")
SOFTPLUS = op("Log", op("Add", 1, op("Exp", X)))
# For each lesson: a wrong answer, and what its prose says that the cells show.
LESSONS = {
    "1-reading-a-graph": (
        'reading("block1/relu", [1, 24, 8, 8])',
        ["20 nodes before, 16 after", "ArgMax was removed", "Identity was removed", "min 0 max 6", " close "],
    ),
    "2-relu1-and-its-lookalikes": (
        "lookalikes([5] * 8)",
        [
            "became Relu1, 2 times",
            "yes d 1 1 1 1 1 1 1 1 no e",
            "g 0.05 0.2 0.3 0.45 0.6 0.7 0.8 0.95 yes",
            "On those numbers: identical With the search: diverged naive-relu1 broke",
        ],
    ),
    "3-mean-and-std": (
        'normalisation({"mean": [2.4, 2.3, 2.0], "multiplier": 0.02})',
        ["is now nothing", "BGR green square", "BGR red circle 0.989", "-123.6875", "add 0.0096", "e-06, on"],
    ),
    "4-removing-a-preprocessor": (
        "resize([0, 100, 200, 40])",
        [
            "up to 0.00045",
            "up to 86,",
            "triangle 0.958 Pillow's red triangle 0.941",
            "0.995 Pillow's red tri",
        ],
    ),
    "5-folding-and-the-padded-conv": (
        "border(60)",
        ["naive-fold broke stem/conv", "blue circle 0.9481 0.9293", " close ", "Conv became Sub + Conv"],
    ),
    "6-write-your-own-rewrite": (
        'merged_transposes("relu1")',
        ["merge-transposes broke mixed/second", "'identical'", "18 of the 36 pairs"],
    ),
    "7-the-test-that-could-not-fail": (
        "epsilon([1] * 8)",
        ["Every output is bit-equal", "drop-bound broke stem/min"],
    ),
    "8-float16-and-int8": (
        'kept_in_float(["square"])',
        ["float16 broke square", "Its square reaches 160,000", "17 kB with every layer narrow"],
    ),
    "9-a-pattern-of-your-own": (
        'softplus("relu1")',
        ["The number added is 2, not 1", "reads another tensor where x belongs", "'diverged'"],
    ),
}


def read(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def every_log(model, op_type):
    return [mowork.Edit(node, mowork.op(op_type, node.inputs[0])) for node in model.nodes("Log")]


def replacing(pattern, replacement):
    return lambda model: mowork.substitute(model, pattern, replacement)


def test_the_notebooks_are_these_lessons():
    assert {path.stem for path in NOTEBOOKS.glob("*.ipynb")} >= {"workbench", *LESSONS}


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_has_its_parts_and_holds_no_outputs(name):
    cells = read(name).cells
    assert "You will learn" in cells[0].source
    assert any("**Predict.**" in cell.source for cell in cells)
    assert not any(cell.get("outputs") for cell in cells)


def test_the_workbench_notebook_runs(tmp_path):
    notebook = read("workbench")
    execute(notebook, tmp_path)
    assert 'data-verdict=\\"identical' in nbformat.writes(notebook)


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_runs_and_its_exercise_passes_only_with_the_solution(name, tmp_path):
    notebook = read(name)
    (solution,) = re.findall(r"<details>.*```python\n(.*)```", notebook.cells.pop().source, re.DOTALL)
    notebook.cells += map(nbformat.v4.new_code_cell, [f"course.check.{LESSONS[name][0]}", solution])
    execute(notebook, tmp_path)
    untouched, wrong, right = (cell.outputs[-1].data["text/plain"] for cell in notebook.cells[-3:])
    assert untouched.startswith(("Unanswered.", "Not yet."))
    assert wrong.startswith("Not yet.")
    assert right.startswith("Right.")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("judge", "answers", "words"),
    [
        (check.reading, [" Block1/Relu", "1, 24, 16, 16"], "Right"),
        (check.reading, ["block1/relu", "1×24×16×16"], "Right"),
        (check.reading, ["block1/relu", ...], "Unanswered"),
        (check.reading, ["block1/relu"], "Call it as reading(fork, shape)"),
        (
            check.reading,
            ["block1/relu", ["batch", 24, 16, 16]],
            "'batch' in the shape is not a number. Give 4",
        ),
        (check.reading, ["block1relu", [1, 24, 16, 16]], "Did you mean 'block1/relu'"),
        (check.reading, ["block2/add", [1, 24, 16, 16]], "only one node"),
        (check.reading, ["block1/relu", [24, 16, 16]], "Give 4 numbers"),
        (check.reading, ["block1/relu", [1, 48, 16, 16]], "channels do not depend"),
        (check.lookalikes, [np.linspace(-8, 8, 8)], "Right"),
        (check.lookalikes, [[5, 0, 0, 0, 0, 0, 0, 0]], "numbers: g."),
        (check.lookalikes, [[5] * 8], "numbers: d."),
        (check.normalisation, [{"divisor": 50, "mean": "2.4, 2.3, 2"}], "Right"),
        (check.normalisation, [{"mean": [120, 115, 100], "std": 0.02}], "must add 0.02"),
        (check.normalisation, [{"mean": [-120, -115, -100], "std": 50}], "The scale is right"),
        (check.normalisation, [{"scale": 0.02}], "no mean-std parameter 'scale'"),
        (check.normalisation, [{"std": 1}], "change nothing"),
        (check.resize, [[0, 60, 200, 40]], "pixel 3 is not 40"),
        (check.border, ["31"], "Right"),
        (check.border, [32], "corner twice"),
        (check.merged_transposes, [lambda model: []], "36 of the 36 pairs are not merged"),
        (check.merged_transposes, ["cleanup"], "cleanup is built in"),
        (check.merged_transposes, [lambda model: sys.exit()], "failed with SystemExit"),
        (check.merged_transposes, [int], "must take the model"),
        (check.epsilon, ["0.001, 0, 0, 0, 0, 0, 0, 0"], "Right"),
        (check.epsilon, [[0] * 8], "divides by zero"),
        (check.kept_in_float, [["Mean", "square "]], "Right"),
        (check.kept_in_float, [["mean", "square", "root"]], "root can be float16 too"),
        (check.kept_in_float, [["sqare"]], "Did you mean 'square'"),
        (check.kept_in_float, [{"square", "mean"}], "Right"),
        (check.kept_in_float, ["square"], "still overflows"),
        (check.kept_in_float, ["square, mean, add, root, divide"], "That works, but add"),
        (check.softplus, [replacing(op("Softplus", X), SOFTPLUS)], "no Softplus makes e, f"),
        (check.softplus, [SOFTPLUS], "a function that takes the model"),
        (check.softplus, [replacing(SOFTPLUS, op("Relu", X))], "The verdict is diverged"),
        (check.softplus, [replacing(SOFTPLUS, op("Softplus", mowork.Variable("x")))], "each Variable once"),
        (
            check.softplus,
            [
                replacing(
                    op("Log", op("Add", mowork.Variable("k", constant=True), op("Exp", X))), op("Softplus", X)
                )
            ],
            "broke g/Log",
        ),
        (check.softplus, [lambda x: np.log(1 + np.exp(x))], "failed with TypeError"),
    ],
)
def test_an_answer_gets_the_hint_that_fits_and_no_warning(judge, answers, words, recwarn):
    assert words in repr(judge(*answers))
    assert not recwarn.list


def test_an_answer_may_be_given_by_name():
    assert check.border(count=31).mark == "Right"


@pytest.mark.parametrize(
    "answer", [None, "<b>many</b>", [], [..., ...], {"mean": None}, float("nan"), "", [[1, 2], [3]], print]
)
@pytest.mark.parametrize(
    "exercise",
    [
        "reading",
        "lookalikes",
        "normalisation",
        "resize",
        "border",
        "merged_transposes",
        "epsilon",
        "kept_in_float",
        "softplus",
    ],
)
def test_a_nonsense_answer_gets_a_hint_and_no_exception(answer, exercise):
    feedback = check.reading(answer, answer) if exercise == "reading" else getattr(check, exercise)(answer)
    assert feedback.mark == "Not yet"
    assert "<b>many" not in feedback._repr_html_()


def test_the_naive_fold_is_wrong_on_a_ring_and_nowhere_else():
    bench = course.classifier(33).enable("mean-std")
    results = []
    for model in (bench.proto(), bench.enable(course.naive_fold).proto()):
        model.graph.output.add(name="stem_conv")
        results.append(run(model, bench.feeds())["stem_conv"])
    inside = np.pad(np.ones((15, 15), bool), 1)
    assert np.array_equal(np.abs(results[0] - results[1]).max(axis=(0, 1)) < 1e-4, inside)
    assert "naive-fold" not in mowork.Workbench().rewrites


def test_a_failing_notebook_is_named_and_nothing_is_written(tmp_path):
    cells = [nbformat.v4.new_markdown_cell("# Title\n\nLead"), nbformat.v4.new_code_cell("1 / 0")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "1-broken.ipynb")
    with pytest.raises(mowork.MoworkError, match=r"broken\.ipynb stopped with ZeroDivisionError"):
        export(tmp_path, tmp_path / "out", print)
    assert not list((tmp_path / "out").iterdir())


def test_a_folder_that_cannot_be_made_is_refused(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert cli.main(["course", "-o", str(tmp_path / "file")]) == 2
    assert "Cannot make the folder" in capsys.readouterr().err


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course") / "new folder"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOWORK_MODEL", "a user's model.onnx")
        assert cli.main(["course", "-o", str(folder)]) == 0
    return folder


def test_the_exported_course_shows_what_its_prose_says_and_works_offline(exported, page):
    requests, problems = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((exported / "index.html").as_uri())
    page.get_by_role("link", name="The workbench").click()
    for name, (_, claims) in LESSONS.items():
        page.locator("nav a").last.click()
        page.wait_for_url(f"**/{name}.html")
        questions, answers = page.get_by_text("Predict.", exact=True), page.get_by_text("Show the answer")
        assert questions.count() == answers.count() > 0
        expect(page.locator(".answer .prose:visible, .answer .output:visible")).to_have_count(0)
        for answer in answers.all():
            answer.click()
        assert not re.search(
            r"Shift\+Enter|[Rr]un (this|the next|that) cell|Unanswered", page.inner_text("main")
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert "░" not in page.content()
        shown = " ".join(" ".join(page.locator(":is(main, .answer) > .output").all_inner_texts()).split())
        assert [claim for claim in claims if claim not in shown] == []
        expect(page.locator("[data-verdict]").first).to_be_visible()
        assert page.evaluate("document.images.length && [...document.images].every(i => i.naturalWidth)")
        expect(page.locator("details:not(.answer) .highlight")).to_be_hidden()
        page.get_by_text("Solution", exact=True).click()
        expect(page.locator("details:not(.answer) .highlight")).to_be_visible()
        assert str(ROOT) not in page.content()

    page.goto((exported / "6-write-your-own-rewrite.html").as_uri())
    page.get_by_text("Show the answer").click()
    page.get_by_role("link", name="working switches").click()
    expect(page.locator("[data-verdict=diverged]:visible").first).to_be_visible()
    page.get_by_role("checkbox", name="merge-transposes").uncheck()
    expect(page.locator("[data-verdict=identical]:visible").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_role("link", name="Back to the lesson").click()
    page.wait_for_url("**/6-write-your-own-rewrite.html")
    assert [url for url in requests if not url.startswith((exported.as_uri(), "data:", "blob:"))] == []
    assert problems == []


@pytest.mark.parametrize(
    ("perm", "mark"),
    [
        (lambda p, q: [p[axis] for axis in q], "Right"),
        (lambda p, q: [*p, *q], "Not yet"),
        (lambda p, q: [a + b for a, b in zip(p, q, strict=True)], "Not yet"),
        (lambda p, q: p[:2], "Not yet"),
        (lambda p, q: [0, 0, 0], "Not yet"),
        (lambda p, q: None, "Not yet"),
        (lambda p, q: p[q], "Not yet"),
    ],
)
def test_only_the_right_perm_is_right(perm, mark):
    def merge(model):
        for second in model.nodes("Transpose"):
            if first := second.inputs[0].producer():
                p, q = (node.attributes.get_ints("perm") for node in (first, second))
                yield mowork.Edit([first, second], mowork.op("Transpose", first.inputs[0], perm=perm(p, q)))

    assert check.merged_transposes(merge).mark == mark


@pytest.mark.parametrize(
    ("judge", "answers"),
    [
        (check.reading, ["block1/relu", [1, 24, 16, 16.5]]),
        (check.reading, ["image", [1, 24, 16, 16]]),
        (check.lookalikes, [[float("nan")] * 8]),
        (check.lookalikes, [[1e39] * 8]),
        (check.lookalikes, [[0] * 8]),
        (check.normalisation, [{1: 2}]),
        (check.normalisation, [{}]),
        (check.normalisation, [{"mean": 120, "multiplier": 3e38}]),
        (check.normalisation, [{"divisor": 1e-38, "multiplier": 3e38, "mean": 3e38}]),
        (check.normalisation, [{"mean": [120, 115, 100], "std": 50, "layout": "NHWC"}]),
        (check.normalisation, [{"mean": [120, 115, 100], "std": 50, "input": "y"}]),
        (check.normalisation, [{"mean": "missing.npy"}]),
        (check.resize, [[0, 60, 200, float("inf")]]),
        (check.border, [31.5]),
        (check.border, [True]),
        (check.merged_transposes, [lambda model: model]),
        (check.merged_transposes, [lambda model: []]),
        (check.merged_transposes, [lambda: None]),
        (check.merged_transposes, [print]),
        (check.epsilon, [[1e39] * 8]),
        (check.epsilon, [[float("nan")] * 8]),
        (check.kept_in_float, [["root", "divide"]]),
        (check.softplus, [lambda model: 1 / 0]),
        (check.softplus, [lambda model: every_log(model, "Softplus")]),
        (check.softplus, [lambda model: every_log(model, "NoSuchOperator")]),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_wrong_answer_is_never_right(judge, answers):
    assert judge(*answers).mark == "Not yet"


def test_make_lab_works_on_copies_that_git_ignores():
    assert "--dir" not in (ROOT / "Makefile").read_text()
    assert f"{cli._parser().parse_args(['lab']).dir}/" in (ROOT / ".gitignore").read_text().split()
