"""The inspector, the search and the selection speak of the side that was clicked."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from support import parse

import mowork
from mowork.ui.viewer.answers import Answers

W = np.linspace(-3, 3, 18, dtype=np.float32).reshape(2, 1, 3, 3)


def conv_and_norm():
    """Folding halves the weight."""
    text = """g (float[1,1,4,4] x) => (float[1,2,2,2] y) { ["conv"] c = Conv(x, W)
        ["norm"] n = BatchNormalization<epsilon=0.0>(c, one, shift, shift, four) ["relu"] y = Relu(n) }"""
    return parse(text, W=W, one=np.float32([1, 1]), shift=np.float32([1, 2]), four=np.float32([4, 4]))


def namesakes():
    """The weight keeps its name and doubles. The input and the node are renamed, and the opset is new."""
    text = 'g (float[1,1,4,4] {0}) => (float[1,2,2,2] y) {{ ["{1}"] y = Conv({0}, W) }}'
    a, b = parse(text.format("x", "first"), W=W), parse(text.format("image", "second"), W=2 * W)
    b.opset_import[0].version += 1
    return a, b


@pytest.fixture(params=["widget", "report"])
def show(request, page, tmp_path):
    """Shows a model with fold-batchnorm on, or two models."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))

    def show(*models):
        paths = [str(tmp_path / f"{index}.onnx") for index in range(len(models))]
        for model, path in zip(models, paths, strict=True):
            onnx.save(model, path)
        code = (
            f"mowork.Workbench({paths[0]!r}, against={paths[1]!r})"
            if paths[1:]
            else f"mowork.Workbench({paths[0]!r}).enable('fold-batchnorm')"
        )
        if request.param == "widget":
            request.getfixturevalue("lab").run(page, f"import mowork\nbench = {code}\nbench")
        else:
            page.goto(eval(code, {"mowork": mowork}).report(tmp_path / "report.html").as_uri())
        expect(page.locator(".mw-viewer g.box.changed").first).to_be_attached()
        return page.locator(".mw-viewer"), page.locator(".mw-inspector")

    yield show
    assert not faults


def click(scope, text):
    """Straight on the shape, wherever the camera and the inspector are."""
    scope.locator(f"text:text-is('{text}')").dispatch_event("click")


def view(viewer, name, panes=1):
    viewer.get_by_role("button", name=name, exact=True).click()
    expect(viewer.locator(".mw-pane")).to_have_count(panes)
    expect(viewer).to_have_attribute("aria-busy", "false")


def expect_conv(inspector, side):
    reader, slots, bounds = {
        "before": ("BatchNormalization", ["X", "W", "Y"], ["-3", "3"]),
        "after": ("Relu", ["X", "W", "B", "Y"], ["-1.5", "1.5"]),
    }[side]
    expect(inspector.locator("header")).to_have_text(f"Convchanged{side}")
    expect(inspector.locator(".mw-slot > b")).to_have_text(slots)
    expect(inspector).to_contain_text(f"to {reader}")
    expect(inspector.locator(".mw-figures tr:not(.mw-faint) td:nth-child(-n+3)")).to_have_text(bounds)
    expect(inspector.locator(".mw-figures")).to_contain_text(re.compile(r"before-33.*after-1\.51\.5"))
    expect(inspector.locator(".mw-bars path")).to_have_count(2)


def test_a_folded_conv_is_described_as_it_is_on_the_side_clicked(show, page):
    viewer, inspector = show(conv_and_norm())
    click(viewer, "Conv")
    expect_conv(inspector, "after")
    view(viewer, "Before")
    expect_conv(inspector, "before")

    view(viewer, "Side by side", 2)
    for side in ("after", "before"):
        click(viewer.locator(f"[data-side={side}]"), "Conv")
        expect_conv(inspector, side)
    expect(viewer.locator("g.consumer title")).to_have_text(["norm", "relu"])
    inspector.get_by_role("button", name="BatchNormalization").click()
    expect(inspector.locator(".mw-name")).to_have_text("norm")

    view(viewer, "Diff")
    viewer.locator("g.edge.removed:has(title:text-is('n'))").dispatch_event("click")
    expect(inspector).to_contain_text(re.compile("Tensorbefore.*Comes fromBatchNormalization"))
    viewer.locator("g.edge.added").dispatch_event("click")
    expect(inspector).to_contain_text("Comes fromConv")


def test_two_models_that_share_a_weights_name(show, page):
    viewer, inspector = show(*namesakes())
    click(viewer, "Opset 18")
    expect(inspector).to_contain_text("Version before17Version after18")
    viewer.get_by_role("button", name="Summary").click()
    expect(inspector).to_contain_text(re.compile("became image.*Opset 17 became 18.*x → image"))

    for name, bounds in (("Before", ["-3", "3"]), ("After", ["-6", "6"])):
        view(viewer, name)
        click(viewer, "W")
        expect(inspector.locator(".mw-figures tr:not(.mw-faint) td:nth-child(-n+3)")).to_have_text(bounds)
        expect(page.locator(".mw-tensor")).to_contain_text(re.compile(r"min\s*-3\s*-6\s*max\s*3\s*6"))

    view(viewer, "Before")
    click(viewer, "x")
    expect(inspector.locator(".mw-name")).to_have_text("x")
    viewer.get_by_role("searchbox").fill("second")
    expect(viewer.locator(".mw-results")).to_have_text("Nothing has that name")
    view(viewer, "Diff")
    for name in ("first", "second"):
        viewer.get_by_role("searchbox").fill(name)
        page.keyboard.press("Enter")
        expect(inspector.locator(".mw-name")).to_have_text(name)


def test_tensors_that_became_one_each_keep_their_own_record():
    text = 'g (float[2] x) => (float[2] y) { t = Tanh(x) u = Identity(t) ["last"] y = Relu(u) }'
    answers = Answers(mowork.Workbench(parse(text)).enable("cleanup").diff(), None)
    for side, expected in (("before", ("u", "Identity")), ("after", ("t", "Tanh"))):
        [node] = answers.records(["node:last"], side)
        [tensor] = answers.records([node["inputs"][0][1]], side)
        assert (tensor["name"], tensor["source"][1]) == expected


def test_a_small_changed_constant_shows_both_values():
    a, b = (parse("g (float[2] x) => (float[2] y) { y = Mul(x, k) }", k=np.float32(k)) for k in (2, 3))
    [record] = Answers(mowork.Workbench(a, against=b).diff(), None).records(["tensor:k"], "before")
    assert record["few"] == {"before": "2", "after": "3"}
