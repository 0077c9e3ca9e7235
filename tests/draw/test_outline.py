from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from tiny_models import unchanged

import mowork
from mowork.draw.looks import coloured_scene
from mowork.draw.measure import Measure
from mowork.draw.pages import page_tree
from mowork.ui.viewer.answers import Answers


def model_of(nodes, weights):
    ends = [[helper.make_tensor_value_info(end, 1, [1, 4])] for end in ("x", nodes[-1].output[0])]
    stored = [numpy_helper.from_array(value, key) for key, value in weights.items()]
    graph = helper.make_graph(nodes, "blocks", *ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def blocks(count=12, named=True, odd=None, **oddity):
    """Residual blocks of eight nodes. Block number `odd` has another `alpha`, `hi` or `skip`."""
    random, nodes, weights, x = np.random.default_rng(0), [], {}, "x"
    for i in range(count):
        own = {"alpha": 0.1, "hi": 1, "skip": x} | (oddity if i == odd else {})
        weights |= {f"W{i}": random.normal(size=(4, 4)).astype("f"), f"lo{i}": np.float32(-1)}
        weights[f"hi{i}"] = np.float32(own["hi"])
        steps = [
            ("MatMul", f"W{i}"),
            ("LeakyRelu",),
            ("Min", f"hi{i}"),
            ("Max", f"lo{i}"),
            ("Neg",),
            ("Abs",),
        ]
        for j, (op, *more) in enumerate([*steps, ("Add", own["skip"]), ("Relu",)]):
            attributes = {"alpha": own["alpha"]} if op == "LeakyRelu" else {}
            name = f"/layer.{i}/{op}" if named else f"{op}_{i}"
            nodes.append(helper.make_node(op, [x, *more], [x := f"t{i}_{j}"], name, **attributes))
    return model_of(nodes, weights)


def boxes(diff, colouring=None):
    tree = page_tree(diff, "diff")
    return [box for box in coloured_scene(tree, tree.main, colouring).boxes if box.kind in ("node", "group")]


def titles(diff, colouring=None):
    return [box.cards["after"].title for box in boxes(diff, colouring)]


# The first block reads the input, so it stays in sight as preprocessing would.
FIRST = ["MatMul", "LeakyRelu", "Min", "Max", "Neg", "Abs", "Add", "Relu"]
APART = [*FIRST, "layer.1–4 × 4", "layer.5", "layer.6–11 × 6"]


def test_a_repeated_block_is_drawn_once_and_every_copy_opens():
    diff = unchanged(blocks())
    assert titles(diff) == [*FIRST, "layer.1–11 × 11"]
    answers = Answers(diff, None)
    [box] = [box for box in answers.picture("diff", "main")["plan"]["boxes"] if box["kind"] == "group"]
    linked = [row["page"] for row in box["rows"]["after"] if row]
    assert linked == list(answers.locate("diff", [f"node:/layer.{i}/Add" for i in range(1, 12)]).values())
    assert len(set(linked)) == 11


def test_blocks_are_found_without_names():
    assert [len(box.groups) for box in boxes(unchanged(blocks(named=False))) if box.groups] == [11]


def test_a_small_model_shows_whole():
    assert titles(unchanged(blocks(10))) == FIRST * 10


@pytest.mark.parametrize("oddity", [{"alpha": 0.2}, {"hi": 2}, {"skip": "t5_0"}, {"skip": "t3_7"}])
def test_a_copy_that_differs_stands_apart(oddity):
    assert titles(unchanged(blocks(odd=5, **oddity))) == APART


def test_copies_that_changed_alike_share_a_box_that_counts_all_their_changes():
    diff = mowork.Workbench(blocks(24)).enable("relu1").diff()
    [box] = [box for box in boxes(diff) if box.groups]
    assert (len(box.groups), box.changes_inside) == (23, {"added": 23, "removed": 46})


def test_a_copy_that_changed_differently_stands_apart():
    diff = mowork.Workbench(blocks(24, odd=5, hi=2)).enable("relu1").diff()
    found = [(len(box.groups), box.changes_inside["added"]) for box in boxes(diff) if box.groups]
    assert found == [(4, 4), (1, 0), (18, 18)]


def test_a_copy_with_a_fault_or_another_number_stands_apart():
    diff = unchanged(blocks())
    fault = SimpleNamespace(introduced=5, carried=5)
    assert titles(diff, {"/layer.5/Add": fault}) == APART
    assert "×" not in "".join(titles(diff, {f"/layer.{i}/Add": fault for i in range(12)}))
    numbers = {f"/layer.{i}/Add": 1 + (i == 5) for i in range(12)}
    measure = Measure("Cost", {"after": numbers}, combine="sum")
    assert titles(diff, measure) == APART
    assert ">6<" in Answers(diff, measure).picture("diff", "main")["panes"][0]


def test_glue_and_sizes_are_gathered_and_an_embedding_is_not():
    nodes, last = [], "x"
    chain = [(f"/a/n{i}", "Tanh") for i in range(40)] + [(f"/g{i}", "Neg") for i in range(20)]
    chain += [("/table", "Add")] + [(f"/b/n{i}", "Abs") for i in range(40)]
    for name, op in chain:
        nodes.append(helper.make_node(op, [last, "table"][: 1 + (op == "Add")], [last := f"{name}:0"], name))
    size = "x"
    for i, op in enumerate(["Shape", *["Abs"] * 4]):
        nodes.append(helper.make_node(op, [size], [size := f"s{i}"], f"/s{i}"))
    nodes.append(helper.make_node("Reshape", [last, size], ["y"], "/b/Reshape"))
    diff = unchanged(model_of(nodes, {"table": np.zeros((2000, 4), "f")}))
    assert titles(diff) == ["a", "Glue", "Add", "Sizes and constants", "b"]


@settings(max_examples=10)
@given(st.integers(11, 30), st.booleans(), st.integers(0, 30))
def test_every_node_is_in_one_box_of_the_top_page(count, named, odd):
    model = blocks(count, named, odd, alpha=0.3)
    held = [item.name for box in boxes(unchanged(model)) for item in box.members]
    assert sorted(held) == sorted(node.name for node in model.graph.node)


def test_what_lies_between_large_modules_is_one_group():
    names = [f"/{module}/n{i}" for module, count in (("a", 150), ("b", 150)) for i in range(count)]
    names[150:150] = [f"/between{i}" for i in range(25)]
    tensors = ["x", *(f"{name}:0" for name in names)]
    nodes = [
        helper.make_node("MatMul", [tensors[i], "W"], [tensors[i + 1]], name) for i, name in enumerate(names)
    ]
    diff = unchanged(model_of(nodes, {"W": np.eye(4, dtype="f")}))
    assert titles(diff) == ["a", "between0 … between24", "b"]


def test_a_weights_dequantize_joins_the_block_that_reads_it():
    model = blocks()
    for i in range(12):
        model.graph.node.insert(
            0, helper.make_node("DequantizeLinear", ["q", "lo0"], [f"d{i}"], f"/weights{i}/d")
        )
    for i, node in enumerate(node for node in model.graph.node if node.op_type == "MatMul"):
        node.input[1] = f"d{i}"
    model.graph.initializer.append(numpy_helper.from_array(np.ones((4, 4), np.int8), "q"))
    assert titles(unchanged(model)) == ["DequantizeLinear", *FIRST, "layer.1–11 × 11"]
