from functools import partial
from typing import Literal

import numpy as np
import pytest
from support import parse, run

from mowork import Edit, MoworkError, Workbench, catalogue, engine, op

MODEL = parse("g (float[2] x) => (float[2] y) {t = Neg(x) y = Relu(t)}")
FEEDS = {"x": np.float32([-3, 3])}


def own(function, **declaration):
    return catalogue.declare(function, {}, name="own", **declaration)


def output(bench):
    return run(bench.proto(), FEEDS)["y"].tolist()


@pytest.mark.parametrize(
    "edit",
    [
        lambda node: Edit(node, None),
        lambda node: Edit(node, {node.outputs[0]: None}),
        lambda node: Edit(node),
        lambda node: Edit(node, node.outputs[0]),
    ],
)
@pytest.mark.parametrize("op_type", ["Neg", "Relu"])
def test_an_edit_that_does_nothing_is_an_error(edit, op_type, tmp_path):
    with pytest.warns(UserWarning, match="gives None|changes nothing"):
        bench = Workbench(MODEL).enable(own(lambda model: map(edit, model.nodes(op_type))))
    assert not bench.matches("own").applied
    with pytest.raises(MoworkError, match="could not be applied"):
        bench.save(tmp_path / "out.onnx")


@pytest.mark.parametrize(
    "make",
    [
        lambda x: op("Neg", x),
        lambda x: op("Neg", op("Neg", op("Neg", x))),
        lambda x: op("Neg", op("Add", x, np.broadcast_to(np.float32(0), (2**23, 2)))),
    ],
    ids=["same", "more nodes", "more weights"],
)
def test_a_rewrite_that_never_settles_is_an_error(make):
    endless = own(lambda model: [Edit(n, make(n.inputs[0])) for n in model.nodes("Neg")], repeat=True)
    with pytest.warns(UserWarning, match="still matches after"):
        assert not Workbench(MODEL).enable(endless).state.history.commits


def test_a_rewrite_that_makes_progress_gets_all_the_rounds_that_it_needs(monkeypatch):
    nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(60))
    chain = parse(f"g (float[2] t0) => (float[2] t60) {{{nodes}}}")
    slow = own(lambda m: [Edit(n, op("Mul", n.inputs[0], -1)) for n in m.nodes("Neg")[:1]], repeat=True)
    assert len(Workbench(chain).enable(slow).matches(slow).applied) == 60
    monkeypatch.setattr(engine.repetition, "_MOST_NODES_KEPT", 0)
    assert "stopped after 50 rounds" in Workbench(chain).enable(slow).matches(slow).refused[0].reason


def test_switching_on_again_runs_a_changed_helper():
    bounds = [0.0]
    bench = Workbench(MODEL)
    bench.enable(own(lambda model: [Edit(n, op("Max", n.inputs[0], bounds[0])) for n in model.nodes("Relu")]))
    assert bench.compare().verdict == "identical"
    bounds[0] = 1.0
    assert bench.disable("own").enable("own").compare().verdict == "diverged"
    bounds[0], bench.recipe = 2.0, bench.recipe
    assert output(bench) == [3, 2]


def test_a_redefinition_drops_the_values_that_it_no_longer_takes():
    def first(model, kind: Literal["Abs", "Sign"] = "Abs", gone: int = 1):
        return [Edit(node, op(kind, node.inputs[0])) for node in model.nodes("Relu")]

    def second(model, kind: Literal["Abs", "Neg"] = "Abs"):
        return first(model, kind)

    bench = Workbench(MODEL).enable(own(first), kind="Sign", gone=2)
    bench.offer(own(second))
    assert bench.recipe.get("own").parameters == {}
    assert output(bench) == [3, 3]


def swap(model, old="Neg", new="Abs"):
    return [Edit(node, op(new, node.inputs[0])) for node in model.nodes(old)]


def swap_by_walking(model):
    return [Edit(node, op("Abs", node.inputs[0])) for node in model.graph if node.op_type == "Neg"]


@pytest.mark.parametrize(
    "function", [swap, swap_by_walking, lambda model: iter(swap(model)), lambda m: swap(m)[0]]
)
def test_a_function_may_return_its_edits(function):
    assert output(Workbench(MODEL).enable(function)) == [3, 3]


@pytest.mark.parametrize(
    "nameless", [lambda *names: lambda m: swap(m, *names), lambda a, b: partial(swap, old=a, new=b)]
)
def test_a_second_nameless_function_is_a_second_step(nameless):
    first, second = nameless("Neg", "Sign"), nameless("Relu", "Neg")
    bench = Workbench(MODEL).enable(first).enable(second).enable(first)
    assert len(bench.recipe) == 2
    assert output(bench) == [1, -1]
    assert output(bench.disable(second)) == [0, 1]
