"""What the engine gives a rewrite that is declared lossy."""

import json

import numpy as np
import onnx
import pytest

from mowork import Edit, MoworkError, Workbench, catalogue, op

MODEL = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) {[a] h = Abs(x) [b] y = Abs(h)}'
)


def sample(value):
    return {"x": np.full(4, value, np.float32)}


def clamping(seen):
    def clamp(model, samples):
        top = samples.once("top", lambda: seen.append(samples.made_up) or max(s["x"].max() for s in samples))
        for node in model.nodes("Abs"):
            yield Edit(node, op("Clip", op("Abs", node.inputs[0]), 0, float(top)), note=f"up to {top:g}")

    return catalogue.declare(clamp, {}, lossy=True)


def test_it_measures_once_for_each_set_of_samples():
    seen = []
    bench = Workbench(MODEL, [sample(1), sample(3)]).enable(clamping(seen))
    assert bench.state.history.commits[0].lossy
    assert bench.disable_match("clamp", "a").matches("clamp")[1].note == "up to 3" and seen == [()]
    bench.sample = sample(5)
    assert bench.matches("clamp")[1].note == "up to 5"
    bench.sample = None
    assert bench.matches("clamp") and seen == [(), (), ("x",)]


def test_a_switch_that_is_off_does_not_measure():
    def clamp(model, samples):
        yield Edit(model.node("a"), op("Clip", model.value("x"), 0, float(samples[0]["x"].max())))

    bench = Workbench(MODEL)
    bench.offer(catalogue.declare(clamp, {}, lossy=True))
    assert "once it is switched on" in bench.matches("clamp")[0].note


def cautious(model, samples):
    """Each Abs starts switched off where its input goes above 2."""
    for node in model.nodes("Abs"):
        top = max(values.max() for values in samples.values(node.inputs[0]))
        yield Edit(node, op("Relu", node.inputs[0]), harm=f"it reaches {top:g}" * bool(top > 2))


def opened(value, **options):
    bench = Workbench(MODEL, sample(value))
    return bench.enable(catalogue.declare(cautious, {}, lossy=True), **options)


def applied(bench):
    return [match.site for match in bench.matches("cautious").applied]


def test_a_harmful_match_starts_off_with_its_reason_and_can_be_ticked():
    bench = opened(3)
    assert repr(bench.matches("cautious")[0]) == "a (Abs): switched off: it reaches 3"
    assert applied(bench.enable_match("cautious", "a")) == ["a"]
    assert bench.matches("cautious")[0].note == "it reaches 3"
    assert applied(bench.disable_match("cautious", "a").enable_match("cautious", "b")) == ["b"]
    assert applied(bench.enable("cautious")) == []


def test_the_choice_follows_the_samples_until_it_is_overruled():
    bench = opened(1).disable_match("cautious", "a").enable_match("cautious", "a")
    assert applied(bench) == ["a", "b"]
    assert applied(bench.set_sample(sample(3))) == []


@pytest.mark.parametrize(("first", "second", "sites"), [(3, 1, []), (1, 3, ["a", "b"])])
def test_a_saved_recipe_gives_the_same_sites_on_other_samples(first, second, sites, tmp_path):
    bench, other = opened(first), opened(second)
    bench.recipe.save(tmp_path / "recipe.json")
    other.recipe = tmp_path / "recipe.json"
    assert applied(other) == applied(bench) == sites and other.recipe == bench.recipe
    assert json.loads((tmp_path / "recipe.json").read_text())["version"] == 1


@pytest.mark.parametrize(("exclude", "sites"), [(" a, ", ["b"]), (("b",), ["a"]), ("None", ["a", "b"])])
def test_exclude_takes_the_place_of_the_choice(exclude, sites):
    assert applied(opened(3, exclude=exclude)) == sites


def test_a_wrong_exclude_is_told():
    with pytest.raises(MoworkError, match="list of the matches' names"):
        opened(1, exclude=3)
    with pytest.warns(UserWarning, match="exclude c, which is no match"):
        opened(1, exclude=["c"])


def test_made_up_samples_are_told_at_once_and_with_the_verdict():
    with pytest.warns(UserWarning, match="cautious calibrated on made-up values of x"):
        bench = Workbench(MODEL).enable(catalogue.declare(cautious, {}, lossy=True))
    assert "made-up values of x" in str(bench.compare())
    assert "made-up values" not in str(bench.set_sample(sample(1)).compare())


def test_a_rewrite_that_is_not_lossy_keeps_these_names_for_its_own_parameters():
    def plain(model, samples: int = 1, exclude: str = ""):
        yield Edit(model.node("a"), op("Abs", model.value("x")), note=f"{samples} {exclude}")

    assert Workbench(MODEL).enable(plain, samples=2, exclude="a").matches(plain).applied[0].note == "2 a"
