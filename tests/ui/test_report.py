"""The report: what it holds, what it leaves out, and that it works from a file with no network."""

import base64
import gzip
import hashlib
import os
import re
import time

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import TRAPS, noise, parse

import mowork
from mowork.examples import picture
from mowork.ui.hashes import hashes


def everything(path):
    """The page, and all that is packed inside it."""
    page = path.read_text("utf-8")
    packed = re.findall(r'<script type="text/plain" id="\w+">([^<]*)', page)
    assert len(packed) == 2
    return page + "".join(gzip.decompress(base64.b64decode(text)).decode() for text in packed)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    bench = (
        mowork.Workbench().enable("remove-preprocessor").enable("relu1").enable("mean-std", preset="imagenet")
    )
    return bench.report(
        tmp_path_factory.mktemp("report") / "report.html", title="<Shapes>", notes="For Friday"
    )


@pytest.fixture
def opened(page):
    """Opens a report, and fails the test if it asks for anything or throws."""
    faults = []
    page.on(
        "request",
        lambda request: (
            request.url.startswith("data:") or request.is_navigation_request() or faults.append(request.url)
        ),
    )
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))

    def open_report(path):
        page.goto(path.as_uri())
        expect(page.locator(".mw-viewer g.box").first).to_be_attached()
        return page

    yield open_report
    assert not faults


def test_it_opens_with_the_verdict_the_causes_and_the_callers_duty(report):
    opening = report.read_text("utf-8").partition("<main>")[2].partition("<h2>The graph")[0]
    for words in (
        "&lt;Shapes&gt;",
        "For Friday",
        ">changed<",
        "became Relu1, 3 times",
        "Resize it to 32 high",
    ):
        assert words in opening


def test_only_a_combination_that_was_searched_gets_a_colour(report):
    text = everything(report)
    assert "On the sample alone: identical" in text
    assert not re.search("mw-badge (identical|close)", text)


def test_a_fault_that_only_the_search_finds_is_not_passed_off_by_the_samples_values(tmp_path):
    head = "g (float[4] x) => (float[4] y) <float lo = {0}, float hi = {6}>"
    first, second = (parse(f"{head} {{ y = {node} }}") for node in ("Clip(x, lo, hi)", "Relu(x)"))
    bench = mowork.Workbench(first, {"x": noise(4)}, against=second).enable("cleanup")
    text = everything(bench.report(tmp_path / "report.html"))
    assert "which do not show the fault" in text
    assert "On the sample alone" not in text


def test_its_switches_change_the_graph_and_the_numbers(report, opened):
    page = opened(report)
    added, verdict = page.locator(".mw-viewer g.box.added"), page.locator("[data-panel=verdict] .mw-badge")
    expect(page.locator("[data-panel=outputs]")).to_contain_text("The top class was red triangle")
    page.get_by_label("mean-std").uncheck()
    expect(page.locator("[data-panel=outputs]")).not_to_contain_text("The top class was")
    page.get_by_label("remove-preprocessor").uncheck()
    expect(added).to_have_count(3)
    expect(verdict).to_have_text("identical")
    page.locator("[data-panel=changes] .mw-go").click()
    page.locator(".mw-viewer g.box.added.selected").first.dispatch_event("click")
    page.locator("[data-panel=outputs] .mw-go").click()
    expect(page.locator("[data-panel=tensor]")).to_contain_text("bit-equal")
    page.get_by_label("relu1").uncheck()
    expect(added).to_have_count(0)
    expect(page.locator(".mw-summary .mw-badge")).to_have_text("changed")


def test_beyond_four_the_switches_go_on_in_order(tmp_path, opened):
    bench = mowork.Workbench("example:classifier")
    for name in ("cleanup", "fold-constants", "clip", "fold-batchnorm", "mean-std"):
        bench.enable(name)
    page = opened(bench.report(tmp_path / "report.html"))
    page.get_by_label("clip").uncheck()
    expect(page.locator(".mw-switch input:checked")).to_have_count(2)
    expect(page.locator("[data-panel=verdict] .mw-badge")).to_have_text("identical")
    page.get_by_label("fold-batchnorm").check()
    expect(page.locator(".mw-switch input:checked")).to_have_count(4)
    expect(page.locator("[data-panel=verdict] .mw-badge")).to_have_text("close")


def test_without_javascript_it_shows_the_diff_and_the_tables(report, browser):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        expect(page.locator(".mw-paper svg g.box.removed").first).to_be_visible()
        expect(page.locator(".mw-outputs")).to_be_visible()
        expect(page.get_by_label("relu1")).to_be_hidden()


def test_print_shows_the_whole_diff(report, opened):
    page = opened(report)
    expect(page.locator(".mw-paper")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator(".mw-paper svg")).to_be_visible()
    expect(page.locator(".mw-viewer")).to_be_hidden()


def test_two_models_show_their_first_divergence(tmp_path, opened):
    other = mowork.Workbench("example:classifier").proto()
    weight = next(tensor for tensor in other.graph.initializer if tensor.name == "block1.weight")
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.05, weight.name))
    page = opened(mowork.Workbench("example:classifier", against=other).report(tmp_path / "report.html"))
    expect(page.locator(".mw-summary")).to_contain_text("first differ at block1/conv")
    expect(page.get_by_alt_text("Map of the difference")).to_be_visible()
    page.get_by_role("button", name="Show it").click()
    expect(page.locator(".mw-inspector")).to_contain_text("block1/conv")


def test_awkward_names_stay_text(tmp_path, opened):
    model = onnx.load(TRAPS / "draw_awkward_names.onnx")
    name = "</script><img src=x><!--"
    model.graph.name = model.graph.output[0].name = model.graph.node[-1].output[0] = name
    page = opened(mowork.Workbench(model).enable("cleanup").report(tmp_path / "report.html"))
    page.get_by_label("cleanup").uncheck()
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator(".mw-output td").first).to_have_text(name)
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_a_model_that_cannot_run_still_gets_its_graph(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17, "my": 1]> g (float[1] x) => (float[1] y) { y = my.Odd(x) }'
    page = mowork.Workbench(parse(text)).enable("cleanup").report(tmp_path / "report.html").read_text("utf-8")
    assert 'data-verdict="not run"' in page
    assert ">Odd</text>" in page


def test_it_holds_hashes_but_no_local_path(tmp_path):
    model = mowork.Workbench().proto()
    model.doc_string = model.graph.doc_string = f"converted from {tmp_path}/frozen.pb"
    for node in model.graph.node:
        node.doc_string = f"{tmp_path}/train.py(12): forward"
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "{tmp_path}/train.py"')
    onnx.save(model, tmp_path / "model.onnx")
    for seed in range(2):
        Image.fromarray(picture("red circle", seed)).save(tmp_path / f"photo{seed}.png")
    np.save(mean := tmp_path / ".mean.npy", noise(3, 32, 32))
    bench = mowork.Workbench(tmp_path / "model.onnx", tmp_path).enable("remove-preprocessor")
    text = everything(bench.enable("mean-std", mean=mean).report(tmp_path / "report.html"))
    assert tmp_path.name not in text
    for file in (tmp_path / "model.onnx", bench.save(tmp_path / "out.onnx")):
        assert hashlib.sha256(file.read_bytes()).hexdigest() in text
    assert f"onnx {onnx.__version__}" in text


def test_a_file_that_changed_since_it_was_opened_is_not_hashed(tmp_path):
    path = mowork.Workbench("example:lookalikes").save(tmp_path / "model.onnx")
    bench = mowork.Workbench(path)
    mowork.Workbench().save(path)
    assert "SHA-256 of the file" not in bench.report(tmp_path / "report.html").read_text("utf-8")


def test_a_file_written_over_with_its_size_and_date_kept_is_not_hashed(tmp_path, monkeypatch):
    monkeypatch.setattr("mowork.files._CLOCK_SECONDS", 0)
    first, second = (parse(f"g (float[4] x) => (float[4] y) {{ y = {op}(x) }}") for op in ("Neg", "Abs"))
    onnx.save(first, path := tmp_path / "model.onnx")
    time.sleep(0.05)  # Past the tick of the file system's clock.
    state, status = mowork.Workbench(path).state, path.stat()
    assert (
        state.original.source.stamp and hashes(state)[0][1] == hashlib.sha256(path.read_bytes()).hexdigest()
    )
    onnx.save(second, path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size and hashes(state)[0][1] == ""


def test_the_picture_can_be_left_out_everywhere(tmp_path, report):
    bench = mowork.Workbench().enable("remove-preprocessor").enable("relu1")
    assert "data:image/" in everything(report)
    assert "data:image/" not in everything(bench.report(tmp_path / "report.html", picture=False))


def test_weights_are_not_drawn_or_kept(tmp_path):
    model = parse(
        "g (float[900] x) => (float[900] y) { t = Transpose(w)  y = MatMul(x, t) }", w=noise(900, 900)
    )
    path = mowork.Workbench(model).enable("fold-constants").report(tmp_path / "report.html")
    assert "data:image/" not in everything(path)
    assert path.stat().st_size < 300_000


def test_the_pedestrian_report_is_small(tmp_path, corpus):
    bench = mowork.Workbench(
        corpus / "detectors/ssdlite_pedestrian/model.onnx", corpus / "photos/astronaut.png"
    )
    bench.enable("remove-preprocessor").enable("relu1").enable("mean-std", preset="unit")
    path = bench.report(tmp_path / "report.html")
    assert path.stat().st_size < 3_000_000
    assert "0.9024" in path.read_text("utf-8")


def test_it_fits_a_phone(report, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(report.as_uri())
    page.get_by_role("searchbox").fill("Conv")
    page.keyboard.press("Enter")
    expect(page.locator(".mw-inspector")).to_contain_text("strides")
    expect(page.locator('[data-panel="tensor"] table').first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".mw-inspector").bounding_box()["width"] > 340
    expect(page.locator(".mw-code pre").last).to_have_css("white-space", "pre")
