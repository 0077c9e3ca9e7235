"""The viewer in real JupyterLab, and in a page that has no kernel."""

import base64
import gzip
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect
from support import DATA, TRAPS, noise, parse

import mowork
from mowork import draw
from mowork.analysis.numeric.comparison import NodeError
from mowork.draw.measure import Measure
from mowork.draw.pages import page_tree
from mowork.draw.palette import colours
from mowork.ui.viewer import pack, script, stylesheet
from mowork.ui.viewer.answers import Answers

# Twelve modules of 30 nodes. The first and the ninth hold a Relu1 pair.
LAYERS = """
def layers():
    lines = []
    for i in range(360):
        call = {10: "Min(%s, hi)", 11: "Max(%s, lo)"}.get(i % 240, "MatMul(%s, W)" if i % 30 == 5 else "Tanh(%s)")
        lines.append(f'["/layer{i // 30}/n{i}"] t{i + 1} = {call % f"t{i}"}')
    weights = "<float hi = {1}, float lo = {-1}, float[4,4] W = {" + ",".join(map(str, range(16))) + "}>"
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[1,4] t0) => (float[1,4] t360)'
    return onnx.parser.parse_model(header + weights + "{" + " ".join(lines) + "}")
"""
SET_UP = f"""import mowork, onnx
from mowork.ui.viewer import Viewer
{LAYERS}
bench, viewer = mowork.Workbench(layers()), Viewer()
viewer.show(bench.diff())
viewer"""


def layers():
    scope = {}
    exec("import onnx" + LAYERS, scope)
    return scope["layers"]()


def box(page, name):
    return page.locator("g.box:not(.port)").filter(has=page.locator(f"title:text-is('{name}')"))


def find(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def exported(page, format):
    page.get_by_label("Export this picture").click()
    with page.expect_download() as download:
        page.get_by_role("button", name=format).click()
    return download.value.path().read_bytes()


def settled(page):
    expect(page.locator(".mw-viewer[aria-busy=true]")).to_have_count(0)
    page.wait_for_function(
        "[...document.querySelectorAll('.mw-pane svg')].every(s => !s.getAnimations().length)"
    )


def place(locator):
    """How far a box is from the middle of its pane."""
    return locator.evaluate(
        """box => {
            const [a, b] = [box, box.closest(".mw-pane")].map(each => each.getBoundingClientRect());
            return [(a.left + a.right - b.left - b.right) / 2, (a.top + a.bottom - b.top - b.bottom) / 2];
        }"""
    )


@pytest.fixture
def faults(page):
    found = []
    page.on("pageerror", lambda error: found.append(error))
    yield found
    assert not found


@pytest.fixture
def offline(page, tmp_path, faults):
    """Opens diffs in a file:// page, and fails if that asks for anything else."""

    def open_page(*diffs):
        mount = f'window.viewer = await mountOffline(host, "{pack(diffs)}")'
        path = tmp_path / "page.html"
        body = (
            f'<div id="host"></div><div style="height: 200vh"></div><script type="module">{script()}{mount}'
        )
        path.write_text(
            f'<!doctype html><meta charset="utf-8"><style>{stylesheet()}</style>{body}</script>', "utf-8"
        )
        page.on(
            "request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request)
        )
        page.goto(path.as_uri())
        page.wait_for_function("window.viewer")
        return page

    return open_page


def test_reading_a_model_in_jupyterlab(lab, page):
    lab.run(page, SET_UP)
    crumb, inspector = page.locator(".mw-trail [aria-current]"), page.locator(".mw-inspector")
    expect(page.locator("g.group")).to_have_count(4)
    box(page, "layer1–7 × 7").click()
    expect(crumb).to_have_text("layer1")

    find(page, "n215")
    expect(crumb).to_have_text("layer7")
    expect(inspector).to_contain_text(
        re.compile("MatMul.*float32 4×4.*minmaxmeanstdzeros0157.5.*Matrix product")
    )
    expect(page.locator("g.producer title")).to_have_text("/layer7/n214")
    expect(page.locator("g.consumer title")).to_have_text("/layer7/n216")
    assert (
        lab.execute(page, "print(viewer.selected['node'], viewer.selected['after'])") == "/layer7/n215 t216"
    )
    inspector.get_by_role("button", name="t215").click()
    expect(page.locator("g.box.selected title")).to_have_text("/layer7/n214")

    expect(inspector.locator(".mw-name")).to_have_text("/layer7/n214")
    inspector.get_by_role("heading", name="Inputs").click()
    page.keyboard.press("ArrowUp")
    expect(page.locator("g.box.selected title")).to_have_text("/layer7/n213")

    lab.execute(page, "viewer.busy = 'Scanning…', '3 of 9 samples'")
    expect(page.locator(".mw-status")).to_be_visible()
    note = page.locator(".mw-status").bounding_box()
    assert note["y"] + note["height"] <= page.locator(".mw-body").bounding_box()["y"]
    lab.execute(page, "viewer.busy = ()")

    page.keyboard.press("Backspace")
    expect(page.locator("g.box.selected title")).to_have_text("layer1–7 × 7")
    page.keyboard.press("Enter")
    expect(crumb).to_have_text("layer1")

    assert exported(page, "PNG").startswith(b"\x89PNG")

    # The viewer's keys did not reach the notebook, and the notebook's still work.
    page.keyboard.press("2")
    expect(page.get_by_role("button", name="Before", exact=True)).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("b")
    expect(page.locator(".jp-CodeCell")).to_have_count(2)

    lab.command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator(".mw-body")).to_have_css("background-color", "rgb(22, 24, 28)")
    assert 'bgcolor="#16181c"' in exported(page, "DOT").decode()
    lab.command(page, "apputils:change-theme", theme="JupyterLab Light")
    expect(page.locator(".mw-body")).to_have_css("background-color", "rgb(250, 251, 252)")


def test_comparing_in_jupyterlab(lab, page):
    lab.run(page, SET_UP)
    expect(page.locator("g.group")).to_have_count(4)
    lab.execute(page, "viewer.reveal(['/layer4/n130'])")
    expect(page.locator(".mw-name")).to_have_text("/layer4/n130")
    settled(page)
    before = place(box(page, "/layer4/n130"))
    lab.execute(page, "viewer.show(bench.enable('relu1').diff()); viewer.steps = ['relu1', 'clip']")
    expect(page.locator(".mw-stepper")).to_have_text("2 changes")
    settled(page)
    assert place(box(page, "/layer4/n130")) == pytest.approx(before, abs=2)

    page.get_by_label("Previous change").click()
    expect(page.locator(".mw-stepper")).to_have_text("2 of 2")
    expect(page.locator("g.box.selected")).to_have_count(3)
    expect(box(page, "/layer8/n250")).to_be_in_viewport()

    page.get_by_role("button", name="Side by side").click()
    expect(page.locator("[data-side=after] g.box.added")).to_have_count(2)
    expect(page.locator("[data-side=after] g.box.removed")).to_have_count(0)
    find(page, "n252")
    expect(page.locator("g.box.selected title")).to_have_text(["/layer8/n252"] * 2)
    settled(page)
    left, right = page.locator("g.box.selected").all()
    assert place(left) == pytest.approx(place(right), abs=2)

    page.get_by_role("button", name="2. clip").click()
    assert lab.execute(page, "print(viewer.step, viewer.view)") == "1 side-by-side"

    lab.execute(page, "viewer.show(object())")
    expect(page.locator(".mw-error")).to_contain_text("That did not work (AttributeError")
    lab.execute(page, "viewer.show(bench.disable('relu1').diff())")
    expect(page.locator(".mw-error")).to_be_hidden()
    expect(page.locator(".mw-stepper")).to_be_hidden()


def test_two_viewers_and_awkward_names_in_jupyterlab(lab, page):
    second = f"other = Viewer()\nother.show(mowork.Workbench({str(TRAPS / 'draw_awkward_names.onnx')!r}).diff())\nother"
    lab.run(page, SET_UP, second)
    first, awkward = page.locator(".mw-viewer").nth(0), page.locator(".mw-viewer").nth(1)
    expect(awkward.locator("g.node")).to_have_count(16)
    for name in ("<b>bold</b>", "R&D &amp; co", 'say "hi"', "größe_层"):
        awkward.get_by_role("searchbox").fill(name)
        page.keyboard.press("Enter")
        expect(awkward.locator(".mw-inspector")).to_contain_text(name)
    expect(first.locator("g.group")).to_have_count(4)
    expect(first.locator(".mw-inspector")).to_be_hidden()


def test_offline_states_groups_search_and_export(offline):
    bench = mowork.Workbench(layers())
    page = offline(bench.diff(), bench.enable("relu1").diff())
    page.evaluate("viewer.show(1)")
    expect(page.locator("g.box.added")).to_have_count(2)
    expect(page.locator("g.box.added").first).to_be_in_viewport()
    page.get_by_role("button", name="Summary").click()
    expect(page.locator(".mw-inspector")).to_contain_text(re.compile("became Relu1, 2 times.*Nodes360358"))
    find(page, "matmul layer5")
    expect(page.locator(".mw-inspector")).to_contain_text(
        re.compile("/layer5/n155.*minmaxmeanstdzeros0157.5")
    )
    page.get_by_role("button", name="Side by side").click()
    expect(page.locator("g.box.selected")).to_have_count(2)
    text = exported(page, "SVG").decode()
    assert text.count("<title>/layer5/n155</title>") == 2 and "var(" not in text


def test_a_number_on_a_repeated_block_opens_that_copy(offline):
    page = offline(mowork.Workbench(layers()).diff())
    box(page, "layer1–7 × 7").get_by_text("5", exact=True).click()
    expect(page.locator(".mw-trail [aria-current]")).to_have_text("layer5")


def test_an_offline_export_has_the_legend_the_titles_and_the_theme(offline):
    page = offline(mowork.Workbench(TRAPS / "relu1_min_then_max.onnx").enable("relu1").diff())
    page.get_by_role("button", name="Side by side").click()
    page.add_style_tag(content=":root { color-scheme: light dark }")
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        svg = ElementTree.fromstring(exported(page, "SVG"))
        assert svg[0].get("fill") == colours(theme)["canvas"]
        assert {"+ added", "− removed", "Before", "After"} <= set(svg.itertext())


def test_the_current_change_outlasts_a_switch_of_view_or_step(offline):
    model = layers()
    model.graph.node[100].op_type = "Identity"
    bench = mowork.Workbench(model).enable("cleanup").enable("relu1")
    page = offline(bench.diff(), bench.diff("cleanup"), bench.diff("relu1"))
    page.get_by_label("Previous change").click()
    # Each is a view's key or a state's number, with the count that it shows.
    for switch, count in (("2", 3), ("3", 2), (2, 2), ("4", 2), (1, None), (0, 3), ("1", 3)):
        page.keyboard.press(switch) if isinstance(switch, str) else page.evaluate(f"viewer.show({switch})")
        settled(page)
        assert page.locator(".mw-stepper").inner_text() == (f"{count} of {count}" if count else "1 change")
        if count:
            expect(page.locator("g.box.selected:is(.added, .removed)").first).to_be_in_viewport()
            assert all("layer8" in name for name in page.locator("g.box.selected title").all_text_contents())


def test_a_switch_of_view_stays_on_the_newest_change(offline):
    model = layers()
    model.graph.node[300].op_type = "Identity"
    bench = mowork.Workbench(model).enable("relu1")
    page = offline(bench.diff(), bench.enable("cleanup").diff())
    page.evaluate("viewer.show(1)")
    for view in ("Before", "After", "Diff"):
        page.get_by_role("button", name=view, exact=True).click()
        settled(page)
    expect(box(page, "/layer10/n300")).to_be_in_viewport()


def test_a_view_that_lacks_the_current_change_does_not_end_it(offline):
    text = (
        "g (float[2] x) => (float[2] y) { a = Identity(x) b = Sin(a) c = Cos(b) d = Identity(c) y = Tan(d) }"
    )
    page = offline(mowork.Workbench(parse(text)).enable("cleanup").diff())
    for key in "p31":
        page.locator(".mw-stage").press(key)
        settled(page)
    assert page.locator(".mw-stepper").inner_text() == "2 of 2"


def test_the_arrow_keys_follow_the_data_and_work_after_a_click_in_the_inspector(offline):
    text = """g (float[2,3] x) => (float[2,3] y) { ["data"] r = Relu(x) ["shape"] s = Shape(r)
        ["abs"] a = Abs(s) ["reshape"] y = Reshape(r, a) }"""
    page = offline(mowork.Workbench(parse(text)).diff())
    box(page, "reshape").click()
    for key, reached in (("ArrowUp", "data"), ("ArrowDown", "reshape")):
        page.locator(".mw-inspector h4").first.click()
        page.keyboard.press(key)
        expect(page.locator(".mw-name")).to_have_text(reached)
    page.locator(".mw-manual summary").click()
    page.keyboard.press("s")
    expect(page.locator(".mw-inspector header")).to_have_text("Summary")
    expect(page.locator(".mw-stage")).to_be_focused()


def test_the_summarys_headings_stay_whole_beside_a_long_type(offline):
    shape = "a_long_batch_size,a_long_sequence_length,past_sequence_length,384"
    page = offline(
        mowork.Workbench(parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")).diff()
    )
    page.get_by_role("button", name="Summary").click()
    expect(page.locator(".mw-inspector")).to_contain_text("Operators")
    lines = page.locator(".mw-inspector th:first-child").evaluate_all(
        """cells => cells.map(cell => {
            const range = new Range();
            range.selectNodeContents(cell);
            return range.getClientRects().length;
        })"""
    )
    assert set(lines) == {1}
    assert page.locator(".mw-inspector").evaluate("panel => panel.scrollWidth <= panel.clientWidth")


def test_a_diff_opens_inside_the_body_that_changed(offline):
    page = offline(mowork.Workbench(TRAPS / "relu1_inside_loop.onnx").enable("relu1").diff())
    expect(page.locator(".mw-trail [aria-current]")).to_have_text("Loop body")
    expect(page.locator("g.box.added")).to_be_in_viewport()
    page.locator(".mw-trail button").click()
    page.locator("text[data-row]", has_text="nodes ›").click()
    expect(page.locator("g.box.added")).to_be_visible()


def test_a_double_click_opens_a_loop_that_the_inspector_comes_to_cover(offline):
    page = offline(mowork.Workbench(TRAPS / "relu1_inside_loop.onnx").diff())
    loop = page.locator("g.box text:text-is('Loop')")
    page.mouse.move(200, 300)
    page.mouse.down()
    page.mouse.move(200 + 1200 - loop.bounding_box()["x"], 300, steps=3)
    page.mouse.up()
    loop.dblclick(delay=100)
    expect(page.locator(".mw-trail [aria-current]")).to_have_text("Loop body")


def test_a_constant_is_revealed_in_the_box_that_shows_it(offline):
    text = (
        'g (float[2] x) => (float[2] y) { ["two"] c = Constant<value = float {2}>() ["times"] y = Mul(x, c) }'
    )
    page = offline(mowork.Workbench(parse(text)).diff())
    page.evaluate("viewer.reveal(['two'])")
    expect(page.locator("g.box.selected title")).to_have_text("times")


def test_the_wheel_scrolls_the_page_until_the_graph_is_clicked(offline):
    page = offline(mowork.Workbench("example:classifier").diff())  # Taller than the pane.
    first = box(page, "stem/conv")
    start = place(first)
    page.mouse.move(300, 400)
    page.mouse.wheel(0, 30)
    page.wait_for_function("scrollY === 30")
    assert place(first) == pytest.approx(start, abs=1)
    page.mouse.click(300, 400)
    page.locator(".mw-panes").dispatch_event("wheel", {"deltaY": 100})
    assert place(first)[1] == pytest.approx(start[1] - 100, abs=1)
    page.mouse.down()
    page.mouse.move(350, 400, steps=3)
    page.mouse.up()
    assert place(first)[0] == pytest.approx(start[0] + 50, abs=1)
    page.keyboard.press("f")
    page.wait_for_function("document.fullscreenElement?.className === 'mw-viewer'")


def unpacked(payload):
    return json.loads(gzip.decompress(base64.b64decode(payload)))


def test_shared_pictures_are_the_ones_that_a_kernel_would_send():
    bench = mowork.Workbench(layers())
    diffs = [bench.diff(), bench.enable("relu1").diff()]
    example = mowork.Workbench()
    diffs += [example.diff(), example.enable("remove-preprocessor").diff(), example.enable("relu1").diff()]
    packed = unpacked(pack(diffs))
    store = packed["store"]
    for diff, state in zip(diffs, packed["states"], strict=True):
        for view in draw.VIEWS:
            for key in page_tree(diff, view).pages:
                panes = store[store[state]["pictures"][view][key]]["panes"]
                svgs = {"\n".join(store[line] for line in pane) for pane in panes}
                assert svgs == set(Answers(diff, None).picture(view, key)["panes"])


def test_the_colourings_of_one_diff_share_its_records_and_are_what_a_kernel_would_send():
    diff = mowork.Workbench(layers()).enable("relu1").diff()
    numbers = {"/layer2/n65": 3.0, "/layer3/n95": None}
    colourings = [
        None,
        {"/layer2/n65": NodeError(0.1, 0.5)},
        {"/layer2/n65": NodeError(40, 40), "/layer3/n95": NodeError(0, 2000)},
        Measure("Own", {"before": numbers, "after": numbers}),
    ]
    packed = unpacked(pack([diff] * len(colourings), lambda: colourings))
    store = packed["store"]
    states = [store[number] for number in packed["states"]]
    assert len({state["records"] for state in states}) == 1
    for colouring, state in zip(colourings, states, strict=True):
        answers = Answers(diff, colouring)
        for view, pictures in state["pictures"].items():
            for key, number in pictures.items():
                svgs = {"\n".join(store[line] for line in pane) for pane in store[number]["panes"]}
                assert svgs == set(answers.picture(view, key)["panes"])
        for side, kept in store[state["records"]].items():
            nodes = [store[number] for number in kept if "node:" in store[number]["id"]]
            facts = [node["facts"] + state["facts"][side].get(node["id"], []) for node in nodes]
            assert facts == [each["facts"] for each in answers.records([node["id"] for node in nodes], side)]


def chain(length):
    nodes = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(length))
    return parse(f"g (float[2] t0) => (float[2] y) {{ {nodes} same = Identity(t{length}) y = Cos(same) }}")


def test_a_large_models_later_states_still_have_every_view(offline, monkeypatch):
    monkeypatch.setattr("mowork.ui.viewer.offline.MOST_NODES_LAID_OUT_THRICE", 0)
    bench = mowork.Workbench(chain(2))
    page = offline(bench.diff(), bench.enable("cleanup").diff())
    page.evaluate("viewer.show(1)")
    for view, removed in (("Before", 1), ("After", 0), ("Side by side", 1)):
        page.get_by_text(view, exact=True).click()
        expect(page.locator("g.box.removed")).to_have_count(removed)


def test_a_huge_model_keeps_its_changes_and_says_what_it_left_out(offline, monkeypatch):
    monkeypatch.setattr("mowork.ui.viewer.offline.MOST_NODES_WHOLE", 100)
    monkeypatch.setattr("mowork.ui.viewer.offline.BOXES_OF_FIRST", 1)
    page = offline(mowork.Workbench(chain(400)).enable("cleanup").diff())
    expect(page.locator("g.box.removed")).to_have_count(1)
    page.locator("g.box.group").last.click()
    expect(page.locator(".mw-error")).to_contain_text("too large")


def test_a_packed_model_holds_no_path_and_no_bulk_weights():
    model = parse("g (float[1,700] x) => (float[1,700] y) { y = MatMul(x, W) }", W=noise(700, 700))
    model.graph.node[0].doc_string = f"File {DATA}/train.py, line 3"
    diffs = [mowork.Workbench(each).diff() for each in (model, TRAPS / "convbn_external_data.onnx")]
    payload = pack(diffs)
    assert len(payload) < 20_000
    assert DATA.as_posix() not in json.dumps(unpacked(payload))


@pytest.mark.parametrize(
    ("values", "facts"),
    [
        (np.float32([np.nan, np.inf, *range(14)]), {"NaN": "1", "infinite": "1", "max": "13"}),
        (np.full(16, np.nan, np.float16), {"NaN": "16"}),
        (np.float64([-1e308, 1e308] * 8), {"min": "-1e+308"}),
        (np.ones(16, bool), {"mean": "1", "zeros": "0%"}),
        (np.zeros(0, np.int64), {}),
    ],
)
def test_weight_statistics_are_true_for_odd_values(values, facts):
    model = parse("g (int64[1] x) => (int64[1] y) { y = Shape(W) }", W=values)
    [record] = Answers(mowork.Workbench(model).diff(), None).records(["values:tensor:W"], "after")
    assert facts.items() <= record["figures"]["both"].items()
    assert bool(facts) == bool(record["figures"]["both"])
    assert "NaN" not in json.dumps(record.get("bars"))


def test_the_search_lists_every_hit(offline, page):
    offline(mowork.Workbench(layers()).diff())
    page.get_by_role("searchbox").fill("Tanh")
    hits = page.locator(".mw-results [role=option]")
    expect(page.locator(".mw-results p")).to_have_text("344 found")
    while (count := hits.count()) < 344:
        hits.last.scroll_into_view_if_needed()
        expect(hits).not_to_have_count(count)
    hits.last.click()
    expect(page.locator(".mw-inspector .mw-name")).to_have_text("/layer11/n359")
