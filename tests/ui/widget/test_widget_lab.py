"""The workbench in real JupyterLab."""

import re

import nbformat
import pytest
from playwright.sync_api import Error, expect
from support import ENDLESS, ROOT, TRAPS, noise, parse, run

import mowork


def switch(page, name):
    return page.get_by_label(name, exact=True)


def verdict(page):
    return page.locator(".mw-bench .mw-badge")


def press(page, name):
    page.locator(".mw-bench").get_by_role("button", name=name, exact=True).click()


def enter(page, label, text):
    page.get_by_label(label, exact=True).fill(str(text))
    page.keyboard.press("Enter")


def test_each_switch_changes_the_graph_and_the_numbers(lab, page):
    lab.open(page, ROOT / "notebooks" / "workbench.ipynb")
    added, removed = page.locator(".mw-viewer g.box.added"), page.locator(".mw-viewer g.box.removed")
    error = page.locator(".mw-bench .mw-output .mw-number").first
    expect(page.locator(".mw-bench .mw-classes")).to_contain_text("red triangle")

    switch(page, "relu1").check()
    expect(added).to_have_count(3)
    expect(removed).to_have_count(6)
    expect(error).to_have_text("0")
    expect(verdict(page)).to_have_text("identical")

    switch(page, "remove-preprocessor").check()
    expect(removed.filter(has_text="Loop")).to_have_count(1)
    expect(verdict(page)).to_have_text("changed")
    expect(error).to_contain_text("0.000")

    switch(page, "mean-std").check()
    expect(added.filter(has_text="Sub")).to_have_count(1)
    expect(page.locator(".mw-content")).to_contain_text("The top class was red triangle")
    assert lab.execute(page, "print(bench)") == "<Workbench: shapes; remove-preprocessor, relu1, mean-std>"

    lab.execute(page, "bench.disable('mean-std').disable('remove-preprocessor');")
    expect(switch(page, "mean-std")).not_to_be_checked()
    expect(added).to_have_count(3)
    expect(verdict(page)).to_have_text("identical")

    # The saved notebook has the picture and the verdict, which the live one hides.
    settle = "w = mowork.ui.widget.widget_of(bench); print(w.scheduler.wait_until_idle(60))"
    assert lab.execute(page, settle) == "True"
    expect(page.locator(".mw-static")).to_contain_text("Every output is bit-equal")
    expect(page.locator(".mw-static")).to_be_hidden()
    lab.command(page, "docmanager:save")
    still = nbformat.read(lab.folder / "workbench.ipynb", 4).cells[1].outputs[1].data
    assert "Relu1" in still["image/svg+xml"]
    assert "Every output is bit-equal" in still["text/html"]


def test_the_pedestrian_detector_by_clicks_alone(lab, page, corpus):
    lab.run(page, "import mowork\nbench = mowork.Workbench()\nbench")
    press(page, "Model and sample")
    enter(page, "Model", corpus / "detectors/ssdlite_pedestrian/model.onnx")
    expect(page.locator(".mw-heading")).to_contain_text("model.onnx")
    page.get_by_label("Upload sample").set_input_files(corpus / "photos/astronaut.png")
    expect(page.locator(".mw-bench .mw-detections")).to_contain_text("0.9024")

    switch(page, "remove-preprocessor").check()
    expect(page.locator(".mw-viewer g.box.removed").filter(has_text="Loop")).to_have_count(1)
    expect(page.locator(".mw-result")).to_contain_text("rounded to uint8")
    expect(verdict(page)).to_have_text("changed")
    expect(page.locator(".mw-bench .mw-box.after")).to_have_count(1)

    press(page, "Save and export")
    enter(page, "Model file", "pedestrian.onnx")
    press(page, "Save model")
    expect(page.locator(".mw-message")).to_contain_text("Saved")
    bench = mowork.Workbench(
        corpus / "detectors/ssdlite_pedestrian/model.onnx", corpus / "photos/astronaut.png"
    )
    scores = run(lab.folder / "pedestrian.onnx", bench.enable("remove-preprocessor").feeds())[
        "detection_scores:0"
    ]
    assert scores.max() == pytest.approx(0.9024, abs=5e-3)

    page.locator(".mw-switch", has=switch(page, "remove-preprocessor")).locator(".mw-tally").click()
    page.get_by_label("dtype", exact=True).select_option("float32")
    expect(page.locator("[data-verdict=close], [data-verdict=identical]").first).to_be_visible()


def test_matches_and_tensors_by_keyboard_and_click(lab, page):
    lab.run(page, "import mowork\nbench = mowork.Workbench()\nbench")
    switch(page, "relu1").press("Space")
    expect(page.locator(".mw-tally.on")).to_have_text("3 matches")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".mw-matches li")).to_have_count(3)
    expect(page.locator(".mw-tally.on")).to_be_focused()
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    expect(page.locator(".mw-viewer g.box.added")).to_have_count(2)
    expect(page.get_by_label("Apply at Features/stem/Maximum")).to_be_focused()

    press(page, "Features/block2/Maximum")
    expect(page.locator(".mw-viewer g.box.added.selected")).to_be_in_viewport()
    page.locator(".mw-viewer g.box.added.selected").click()
    expect(page.locator(".mw-content .mw-maps img")).to_have_count(8)
    press(page, "Next")
    expect(page.locator(".mw-content")).to_contain_text("Channels 8 to 15")

    lab.execute(page, "mowork.ui.widget.widget_of(bench).click('tensor', 'planes')")
    enter(page, "Iteration", 3)
    expect(page.locator(".mw-content")).to_contain_text("not in 3")
    expect(page.get_by_label("Iteration")).to_be_focused()


def test_uploads_of_a_model_and_of_too_much(lab, page, tmp_path):
    model = parse("g (float[1, 1500] x) => (float[1, 1600] y) { y = MatMul(x, w) }", w=noise(1500, 1600))
    lab.run(page, "import mowork\nmowork.Workbench()")
    press(page, "Model and sample")

    def upload(name, content):
        (tmp_path / name).write_bytes(content)
        page.get_by_label("Upload model").set_input_files(tmp_path / name)

    upload("huge.onnx", bytes(11 * 2**20))
    expect(page.locator(".mw-message")).to_contain_text("Drag it into JupyterLab's file browser")
    upload("empty.onnx", b"")
    expect(page.locator(".mw-message")).to_contain_text("empty.onnx is empty")
    upload("mine.onnx", model.SerializeToString())
    expect(page.locator(".mw-viewer g.box").filter(has_text="MatMul")).to_have_count(1)


def test_enter_reads_a_file_again(lab, page):
    def save(operator):
        model = parse(f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}")
        (lab.folder / "again.onnx").write_bytes(model.SerializeToString())

    save("Sin")
    lab.run(page, "import mowork\nmowork.Workbench('again.onnx')")
    press(page, "Model and sample")
    enter(page, "Compare with", "again.onnx")
    expect(page.locator(".mw-heading")).to_contain_text("against")
    expect(verdict(page)).to_have_text("identical")
    save("Cos")
    page.get_by_label("Compare with", exact=True).press("Enter")
    expect(verdict(page)).to_have_text("diverged")


def test_an_endless_run_is_drawn_and_stopped_beside_another_workbench(lab, page):
    (lab.folder / "endless.onnx").write_bytes(parse(ENDLESS).SerializeToString())
    lab.run(page, "import mowork\nmowork.Workbench('endless.onnx')", "mowork.Workbench('example:lookalikes')")
    endless, other = (page.locator(".mw-bench").nth(index) for index in (0, 1))
    expect(endless.locator("g.box").filter(has_text="Loop")).to_have_count(1)
    other.get_by_label("relu1", exact=True).check()
    expect(other.locator(".mw-result")).to_contain_text("bit-equal")
    expect(endless.get_by_label("relu1", exact=True)).not_to_be_checked()
    expect(endless.locator(".mw-status")).to_contain_text(re.compile(r"Running the model…\s*\d+ s"))
    endless.locator(".mw-result").get_by_role("button", name="Stop").click()
    expect(endless.locator(".mw-result")).to_contain_text("The run was stopped")
    endless.get_by_role("button", name="Run again").click()
    endless.locator(".mw-status").get_by_role("button", name="Stop").click()
    expect(endless.locator(".mw-status")).to_be_hidden()
    assert lab.execute(page, "print(1 + 1)") == "2"


def test_names_stay_text(lab, page):
    name = "$x^2$ <b>and</b> $$y$$"
    lab.run(
        page,
        f"import mowork, onnx\nmodel = onnx.load({str(TRAPS / 'draw_awkward_names.onnx')!r})\n"
        f"model.graph.name = model.graph.output[0].name = model.graph.node[-1].output[0] = {name!r}\n"
        "bench = mowork.Workbench(model)\nbench",
        "bench.compare()",
        "from IPython.display import HTML\nHTML('<p id=control>$x^2$</p>')",
    )
    expect(page.locator("#control mjx-container")).to_have_count(1)
    expect(page.locator(".mw-heading strong")).to_have_text(name)
    expect(page.locator(".mw-output td:first-child")).to_have_text([name] * 3)
    expect(page.locator(".mw-panel :is(mjx-container, b)")).to_have_count(0)


def test_interrupting_a_cell_ends_the_widgets_run(lab, page):
    text = f'<ir_version: 8, opset_import: ["": 17]>{ENDLESS}'
    lab.run(page, f"import mowork, onnx.parser\nmowork.Workbench(onnx.parser.parse_model({text!r}))")
    expect(verdict(page)).to_have_text("running")
    with pytest.raises(Error, match="KeyboardInterrupt"):
        lab.execute(page, "raise KeyboardInterrupt")
    expect(page.locator(".mw-result")).to_contain_text("The run was stopped")


def test_a_saved_notebook_is_true_after_run_all_a_reload_and_a_restart(lab, page):
    broken = (
        "@mowork.rewrite\ndef negate(model):\n    for node in model.nodes('Softmax'):\n"
        "        yield mowork.Edit(node, {node.outputs[0]: mowork.op('Neg', node.inputs[0])})\n"
    )
    first = f"import mowork\n{broken}bench = mowork.Workbench().enable('relu1')\nbench"
    lab.run(page, first, "bench.enable('remove-preprocessor')")
    saved = page.locator(".mw-static .mw-badge")
    expect(saved).to_have_text(["identical", "changed"])
    lab.command(page, "docmanager:save")
    path = lab.folder / page.evaluate("jupyterapp.shell.currentWidget.context.path")

    page.reload()
    expect(page.locator(".mw-bench .mw-viewer")).to_have_count(2)
    switch(page, "negate").last.check()
    expect(saved).to_have_text(["identical", "diverged"])
    lab.command(page, "docmanager:save")
    assert 'data-verdict="diverged"' in nbformat.read(path, 4).cells[1].outputs[1].data["text/html"]

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(page.locator(".mw-notice").last).to_contain_text("Run its cell again")
    expect(switch(page, "negate").last).to_be_hidden()
    expect(saved.last).to_be_visible()


def test_undo_keys_the_tab_a_refused_save_and_a_busy_kernel(lab, page):
    lab.run(page, "import mowork\nbench = mowork.Workbench().enable('mean-std', std=2)\nbench")
    tab = page.locator(".mw-tabs [aria-pressed=true]")
    switch(page, "relu1").check()
    page.locator(".mw-viewer g.box.added").filter(has_text="Relu1").first.dispatch_event("click")
    expect(tab).to_have_text("Tensor")
    press(page, "Changes")
    page.keyboard.press("Control+z")
    expect(switch(page, "relu1")).not_to_be_checked()
    page.keyboard.press("Control+Shift+z")
    expect(switch(page, "relu1")).to_be_checked()
    expect(verdict(page)).to_have_text("changed")
    expect(tab).to_have_text("Changes")

    page.locator(".mw-switch", has=switch(page, "mean-std")).locator(".mw-tally").click()
    press(page, "Save and export")
    page.get_by_label("std", exact=True).fill("0")
    press(page, "Save model")
    expect(page.locator(".mw-message").last).to_contain_text("Nothing was saved")
    expect(page.locator(".mw-switch .mw-refused")).to_contain_text("holds a zero")
    page.get_by_label("std", exact=True).press("Control+z")
    expect(switch(page, "relu1")).to_be_checked()

    page.evaluate(
        "void jupyterapp.shell.currentWidget.sessionContext.session.kernel"
        ".requestExecute({code: 'import time; time.sleep(600)'})"
    )
    view = page.locator(".mw-viewer [aria-pressed=true]").first
    press(page, "Before")
    expect(page.locator(".mw-notice")).to_contain_text("not answering")
    expect(view).to_have_text("Diff")
    lab.command(page, "notebook:interrupt-kernel")
    expect(view).to_have_text("Before")
    expect(page.locator(".mw-notice")).to_be_hidden()


def test_an_edge_shows_the_samples_sizes_and_cuts_the_model(lab, page):
    text = (
        "g (float[N, 4] x) => (float[2, M] y) { r = Relu(x) at = NonZero(r) f = Cast<to = 1>(at) y = Neg(f) }"
    )
    model = f"""onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> {text}')"""
    lab.run(
        page,
        f"import mowork, numpy, onnx\nbench = mowork.Workbench({model}, {{'x': numpy.ones((3, 4), 'f')}})\nbench",
    )

    def edge(name):
        return page.locator(f".mw-viewer g.edge:has(title:text-matches('^{name}\\\\b'))")

    expect(edge("at")).to_contain_text("int64 2×[12]")
    edge("f").dispatch_event("click")
    expect(page.locator(".mw-inspector")).to_contain_text("2×12 on the sample")
    press(page, "End here")
    expect(switch(page, "cut")).to_be_checked()
    edge("r").dispatch_event("click")
    expect(page.locator(".mw-inspector .mw-name")).to_have_text("r")
    press(page, "Start here")
    expect(page.locator(".mw-viewer g.box.node.removed")).to_have_count(2)
    expect(verdict(page)).to_have_text("identical")
    assert lab.execute(page, "print(bench.recipe)") == 'bench.enable("cut", outputs=["f"], inputs=["r"])'


def test_the_simplify_button_ticks_the_switches(lab, page):
    lab.open(page, ROOT / "notebooks" / "workbench.ipynb")
    press(page, "Simplify")
    expect(switch(page, "merge-reshapes")).to_be_checked()
    expect(switch(page, "remove-preprocessor")).not_to_be_checked()
    expect(verdict(page)).to_have_text(re.compile("identical|close"))
    expect(page.locator(".mw-bench").get_by_role("button", name="Simplify")).to_be_disabled()
