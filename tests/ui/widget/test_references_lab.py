"""A reference and its reproducer in real JupyterLab."""

import onnx
from playwright.sync_api import expect

CELL = """
import mowork, numpy as np, onnx
model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y)
    <float one = {1}, float[4] k = {1e-9, 1, 1, 1}> {a = Neg(x) r = Div(one, a) m = Mul(r, k) y = Neg(m)}''')
bench = mowork.Workbench(model, {"x": np.array([1e-39, 1, 2, 3], "f")}, against=lambda x: x)
bench
"""


def test_a_runtime_is_typed_in_and_its_fault_is_saved(lab, page):
    lab.run(page, CELL)
    bench = page.locator(".mw-bench")
    expect(bench.locator(".mw-verdict")).to_contain_text("differs from the function")
    bench.get_by_role("button", name="Model and sample").click()
    page.get_by_label("Compare with", exact=True).fill("runtime:optimize")
    page.keyboard.press("Enter")
    expect(bench.locator(".mw-verdict")).to_contain_text("optimisation on, the model first differs")
    bench.get_by_role("button", name="Show it").click()
    expect(bench.locator(".mw-content")).to_contain_text("in place of -inf")
    bench.get_by_role("button", name="Save a reproducer").click()
    expect(bench).to_contain_text("Its reproduce.py needs only")
    saved = onnx.load(lab.folder / "reproducer" / "after.onnx")
    assert [node.op_type for node in saved.graph.node] == ["Div", "Mul"]
