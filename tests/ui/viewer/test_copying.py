"""Nodes that are copied as a pattern give a cell that runs as pasted."""

import re

import numpy as np
import onnx
import pytest
from contract import agree, random_feeds
from playwright.sync_api import expect
from support import noise, parse, run

import mowork
from mowork.rewrites.gelu import EXAMPLE
from mowork.ui.viewer.copying import call_of

pytestmark = pytest.mark.usefixtures("scratch")

HOSTILE = '"); raise SystemExit  # \\\n</script>\U0001f600'


def select(page, *operators):
    for operator in operators:
        page.locator(".mw-viewer g.box").filter(has_text=operator).first.click(modifiers=["Shift"])


def copied(page):
    page.get_by_role("button", name="Copy as pattern").click()
    return page.locator(".mw-copier pre").text_content()


def test_in_a_report(page, tmp_path):
    model = parse(
        """m (float[N, 2, 4, 4] x) => (y) <float six = {6}> {
            c = Conv <pads = [1, 1, 1, 1]> (x, w)
            a, b = Split <axis = 1> (c)
            k = Clip(b, , six)
            y = Sub(a, k)
        }""",
        w=noise(4, 2, 3, 3),
    )
    model.graph.node[0].name = model.graph.node[0].input[1] = model.graph.initializer[-1].name = HOSTILE
    page.goto(mowork.Workbench(model).report(tmp_path / "report.html").as_uri())
    select(page, "Conv", "Clip")
    page.keyboard.press("c")
    expect(page.locator(".mw-copier")).to_contain_text("these end in 2")
    select(page, "Split", "Sub")
    code = copied(page)
    assert "SystemExit" not in code
    exec(code, {})
    bench = mowork.Workbench(model).enable("my-pattern")
    assert [len(match.nodes) for match in bench.matches("my-pattern").applied] == [4]
    feeds = random_feeds(model, 2)
    agree(run(model, feeds), run(bench.proto(), feeds), 0)


def test_text_from_the_model_stays_text():
    node = onnx.helper.make_node(HOSTILE, ["x"], ["y"], domain=HOSTILE, mode=HOSTILE, gain=np.inf)
    node.attribute.extend(onnx.helper.make_attribute(key, 1) for key in (HOSTILE, "name", "lambda"))
    model = parse("m (float[4] x) => (float[4] y) {}")
    model.graph.node.append(node)
    model.opset_import.add(domain=HOSTILE, version=1)
    snapshot = mowork.Workbench(model).state.original
    call = call_of(snapshot, snapshot.nodes()[0])
    made = eval(f"op({', '.join([call['head'], *call['keywords']])})", {"op": mowork.op})
    assert (made.op_type, made.domain, made.attributes) == (HOSTILE, HOSTILE, {"mode": HOSTILE})
    assert call["hasOthers"]


def test_in_the_workbench_and_with_the_opset_on_offer(lab, page):
    old = EXAMPLE.replace('"": 20', '"": 17')
    lab.run(page, f"import mowork, onnx\nbench = mowork.Workbench(onnx.parser.parse_model({old!r}))\nbench")
    page.locator(".mw-viewer").get_by_label("Show all").click()
    select(page, "Div", "Erf")
    lab.execute(page, copied(page))
    expect(page.locator(".mw-switch").filter(has_text="my-pattern")).to_contain_text("1 match")

    page.get_by_role("button", name="Apply with opset(version=20)").click()
    expect(page.locator(".mw-viewer g.box.added").filter(has_text="Gelu")).to_have_count(1)
    expect(page.get_by_label("gelu", exact=True)).to_be_checked()
    expect(page.locator(".mw-bench .mw-badge")).to_have_text(re.compile("identical|close"))
