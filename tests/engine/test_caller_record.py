import json

import numpy as np
import onnx
import pytest
from detectors import detector
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, noise, parse, run

from mowork import MoworkError, Workbench, cli, graph
from mowork.engine.caller_record import KEY, Record, Recorded, read_record
from mowork.examples import EXAMPLES
from mowork.samples.normalization import PRESETS, MeanImage, Normalization
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize

AGREES = ("identical", "close")
WEIGHTS = (np.arange(108, dtype=np.float32).reshape(4, 3, 3, 3) % 7 - 3) / 8
CAMERA = {"dtype": "uint8", "layout": "NHWC", "reverse_channels": True}
RECIPES = {
    "normalised": {"mean-std": {}},
    "folded": {"mean-std": {}, "fold-preprocessing": {}},
    "bgr": {"input-format": {"reverse_channels": True}},
    "bgr folded": {"input-format": {"reverse_channels": True}, "fold-preprocessing": {}},
    "nhwc": {"input-format": {"layout": "NHWC"}},
    "camera": {"mean-std": {}, "input-format": CAMERA, "fold-preprocessing": {}},
}


def conv(**metadata):
    model = parse("g (float[N,3,8,8] x) => (float[N,4,6,6] y) {y = Conv(x, w)}", w=WEIGHTS)
    onnx.helper.set_model_props(model, metadata)
    return model


def rewritten(model, recipe, preprocessing="imagenet"):
    bench = Workbench(model, preprocessing=preprocessing)
    for name, parameters in RECIPES[recipe].items():
        bench.enable(name, **parameters)
    return bench


def metadata(model):
    return {entry.key: entry.value for entry in model.metadata_props}


@pytest.mark.parametrize("external_data", [False, True])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_leaves_its_own_result_alone(recipe, external_data, tmp_path):
    once = rewritten(conv(), recipe)
    path = once.save(tmp_path / "once.onnx", external_data=external_data, force=True)
    assert Workbench(path).caller == once.caller
    twice = Workbench(path, recipe=once.recipe)
    assert twice.caller == once.caller
    assert not twice.state.history.commits
    assert metadata(twice.proto()) == metadata(once.proto())


def test_values_in_the_recipe_are_not_applied_twice_either():
    once = Workbench(conv()).enable("mean-std", preset="vgg").enable("fold-preprocessing")
    twice = Workbench(once.proto(), recipe=once.recipe)
    assert "already normalises" in twice.matches("mean-std")[0].reason
    assert np.array_equal(run(twice.proto(), twice.feeds())["y"], run(once.proto(), twice.feeds())["y"])


@pytest.mark.parametrize("preprocessing", [None, "imagenet"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_agrees_with_its_own_result_either_way_round(recipe, preprocessing):
    result = rewritten(conv(), recipe).proto()
    for first, second in ((conv(), result), (result, conv())):
        assert Workbench(first, against=second, preprocessing=preprocessing).compare().verdict in AGREES


@pytest.mark.parametrize("preprocessing", [None, "imagenet"])
def test_a_bgr_result_agrees_though_its_normalisation_was_not_known(preprocessing):
    result = rewritten(conv(), "bgr folded", None).proto()
    assert Workbench(conv(), against=result, preprocessing=preprocessing).compare().verdict in AGREES


@pytest.mark.parametrize("options", [{}, {"dtype": "float32"}, {"keep_normalization": False}])
def test_a_result_without_its_preprocessor_agrees_and_is_not_resized_again(options):
    once = Workbench("example:shapes").enable("remove-preprocessor", **options)
    assert Workbench("example:shapes", against=once.proto()).compare().verdict in AGREES
    assert Workbench(EXAMPLES["shapes"].model(), against=once.proto()).compare().verdict in AGREES
    twice = Workbench(once.proto(), recipe=once.recipe)
    assert twice.caller == once.caller
    assert not twice.state.history.commits


@pytest.mark.parametrize("resizer", ["keep-aspect", "padded"])
def test_a_result_that_keeps_the_aspect_agrees_either_way_round(resizer):
    source = detector("B", resizer)
    once = Workbench(source).enable("remove-preprocessor", dtype="float32")
    assert Workbench(once.proto()).caller == once.caller
    for first, second in ((source, once.proto()), (once.proto(), source)):
        assert Workbench(first, against=second).compare().verdict in AGREES


def test_a_rounded_padding_pixel_is_named_as_the_cause():
    source = detector("B", "padded")
    result = Workbench(source).enable("remove-preprocessor").proto()
    assert "which uint8 rounds" in repr(Workbench(source, against=result).compare(search=False))


def test_a_record_hides_no_fault():
    result = rewritten(conv(), "camera").proto()
    wrong = conv()
    wrong.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(WEIGHTS[:, ::-1], "w"))
    assert Workbench(wrong, against=result).compare().verdict == "diverged"


def test_a_second_models_preprocessing_can_be_stated(tmp_path):
    result = rewritten(conv(), "camera").proto()
    del result.metadata_props[:]
    bench = Workbench(conv(), against=result, preprocessing="imagenet")
    assert bench.compare().verdict == "diverged"
    bench.against_preprocessing = {"reverse_channels": True}
    assert bench.compare().verdict in AGREES
    onnx.save(conv(), a := str(tmp_path / "a.onnx"))
    onnx.save(result, b := str(tmp_path / "b.onnx"))
    stated = ["--against-preprocessing", "divisor=1", "reverse_channels=true"]
    assert cli.main(["diff", a, b, "--preprocessing", "imagenet", *stated]) == 0
    with pytest.raises(MoworkError, match="for a second model"):
        Workbench(conv(), against_preprocessing="unit")


def test_other_preprocessing_outranks_the_record():
    saved = Workbench(conv(), preprocessing="unit").proto()
    assert Workbench(saved).caller["x"].normalization == PRESETS["unit"]
    assert Workbench(saved, preprocessing="imagenet").caller["x"].normalization == PRESETS["imagenet"]


def test_nothing_is_recorded_where_nothing_is_known():
    assert not Workbench(conv()).proto().metadata_props


def test_a_record_outlives_what_does_not_touch_the_input():
    once = rewritten(conv(), "bgr")
    model = onnx.shape_inference.infer_shapes(once.proto())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    model.graph.node[-1].output[0], model.graph.node[-1].name = "features", "renamed"
    model.graph.node.append(onnx.helper.make_node("Relu", ["features"], ["y"]))
    assert Workbench(model).caller["x"].normalization == once.caller["x"].normalization


def test_a_stale_record_is_not_used():
    model = Workbench(conv(), preprocessing="unit").proto()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(WEIGHTS / 255, "w"))
    bench = Workbench(model)
    assert bench.caller == Workbench(conv()).caller
    assert "another tool has changed" in repr(bench.compare())
    assert Workbench(bench.proto()).caller == bench.caller


def test_an_optimised_result_is_fed_as_before_and_not_normalised_again():
    once = rewritten(conv(), "camera")
    optimised = once.proto()
    optimised.graph.node.insert(0, onnx.helper.make_node("Identity", ["x"], ["same"]))
    optimised.graph.node[1].input[0] = "same"
    assert Workbench(once.proto(), against=optimised).compare().verdict in AGREES
    assert not Workbench(optimised).enable("mean-std", preset="imagenet").state.history.commits


def test_a_record_copied_to_the_source_describes_the_source():
    source = conv(**metadata(rewritten(conv(), "folded").proto()))
    assert Workbench(source).enable("mean-std").matches("mean-std").applied


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-9],
        lambda text: text.replace("255", "256"),
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda _: "[]",
        lambda _: "[" * 100_000,
    ],
)
def test_a_damaged_record_is_not_used(damage):
    text = metadata(Workbench(conv(), preprocessing="unit").proto())[KEY]
    bench = Workbench(conv(**{KEY: damage(text)}))
    assert bench.caller == Workbench(conv()).caller
    assert "so it is not used" in repr(bench.compare())


@given(
    st.sampled_from([None, Resize(8, 8), KeepAspect(4, 8), KeepAspect(4, 8, (1.5, 2, 3), "true_shape")]),
    st.sampled_from([*PRESETS.values(), Normalization(), Normalization(mean=MeanImage.of(noise(3, 8, 8)))]),
    st.booleans(),
)
def test_any_preprocessing_is_read_back(resize, normalization, reverse):
    prep = Preprocessing("float32", ("N", 3, 8, 8), "NCHW", resize, reverse, normalization)
    record = Record((Recorded("x", "0", prep),))
    assert read_record(graph.load(conv(**{KEY: record.text()}))) == record


def test_a_stored_record_of_version_1_is_read():
    """Never regenerate the fixture: models that hold such records are out there."""
    stored = DATA / "caller-v1.onnx"
    assert json.loads(metadata(onnx.load(stored))[KEY])["version"] == 1
    prep = Workbench(stored).caller["x"]
    assert (prep.dtype, prep.layout, prep.reverse_channels) == ("uint8", "NHWC", True)
    assert prep.in_model == {"normalization", "reverse_channels"}
    assert Workbench(conv(), against=stored).state.start.caller["x"].normalization == PRESETS["imagenet"]
    assert not Workbench(stored).caller.notes


def test_image_metadata_is_honoured_and_stays_true():
    source = conv(**{"image.bitmappixelformat": "BGR8", "Image.NominalPixelRange": "Normalized_1_1"})
    bench = Workbench(source)
    assert (bench.caller["x"].reverse_channels, bench.caller["x"].normalization) == (
        True,
        PRESETS["inception"],
    )
    result = bench.enable("mean-std").enable("input-format", reverse_channels=True).proto()
    assert metadata(result)["image.bitmappixelformat"] == "Rgb8"
    assert metadata(result)["Image.NominalPixelRange"] == "NominalRange_0_255"
    assert "Image.NominalPixelRange" not in metadata(Workbench(source, preprocessing="imagenet").proto())


def test_denotations_give_the_layout_and_follow_their_axes():
    source = parse("g (float[1,3,8,3] x) => (float[1,3,8,3] y) {y = Neg(x)}")
    batch, feature, channel = "DATA_BATCH", "DATA_FEATURE", "DATA_CHANNEL"
    for info in (source.graph.input[0], source.graph.output[0]):
        info.type.denotation = "IMAGE"
        for dim, text in zip(
            info.type.tensor_type.shape.dim, [batch, feature, feature, channel], strict=True
        ):
            dim.denotation = text
    onnx.helper.set_model_props(source, {"Image.BitmapPixelFormat": "Rgb8"})
    result = Workbench(source).enable("input-format", layout="NCHW", reverse_channels=True).proto()
    (x,), (y,) = result.graph.input, result.graph.output
    assert x.type.denotation == "IMAGE"
    assert [dim.denotation for dim in x.type.tensor_type.shape.dim] == [batch, channel, feature, feature]
    assert y == source.graph.output[0]
    assert "Image.BitmapPixelFormat" not in metadata(result)  # The input is BGR now, and the output RGB.


def test_a_loaded_recipe_is_the_saved_one_unless_preprocessing_is_given_with_it():
    bench = Workbench(conv()).enable("mean-std", mean=127, std=128)
    saved, bench.preprocessing = bench.recipe, "imagenet"
    with_preprocessing = bench.recipe
    bench.recipe = saved
    assert bench.recipe == saved
    for recipe in (saved, with_preprocessing):
        assert Workbench(conv(), preprocessing="unit", recipe=recipe).preprocessing == {"preset": "unit"}
