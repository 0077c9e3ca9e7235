import numpy as np
import pytest
from support import noise, parse

from mowork import graph
from mowork.analysis.numeric.trace import Store, Trace
from mowork.runtime import Subgraph
from mowork.runtime.onward import Onward

FEEDS = {"x": noise(4)}


def chain(length, start="", end="Identity(t{last})"):
    """Each step also reads a tensor from far back, so that several cross each cut."""
    steps = " ".join(f"s{i} = Sin(t{i}) t{i + 1} = Add(s{i}, t{i // 2})" for i in range(length))
    body = f"t0 = Neg(x) {start} {steps} side = Abs(x) y = {end.format(last=length)}"
    return Trace(
        Store(), graph.load(parse(f"g (float[4] x) => (float[4] y, float[4] side) {{ {body} }}")), FEEDS
    )


def in_one_piece(trace, changed):
    return Subgraph(trace.model, ["y"], {*FEEDS, *changed}).run(FEEDS | changed)["y"]


def test_only_the_ends_that_follow_are_computed():
    trace = chain(3)
    assert list(Onward(trace, ["y", "side"]).run(trace, {"t1": noise(4, seed=1)})) == ["y"]


@pytest.mark.parametrize("keys", [["t0"], ["s23"], ["t24"], ["s50"], ["t100"], ["t5", "s70"]])
def test_parts_give_what_one_piece_does(keys):
    trace, changed = chain(100), {key: noise(4, seed=len(key)) for key in keys}
    found = Onward(trace, ["y"]).run(trace, changed)
    np.testing.assert_array_equal(found["y"], in_one_piece(trace, changed))


def test_a_sequence_that_would_cross_a_cut_keeps_the_model_in_one_piece():
    trace = chain(
        100, "held = SequenceConstruct(t0)", "Add(t{last}, back) back = ConcatFromSequence<axis=0>(held)"
    )
    changed = {"t0": noise(4, seed=1)}
    found = Onward(trace, ["y"]).run(trace, changed)
    np.testing.assert_array_equal(found["y"], in_one_piece(trace, changed))
