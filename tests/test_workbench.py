import gc
import json
import shutil
import threading
import weakref
from typing import Literal

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, noise, parse, run

import mowork
from mowork import Edit, MoworkError, Recipe, op
from mowork.runtime import Cancelled, Stop

pytestmark = pytest.mark.usefixtures("scratch")

RELUS = "g (float[N, 4] x) => (float[N, 4] y) { [a] p = Relu(x)  q = Neg(p)  [b] y = Relu(q) }"


def define_max(floor=0.0):
    @mowork.rewrite
    def relu_as_max(model, side: Literal["left", "right"] = "left"):
        """Relu(x) = Max(x, 0)"""
        for node in model.nodes("Relu"):
            operands = [node.inputs[0], floor]
            yield Edit(node, op("Max", *(operands if side == "left" else operands[::-1])))


def test_the_order_of_switching_does_not_matter():
    one = mowork.Workbench().enable("relu1").enable("remove-preprocessor")
    other = mowork.Workbench().enable("Remove_Preprocessor").enable("mean-std", preset="unit").enable("relu1")
    assert other.disable("mean-std").proto() == one.proto() and other.recipe == one.recipe


def test_the_diff_reads_as_causes_and_leaves_rewired_nodes_out():
    diff = mowork.Workbench().enable("relu1").diff()
    assert [str(cause) for cause in diff.causes] == ["Min + Max became Relu1, 3 times"]
    assert ([node.op_type for node in diff.added], len(diff.removed), diff.changed) == (["Clip"] * 3, 6, [])


def test_each_match_can_be_switched_off_alone():
    bench = mowork.Workbench()
    assert [match.status for match in bench.matches("relu1")] == ["switched off"] * 3
    bench.enable("relu1").disable_match("relu1", 1)
    assert [match.status for match in bench.matches("relu1")] == ["applied", "switched off", "applied"]
    assert len(bench.enable("remove-preprocessor").matches("relu1").applied) == 2
    assert len(bench.enable_match("relu1", bench.matches("relu1")[1]).matches("relu1").applied) == 3


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda bench: bench.enable("relu2"), "Did you mean 'relu1'"),
        (lambda bench: bench.enable("remove-preprocessor", szie=3), "Did you mean 'size'"),
        (lambda bench: bench.enable("remove-preprocessor", dtype="float8"), "float32"),
        (lambda bench: bench.enable("cleanup", freeze_inputs="perhaps"), "true or false"),
        (lambda bench: bench.enable("mean-std", std=0), "zero"),
        (lambda bench: bench.disable("nothing"), "no rewrite 'nothing'"),
        (lambda bench: bench.disable_match("relu1", "nowhere"), "no match of relu1"),
        (lambda bench: bench.disable_match("clip", 0), "not switched on"),
        (lambda bench: setattr(bench, "smaple", None), "Did you mean 'sample'"),
        (lambda bench: bench.open("nowhere.onnx"), "No such file"),
        (lambda bench: bench.set_sample({"image": np.zeros((2, 2))}), "shape"),
        (lambda bench: bench.tensor("Head/poll"), "Did you mean 'Head/pool'"),
        (lambda bench: bench.save("no/such/folder/m.onnx"), "Cannot write"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_raises_at_once_and_changes_nothing(action, message):
    bench = mowork.Workbench().enable("relu1")
    state = bench.state
    with pytest.raises(MoworkError, match=message):
        action(bench)
    assert bench.state is state


def test_matching_nothing_is_no_error_and_says_why():
    bench = mowork.Workbench(parse(RELUS)).enable("relu1")
    assert "Min" in bench.matches("relu1")[0].reason and not bench.diff()


def test_an_own_rewrite_reaches_open_workbenches_and_is_replaced_when_defined_again(tmp_path):
    bench, changes = mowork.Workbench(parse(RELUS)), []
    bench.observe(lambda: changes.append(bench.state))
    define_max(floor=0.5)
    assert changes and bench.rewrites["relu-as-max"].parameters["side"].choices == ("left", "right")
    assert bench.enable("relu-as-max", side="Right").compare().first_divergence.rewrite == "relu-as-max"
    with pytest.raises(MoworkError, match=r"Nothing was saved: .*diverged"):
        bench.save(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())
    assert bench.save(tmp_path / "forced.onnx", force=True).exists()

    define_max()
    assert (
        bench.compare().verdict in ("identical", "close") and list(bench.rewrites).count("relu-as-max") == 1
    )
    feeds = {"x": noise(5, 4)}
    np.testing.assert_array_equal(
        run(bench.save(tmp_path / "out.onnx"), feeds)["y"], run(parse(RELUS), feeds)["y"]
    )


def throws(model):
    yield model.nodes("Conv")[0]


def edits_in_place(model):
    model.node("a").op_type = "Sigmoid"
    yield from ()


def makes_a_cycle(model):
    yield Edit(model.node("a"), op("Neg", model.value("y")))


def invents_an_operator(model):
    yield Edit(model.node("a"), op("Rleu", model.value("x")))


def yields_a_node(model):
    yield model.node("a")


def never_ends(model):
    while True:
        yield mowork.Refusal(model.node("a"), "again")


def forgets_to_return(model):
    del model.graph.node[:]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (throws, r"IndexError: .*model.nodes"),
        (edits_in_place, "changed the model in place"),
        (makes_a_cycle, "would break the graph: .*cycle"),
        (invents_an_operator, "no operator 'Rleu'"),
        (yields_a_node, "should yield an Edit"),
        (never_ends, "does not stop yielding"),
        (forgets_to_return, "should return a ModelProto"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_faulty_own_rewrite_is_reported_and_does_no_harm(function, message, tmp_path):
    bench = mowork.Workbench(parse(RELUS))
    original = bench.proto()
    with pytest.warns(UserWarning, match=message):
        bench.enable(function)
    assert bench.matches(function).refused and "was left out" in bench.compare().notes[0]
    with pytest.raises(MoworkError, match="could not be applied"):
        bench.save(tmp_path / "out.onnx")
    assert bench.proto() == bench.disable(function).proto() == original


def test_a_model_that_would_no_longer_open_is_not_saved(tmp_path):
    def misstate_a_type(model):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info("p", onnx.TensorProto.INT64, None))
        return model

    with pytest.raises(MoworkError, match=r"misstate-a-type broke a .* cannot be loaded"):
        mowork.Workbench(parse(RELUS)).enable(misstate_a_type).save(tmp_path / "out.onnx")


def test_a_recipe_saves_loads_and_prints_as_python(tmp_path):
    np.save(tmp_path / "mean.npy", noise(3, 32, 32))
    bench = (
        mowork.Workbench()
        .enable("remove-preprocessor", size="32x32")
        .enable("relu1")
        .disable_match("relu1", 0)
    )
    bench.enable("mean-std", mean=tmp_path / "mean.npy", std="1 2 3").recipe.save(tmp_path / "recipe.json")
    assert "mean.npy" not in (tmp_path / "recipe.json").read_text()
    loaded, typed = mowork.Workbench(recipe=tmp_path / "recipe.json"), mowork.Workbench()
    exec(repr(bench.recipe), {"bench": typed})
    assert loaded.recipe == typed.recipe == bench.recipe
    assert loaded.proto() == typed.proto() == bench.proto()


def test_a_recipe_carries_the_preprocessing_that_it_moves_in():
    model = mowork.examples.EXAMPLES["classifier"].model()
    bench = mowork.Workbench(model, preprocessing="imagenet").enable("mean-std")
    assert mowork.Workbench(model, recipe=Recipe.parse(bench.recipe.json())).proto() == bench.proto()


def test_a_stored_version_1_recipe_opens_whole():
    bench = mowork.Workbench("example:classifier", recipe=DATA / "recipe-v1.json")
    assert [entry.name for entry in bench.recipe] == ["clip", "fold-batchnorm", "mean-std", "input-format"]
    assert [match.applied for match in bench.matches("fold-batchnorm")] == [True, False, True]
    assert bench.feeds()["image"].dtype == np.uint8 and bench.preprocessing["mean"].shape == (3, 32, 32)
    assert bench.proto().graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


def recipe_text(**fields):
    return json.dumps(
        {"format": "mowork-recipe", "version": 1, "rewrites": [{"name": "relu1"}], **fields}, indent=1
    )


def test_a_recipe_as_windows_saves_it(tmp_path):
    (tmp_path / "R.JSON").write_text(recipe_text().replace("relu1", "ReLU1"), "utf-8-sig", newline="\r\n")
    assert "relu1" in mowork.Workbench(recipe=tmp_path / "R.JSON").recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Recipes are JSON"),
        ("[]", "not a recipe"),
        (recipe_text(version=2), "Upgrade mowork"),
        (recipe_text(rewrites=[{"name": "mine"}]), "'mine', which is not defined"),
        (recipe_text(rewrites=[{"name": "relu1", "of": ["a"]}]), "Did you mean 'off'"),
        (recipe_text(rewrites=[{"name": "relu1"}] * 2), "twice"),
        (recipe_text(rewrites=["relu1"]), "lacks 'name'"),
    ],
    ids=range(7),
)
def test_bad_recipes_name_their_cause(text, message):
    with pytest.raises(MoworkError, match=message):
        mowork.Workbench(recipe=Recipe.parse(text))


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "relu1", "mean-std", "<f4", "O", "unit"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries({"array": inner, "dtype": inner, "shape": inner})
        | st.dictionaries(
            st.sampled_from(["name", "parameters", "off", "mean", "std", "input", "preset"]), inner
        )
    ),
    max_leaves=8,
)


@pytest.mark.parametrize("place", ["preprocessing", "rewrites", "parameters"])
@given(JSON)
def test_any_json_is_a_recipe_or_a_plain_error(place, value):
    fields = {"rewrites": [{"name": "mean-std", place: value}]} if place == "parameters" else {place: value}
    try:
        bench = mowork.Workbench("example:classifier", recipe=Recipe.parse(recipe_text(**fields)))
    except MoworkError:
        return
    assert not any(step.error for step in bench.state.history.steps)
    assert Recipe.parse(bench.recipe.json()) == bench.recipe


def test_old_states_are_let_go():
    bench = mowork.Workbench("example:classifier", preprocessing={})
    snapshots = []
    for mean in range(1, 101):
        bench.enable("mean-std", mean=mean).compare()
        snapshots.append(weakref.ref(bench.diff().after))
    gc.collect()
    assert not any(snapshot() for snapshot in snapshots[:50])


def test_the_graph_is_handed_out_to_networkx():
    graph = mowork.Workbench(parse(RELUS)).networkx()
    assert graph.nodes["a"]["op_type"] == "Relu" and [
        data["tensors"] for *_, data in graph.edges(data=True)
    ] == [["p"], ["q"]]


def test_a_picture_of_the_graph_never_replaces_the_sample(tmp_path):
    sample = shutil.copy(DATA / "pictures/palette.png", tmp_path)
    with pytest.raises(MoworkError, match="is the sample"):
        mowork.Workbench(sample=sample).draw(sample)


def test_a_rewrite_that_changed_nothing_is_named_beside_the_verdict():
    notes = mowork.Workbench("example:classifier").enable("input-format", dtype="uint8").compare().notes
    assert notes[0].startswith("input-format is on but changed nothing: its caller still normalises")


def test_a_mean_on_the_wrong_scale_is_questioned():
    bench = mowork.Workbench().enable("mean-std", preset="imagenet", mean="123.7, 116.3, 103.5")
    assert "meant for 0 to 255?" in bench.compare().notes[0]


def test_assigning_a_sample_or_shapes_takes_effect():
    bench = mowork.Workbench(parse(RELUS))
    bench.shapes = {"x": [3, 4]}
    assert bench.feeds()["x"].shape == (3, 4)
    bench.sample = {"x": noise(2, 4)}
    np.testing.assert_array_equal(bench.feeds()["x"], noise(2, 4))


def test_an_own_rewrite_that_hangs_can_be_stopped():
    def hangs(model):
        turns = 0
        while model:
            turns += 1
        yield

    bench = mowork.Workbench(parse(RELUS))
    with pytest.raises(Cancelled), Stop() as stop:
        threading.Timer(0.1, stop.request).start()
        bench.enable(hangs)
    assert bench.enable("relu1").compare().verdict == "identical"
