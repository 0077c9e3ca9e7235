"""Colouring the graph by a user's own numbers, in every format."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from support import parse
from tiny_models import model

import mowork
from mowork import draw
from mowork.cli import main
from mowork.draw.measure import Measure
from mowork.draw.palette import colours

CHAIN = model("(float[4] x) => (float[4] y) {a = Relu(x) b = Neg(a) c = Abs(b) y = Exp(c)}")
STEPS = {colour: int(role[-1]) for role, colour in colours("light").items() if role.startswith("scale-")}


def shown(svg):
    """{tooltip: (step of the scale or None, texts)}"""
    found = {}
    for group in ElementTree.fromstring(svg).findall("{*}g"):
        step = next((STEPS[part.get("fill")] for part in group if part.get("fill") in STEPS), None)
        found[group.find("{*}title").text] = step, [text.text for text in group.findall("{*}text")]
    return found


def test_own_numbers_span_the_scale_and_are_written_on_the_boxes():
    boxes = shown(mowork.Workbench(CHAIN).svg(colour_by={"n_a": -5, "n_b": np.float32(0), "n_y": 5}))
    assert [boxes[key] for key in ("n_a", "n_b", "n_c", "n_y")] == [
        (1, ["Relu", "-5"]),
        (3, ["Neg", "0"]),
        (None, ["Abs"]),
        (5, ["Exp", "5"]),
    ]
    assert boxes["Legend"][1] == ["Own numbers", "≤ -3", "≤ -1", "≤ 1", "≤ 3", "≤ 5"]


def test_low_numbers_can_be_the_ones_that_stand_out():
    measure = Measure(
        "dB", {"after": {"n_a": 10, "n_b": 60, "n_c": float("inf"), "n_y": None}}, combine="min"
    )
    boxes = shown(draw.render(mowork.Workbench(CHAIN).diff(), colouring=measure))
    assert [boxes[key][0] for key in ("n_a", "n_b", "n_c")] == [5, 1, 1]
    assert boxes["n_y"] == (None, ["Exp", "uncounted"])


def test_a_group_shows_the_sum_of_its_nodes():
    steps = " ".join(f'["/block{i // 100}/n{i}"] t{i + 1} = Neg(t{i})' for i in range(300))
    bench = mowork.Workbench(parse(f"g (float[4] t0) => (float[4] t300) {{{steps}}}"))
    values = {key: 1 + (key[6] == "2") for key in bench.state.original.by_name} | {"/block0/n0": None}
    boxes = shown(draw.render(bench.diff(), colouring=Measure("Cost", {"after": values}, combine="sum")))
    assert [boxes[f"block{i}"][1][-1] for i in range(3)] == ["≥ 99", "100", "200"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"n_aa": 1}, "Did you mean 'n_a'"),
        ({"n_a": "high"}, "needs a number"),
        ({"n_a": float("nan")}, "needs a number"),
        ([1, 2], "not as a list"),
        ("eror", "Did you mean 'error'"),
    ],
)
def test_bad_numbers_are_named(given, message):
    with pytest.raises(mowork.MoworkError, match=message):
        mowork.Workbench(CHAIN).colour_by = given


def test_the_command_line_reads_numbers_from_a_file(tmp_path):
    path, numbers, picture = (tmp_path / name for name in ("chain.onnx", "numbers.JSON", "chain.dot"))
    path.write_bytes(CHAIN.SerializeToString())
    numbers.write_text(json.dumps({"n_a": 1, "n_b": 1234}), "utf-8-sig")
    assert main(["draw", str(path), "-o", str(picture), "--colour-by", str(numbers)]) == 0
    assert r"Neg\n1234" in picture.read_text("utf-8") and "Own numbers" in picture.read_text("utf-8")
