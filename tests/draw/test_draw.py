import gc
import io
import re
import weakref
from collections import Counter
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import onnx
import pygraphviz
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from PIL import Image
from support import TRAPS, noise, parse
from tiny_models import unchanged

import mowork
from mowork import draw
from mowork.draw import layout, process
from mowork.draw.cairo import font_name
from mowork.draw.cards import with_bodies
from mowork.draw.pages import page_tree
from mowork.draw.palette import colours
from mowork.draw.process import GraphvizFailed
from mowork.draw.scene import scene_of
from mowork.runtime import Cancelled, Stop

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = TRAPS / "draw_awkward_names.onnx"


def figures(diff, kind="box", **options):
    """Each box or edge of the picture, with its classes, its tooltip and its lines of text."""
    found = [
        SimpleNamespace(
            classes=set(group.get("class").split()),
            name=group.find(SVG + "title").text,
            texts=[text.text for text in group.iter(SVG + "text")],
        )
        for group in ElementTree.fromstring(draw.render(diff, **options)).iter(SVG + "g")
    ]
    return [figure for figure in found if kind in figure.classes]


def titles(diff, kind, **options):
    return sorted(figure.texts[0] for figure in figures(diff, kind, **options))


def network(reads, names=None):
    """Node i is a Sum of the tensors in reads[i]; tensor 0 is the input, and tensor i + 1 its result."""
    nodes = [
        helper.make_node("Sum", [f"t{j}" for j in sources], [f"t{i + 1}"], names[i] if names else None)
        for i, sources in enumerate(reads)
    ]
    ends = [[helper.make_tensor_value_info(f"t{i}", onnx.TensorProto.FLOAT, [2])] for i in (0, len(nodes))]
    graph = helper.make_graph(nodes, "network", *ends)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def chain_with_clamps(length, places):
    lines = [
        f"m{i} = Min(t{i}, hi)\n t{i + 1} = Max(m{i}, lo)" if i in places else f"t{i + 1} = Tanh(t{i})"
        for i in range(length)
    ]
    text = f"g (float[2] t0) => (float[2] t{length}) {{ {' '.join(lines)} }}"
    return mowork.Workbench(parse(text, hi=np.float32(1), lo=np.float32(-1))).enable("relu1").diff()


def assert_within_budget(diff, view="diff"):
    """Every page is small, and every node has exactly one box."""
    tree = page_tree(diff, view)
    boxes = Counter(part.id for page in tree.pages.values() for part in page.parts if hasattr(part, "id"))
    assert max(len(page.parts) for page in tree.pages.values()) <= 182
    assert all(boxes[item.id] == 1 for item in with_bodies(tree.main.items) if item.kind == "node")
    return tree


def test_weights_and_constants_are_inside_boxes_and_types_are_on_edges():
    text = """g (float[1,3,8,8] x) => (float[1,4,4,4] y) {
        c = Conv<strides=[2,2]>(x, W)  half = Constant<value = float {0.5}>()  y = Mul(c, half) }"""
    diff = unchanged(parse(text, W=noise(4, 3, 1, 1)))
    assert sorted(box.texts for box in figures(diff)) == [
        ["Conv", "W", "⟨4×3×1×1⟩", "strides 2×2"],
        ["Mul", "B", "= 0.5"],
        ["x", "float32 1×3×8×8"],
        ["y", "float32 1×4×4×4"],
    ]
    assert [edge.texts for edge in figures(diff, "edge") if edge.name == "c"] == [["float32 1×4×4×4"]]


def test_each_use_of_a_tensor_is_an_edge():
    assert Counter(edge.name for edge in figures(unchanged(network([[0, 0]])), "edge")) == {"t0": 2, "t1": 1}


def test_each_view_shows_its_side_with_signs_as_well_as_colours():
    diff = chain_with_clamps(3, {1})
    assert (titles(diff, "added"), titles(diff, "changed")) == (["Relu1", "float32 2", "float32 2"], [])
    assert {box.texts[0]: box.texts[-1] for box in figures(diff) if box.classes & {"added", "removed"}} == {
        "Relu1": "+",
        "Min": "−",
        "Max": "−",
    }
    assert titles(diff, "node", view="before") == ["Max", "Min", "Tanh", "Tanh"]
    assert titles(diff, "node", view="after") == ["Relu1", "Tanh", "Tanh"]
    assert titles(diff, "node", view="side-by-side") == ["Max", "Min", "Relu1", *["Tanh"] * 4]


def test_a_changed_weight_and_a_changed_input_are_marked():
    text = "g (float[%s,3] x) => (float[?,3] y) { y = MatMul(x, W) }"
    a, b = parse(text % "N", W=noise(3, 3)), parse(text % "1", W=noise(3, 3) * 1.05)
    changed = {box.texts[0]: box.texts for box in figures(mowork.Workbench(a, against=b).diff(), "changed")}
    assert changed.keys() == {"x", "MatMul"}
    assert "was float32 N×3" in changed["x"]


def test_a_changed_attribute_is_told_once():
    a, b = (parse(f"g (float[2,2] x) => (float[2,2] y) {{ y = Softmax<axis={axis}>(x) }}") for axis in (0, 1))
    [box] = figures(mowork.Workbench(a, against=b).diff(), "changed")
    assert [text for text in box.texts if "axis" in text] == ["axis: 0 → 1"]


def changes_drawn(a, b):
    diff = mowork.Workbench(a, against=b).diff()
    assert not figures(diff, "added") and not figures(diff, "removed")
    return {box.texts[0]: box.texts[1:-1] for box in figures(diff, "changed")}


def test_a_renamed_input_or_output_is_one_box_that_says_what_it_was():
    text = "g (float[2] {0}) => (float[2] {1}) {{ {1} = Relu({0}) }}"
    a, b = parse(text.format("x", "y")), parse(text.format("image", "scores"))
    assert changes_drawn(a, b) == {"image": ["float32 2", "was x"], "scores": ["float32 2", "was y"]}
    diff = mowork.Workbench(a, against=b).diff()
    assert titles(diff, "changed", view="before") == ["x", "y"]


def test_swapped_operands_are_a_change():
    text = "g (float[2] a, float[2] b) => (float[2] y) { y = Sub(%s) }"
    assert changes_drawn(parse(text % "a, b"), parse(text % "b, a")) == {
        "Sub": ["input A: a → b", "input B: b → a"]
    }


def test_reordered_outputs_are_a_change():
    text = "g (float[2] x) => (float[2] %s, float[2] %s) { p = Relu(x) q = Tanh(x) }"
    assert changes_drawn(parse(text % ("p", "q")), parse(text % ("q", "p"))) == {
        "p": ["float32 2", "position 0 → 1"],
        "q": ["float32 2", "position 1 → 0"],
    }


def test_reordered_outputs_of_a_branch_are_a_change_of_its_owner():
    text = """g (bool c, float[2] x) => (float[2] y, float[2] z) { y, z = If(c) <
        then_branch = t () => (float[2] %s, float[2] %s) { p = Relu(x) q = Tanh(x) },
        else_branch = e () => (float[2] r, float[2] s) { r = Neg(x) s = Abs(x) }> }"""
    drawn = changes_drawn(parse(text % ("p", "q")), parse(text % ("q", "p")))
    assert drawn["If"][:2] == ["then_branch output 0: p → q", "then_branch output 1: q → p"]


def test_a_new_opset_is_a_change():
    a, b = network([[0]]), network([[0]])
    b.opset_import[0].version = 18
    assert changes_drawn(a, b) == {"Opset 18": ["ai.onnx", "was 17"]}
    assert titles(mowork.Workbench(a, against=b).diff(), "opset", view="before") == ["Opset 17"]


def test_a_body_is_not_marked_for_its_names():
    text = """g (int64 n, bool go, float[2] x) => (float[2] y) {{ y = Loop(n, go, x) <body = b (int64 i, bool c,
        float[2] {0}) => (bool again, float[2] {1}) {{ again = Identity(c) {1} = Tanh({0}) }}> }}"""
    diff = mowork.Workbench(parse(text.format("u", "v")), against=parse(text.format("p", "q"))).diff()
    assert page_tree(diff, "diff").changes == []


def test_a_diff_shows_its_changes_in_context_and_folds_the_rest():
    diff = chain_with_clamps(1000, {300, 700})
    assert titles(diff, "node").count("Relu1") == 2
    assert len(figures(diff, "group")) == 3
    assert len(figures(diff)) < 30


def test_groups_count_the_changes_inside_when_there_are_too_many_to_show():
    diff = chain_with_clamps(600, set(range(0, 600, 2)))
    badges = [text for box in figures(diff, "group") for text in box.texts if text[0] in "+−"]
    assert sum(int(badge[1:]) for badge in badges if badge[0] == "+") == 300
    assert len(assert_within_budget(diff).changes) == 300


def test_modules_become_groups_that_open_by_name():
    names = [f"/net/layer.{i // 50}/Sum_{i}" for i in range(400)]
    names[75] = "helper__9"
    diff = unchanged(network([[i] for i in range(400)], names))
    assert titles(diff, "group") == ["net/layer.0–7 × 8"]
    for place in ("net/layer.1", "helper__9"):
        assert sorted(box.name for box in figures(diff, "node", at=place)) == sorted(names[50:100])
    assert titles(diff, "port", at="helper__9") == ["from /net/layer.0/Sum_49", "to /net/layer.2/Sum_100"]
    with pytest.raises(mowork.MoworkError, match=r"Did you mean 'net/layer\.1'"):
        draw.render(diff, at="net/layr.1")


@pytest.mark.parametrize("trap", ["relu1_inside_loop", "relu1_inside_if", "relu1_inside_function"])
def test_changes_in_bodies_and_functions_show_on_their_owner_and_inside(trap):
    diff = mowork.Workbench(TRAPS / f"{trap}.onnx").enable("relu1").diff()
    owner = next(box for box in figures(diff, "node") if any(text.startswith("+") for text in box.texts))
    assert {"Min", "Max", "Relu1"} <= set(titles(diff, "node", at=owner.name))


def test_error_that_starts_in_a_node_looks_unlike_error_that_flows_through():
    diff = unchanged(network([[0], [1], [2]], ["a", "b", "c"]))
    sizes = {"a": (0.5, 0.5), "b": (float("inf"),) * 2, "c": (0, 40)}
    errors = {name: SimpleNamespace(introduced=made, carried=held) for name, (made, held) in sizes.items()}
    assert [box.name for box in figures(diff, "faulty", colouring=errors)] == ["b"]
    assert [box.name for box in figures(diff, "tainted", colouring=errors)] == ["c"]


def dot(diff, **options):
    return pygraphviz.AGraph(string=draw.render(diff, format="dot", **options).decode())


@pytest.mark.parametrize("view", draw.VIEWS)
def test_dot_says_all_that_the_picture_says(view):
    diff = chain_with_clamps(600, set(range(0, 600, 2)))
    errors = {diff.after.nodes("Tanh")[0].name: SimpleNamespace(introduced=5, carried=50)}
    options = {"view": view, "colouring": errors, "theme": "dark"}
    graph = dot(diff, **options)
    said = [sorted(node.attr["label"].replace("\\n", " ").split()) for node in graph.nodes()]
    drawn = [sorted(" ".join(box.texts).replace("›", "").split()) for box in figures(diff, **options)]
    assert sorted(said) == sorted(drawn)
    dark = colours("dark")
    outlined = [node.attr["fillcolor"] for node in graph.nodes() if node.attr["color"] == dark["error"]]
    assert outlined == [dark["heat-2"]] * (view != "before")
    [legend] = figures(diff, "legend", **options)
    assert re.findall(r">([^<]+)</font>", graph.graph_attr["label"]) == legend.texts
    assert ("error starts here" in legend.texts) == (view != "before")


def test_an_export_explains_just_the_marks_that_it_uses():
    diff = chain_with_clamps(3, {1})
    assert [each.texts for each in figures(diff, "legend")] == [["+ added", "− removed"]]
    assert [each.texts for each in figures(diff, "legend", view="after")] == [["+ added"]]
    assert not figures(unchanged(network([[0]])), "legend")


def test_groups_with_one_title_have_ids_of_their_own():
    names = [f"a_long_module_name_{i}_that_differs_in_its_middle/n" for i in range(400)]
    tree = page_tree(unchanged(network([[i] for i in range(400)], names)), "diff")
    groups = [box for box in scene_of(tree, tree.main).boxes if box.kind == "group"]
    assert len({box.page.title for box in groups}) < len({box.id for box in groups}) == len(groups)


def test_shapes_and_what_is_computed_from_them_are_not_data():
    text = """g (float[2,3] x, int64[2] size) => (float[?,?] y) { n = Size(x) f = Cast<to=1>(n) r = Relu(x)
        m = Mul(f, r) y = Reshape(m, size) }"""
    tree = page_tree(unchanged(parse(text)), "diff")
    arrows = scene_of(tree, tree.main).arrows
    assert sorted(arrow.tooltips["after"] for arrow in arrows if arrow.is_data) == ["m", "r", "x", "y"]


@pytest.mark.parametrize(("platform", "name"), [("darwin", "Helvetica-Bold"), ("win32", "Arial Bold")])
def test_macos_and_windows_are_asked_for_one_font_that_they_ship(platform, name):
    assert font_name(platform, bold=True) == name


def test_awkward_names_stay_literal():
    diff = unchanged(AWKWARD)
    assert sorted(box.name for box in figures(diff, "node")) == sorted(diff.after.by_name)
    assert sorted(edge.name for edge in figures(diff, "edge")) == sorted(
        set(diff.after.values) - {"lo", "hi"}
    )
    graph = dot(diff)
    assert (len(graph.nodes()), len(graph.edges())) == (18, 17)


@settings(max_examples=25)
@given(st.text(min_size=1, max_size=12) | st.sampled_from(["<b>x</b>", "a\\", '\\"', "&lt;", "\x01", "\\N"]))
def test_any_text_can_be_drawn(text):
    model = network([[0]])
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].op_type = text
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = text
    diff = unchanged(model)
    assert len(figures(diff)) == 3
    assert len(dot(diff)) == 3
    assert draw.render(diff, format="pdf").startswith(b"%PDF")


@pytest.mark.parametrize("view", draw.VIEWS)
def test_every_view_exports_in_every_format(view):
    diff = chain_with_clamps(3, {1})
    svg = ElementTree.fromstring(draw.render(diff, view=view))
    picture = Image.open(io.BytesIO(draw.render(diff, view=view, format="png")))
    assert picture.width == pytest.approx(2 * int(svg.get("width")), abs=3)
    assert np.asarray(picture.convert("L")).min() < 80
    assert b"/Font" in draw.render(diff, view=view, format="pdf")
    assert b"Tanh" in draw.render(diff, view=view, format="dot")


def test_the_suffix_chooses_the_format():
    assert [draw.format_of(name) for name in ("a.SVG", "a.b.gv")] == ["svg", "dot"]
    with pytest.raises(mowork.MoworkError, match=r"\.svg"):
        draw.format_of("a.jpg")


@pytest.mark.parametrize(
    ("option", "right"), [({"view": "sidebyside"}, "side-by-side"), ({"theme": "drak"}, "dark")]
)
def test_a_misspelt_option_is_refused_with_the_right_one(option, right):
    with pytest.raises(mowork.MoworkError, match=right):
        draw.render(unchanged(AWKWARD), **option)


@settings(max_examples=20)
@given(
    st.integers(1, 900), st.sampled_from([1, 5, 900]), st.sampled_from([0, 3, 60, 900]), st.integers(0, 99)
)
def test_any_graph_divides_into_small_pages(count, reach, modules, seed):
    random = np.random.default_rng(seed)
    reads = [random.integers(max(0, i - reach), i + 1, random.integers(1, 4)) for i in range(count)]
    names = (
        [f"m{random.integers(modules)}/{'deep/' * (i % 3)}n{i}" for i in range(count)] if modules else None
    )
    assert len(assert_within_budget(unchanged(network(reads, names))).page_of) == count + 2


@pytest.mark.parametrize(
    "reads",
    [[[i] for i in range(20_000)], [*[[0]] * 3000, range(1, 3001)], [range(i + 1) for i in range(150)]],
    ids=["long", "wide", "dense"],
)
def test_graphviz_gets_no_more_than_the_budget(reads, monkeypatch):
    sent, run = [], process.run
    monkeypatch.setattr(process, "run", lambda source, *rest: sent.append(source) or run(source, *rest))
    layout.lay_out.cache_clear()
    tree = assert_within_budget(unchanged(network(reads)))
    for page in tree.main, list(tree.pages.values())[-1]:
        scene_of(tree, page)
    assert max(source.count("height=") - source.count("->") for source in sent) <= 200
    assert max(source.count("->") for source in sent) <= layout.MOST_ROUTED


def test_a_layout_that_runs_long_gives_way_to_a_cheaper_one(monkeypatch):
    diff = unchanged(TRAPS / "draw_tangled_long_edges.onnx")
    run, limits = process.run, iter([0.01, 60])
    monkeypatch.setattr(
        process, "run", lambda source, engine, format, _: run(source, engine, format, next(limits))
    )
    tree = page_tree(diff, "diff")
    scene = scene_of(tree, list(tree.pages.values())[2])
    routed = [route for route in scene.layout.routes if route.routed]
    assert len(routed) < len(scene.boxes) < len(scene.arrows) == len(scene.layout.routes)


def test_the_worker_comes_back_after_a_crash():
    with pytest.raises(GraphvizFailed):
        process.run("not DOT", "dot", "json0", 5)
    assert b'"bb"' in process.run("digraph {a}", "dot", "json0", 60)


def test_drawing_does_not_keep_a_diff_alive():
    diff = unchanged(AWKWARD)
    draw.render(diff)
    model = weakref.ref(diff.after)
    del diff
    gc.collect()
    assert model() is None


def test_a_real_detector_opens_as_its_modules(corpus):
    diff = unchanged(corpus / "detectors" / "ssd_coco_2018" / "model.onnx")
    assert {"FeatureExtractor/MobilenetV1", "BoxPredictor_0", "Postprocessor"} <= set(titles(diff, "group"))
    assert "Loop" in titles(diff, "node")
    assert_within_budget(diff)


@pytest.mark.parametrize(
    ("model", "rewrites"),
    [
        ("example:shapes", ["remove-preprocessor", "relu1"]),
        ("example:classifier", ["fold-batchnorm", "mean-std"]),
    ],
)
def test_there_are_as_many_changes_as_matches(model, rewrites):
    bench = mowork.Workbench(model)
    for rewrite in rewrites:
        bench.enable(rewrite)
    matches = sum(len(bench.matches(rewrite).applied) for rewrite in rewrites)
    assert len(page_tree(bench.diff(), "diff").changes) == matches == 4


def test_stop_ends_a_layout_that_would_take_minutes():
    pairs = np.random.default_rng(0).integers(0, 600, (4000, 2))
    tangle = "digraph {" + " ".join(f"{tail} -> {head}" for tail, head in pairs) + "}"
    with Stop() as stop, pytest.raises(Cancelled):
        stop.request()
        process.run(tangle, "dot", "json0", 60)
    assert b'"bb"' in process.run("digraph {a}", "dot", "json0", 60)
