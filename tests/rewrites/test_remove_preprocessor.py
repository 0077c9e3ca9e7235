import numpy as np
import onnx
import pytest
from detectors import INCEPTION, INVERTED, MEANS, STANDARD, detector, scrambled
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TRAPS, run

from mowork import MoworkError, Workbench
from mowork.examples import EXAMPLES, picture
from mowork.samples.pictures import read_picture

NAME = "remove-preprocessor"
PHOTO = picture("red triangle", height=45, width=61)
DETECTORS = ["faster_rcnn", "ssd_coco_2018", "ssd_fpn_padded", "ssdlite_pedestrian", "tf2_ssd_fpnlite"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(bench):
        path = tmp_path_factory.mktemp("saved") / "model.onnx"
        bench.save(path)
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)

    return save


def removed(model, sample=PHOTO, preprocessing=None, **parameters):
    bench = Workbench(model, sample=sample, preprocessing=preprocessing)
    bench.enable(NAME, **parameters)
    assert bench.matches(NAME).applied, bench.matches(NAME)
    return bench


def refusal(model, **parameters):
    bench = Workbench(model, sample=PHOTO)
    bench.enable(NAME, **parameters)
    (match,) = bench.matches(NAME)
    assert not (match.applied or bench.diff().removed or bench.diff().added)
    return match.reason


def standalone(bench, photo):
    """The feed, made by the code that users copy."""
    namespace = {}
    exec(bench.caller.code(), namespace)
    return namespace["preprocess"](photo)


def interface(model):
    tensors = {value.name: value.type.tensor_type for value in model.graph.input}
    return {
        key: (onnx.helper.tensor_dtype_to_np_dtype(t.elem_type), [d.dim_value or None for d in t.shape.dim])
        for key, t in tensors.items()
    }


def kinds(nodes):
    return [node.op_type for node in nodes]


def assert_agree(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert found[key].shape == array.shape
        np.testing.assert_allclose(found[key], array, rtol=0, atol=tolerance * np.abs(array).max())


@settings(max_examples=40)
@given(
    variant=st.fixed_dictionaries(
        {
            "form": st.sampled_from("ABC"),
            "resizer": st.sampled_from(["fixed", "keep-aspect", "padded"]),
            "normalize": st.sampled_from([INCEPTION, MEANS, STANDARD, INVERTED]),
            "loop": st.booleans(),
            "channels_first": st.booleans(),
            "shape_first": st.booleans(),
            "opset": st.sampled_from([11, 12, 13, 15, 18, 21]),
        }
    ),
    parameters=st.sampled_from([{"dtype": "float32"}, {"keep_normalization": False}]),
    batch=st.sampled_from([1, 2]),
    height=st.integers(8, 90),
    width=st.integers(8, 90),
)
def test_every_form_agrees_in_float32(saved, variant, parameters, batch, height, width):
    model, batch = scrambled(detector(**variant)), batch if variant["loop"] else 1
    photo = picture("blue square", height=height, width=width)
    bench = removed(model, photo, batch=batch, **parameters)
    after = saved(bench)
    assert kinds(after.graph.node).count("Loop") == 1
    assert not {"Resize", "Pad"} & set(kinds(after.graph.node))
    assert_agree(run(after, standalone(bench, photo)), run(model, {"image": np.stack([photo] * batch)}))
    assert bench.compare().verdict in ("close", "identical")
    assert "no Loop or Resize" in refusal(after)


@pytest.mark.parametrize("form", "ABC")
@pytest.mark.parametrize(
    ("resizer", "inputs"),
    [
        ("fixed", {"image": (np.uint8, [1, 12, 20, 3])}),
        ("keep-aspect", {"image": (np.uint8, [1, None, None, 3])}),
        ("padded", {"image": (np.uint8, [1, 28, 28, 3]), "true_shape": (np.int32, [1, 3])}),
    ],
)
def test_by_default_the_input_stays_uint8_and_the_rounding_is_declared(saved, form, resizer, inputs):
    model = detector(form, resizer, STANDARD)
    bench = removed(model)
    after = saved(bench)
    assert interface(after) == inputs
    assert_agree(run(after, standalone(bench, PHOTO)), run(model, {"image": PHOTO[None]}), 1e-2)
    assert bench.compare().verdict == "changed"
    lifted = ["Div", "Sub", "Div"] if form == "C" else []
    assert [kind for kind in kinds(bench.diff().added) if kind in ("Div", "Sub")] == lifted


@pytest.mark.parametrize(
    ("form", "pixel"), [("A", [0, 0, 0]), ("B", [124, 117, 104]), ("C", [124, 117, 104])]
)
def test_the_padding_is_what_the_model_padded_with(form, pixel):
    feeds = removed(detector(form, "padded", MEANS)).feeds()
    assert feeds["image"][0, -1, -1].tolist() == pixel
    assert feeds["true_shape"].tolist() == [[18, 24, 3]]


def test_the_built_in_example_keeps_its_cast_mul_and_sub():
    bench = removed(EXAMPLES["shapes"].model())
    assert kinds(bench.diff().added) == ["Transpose"]
    assert not {"Cast", "Mul", "Sub"} & set(kinds([*bench.diff().removed, *bench.diff().changed]))


def test_a_large_noisy_picture_raises_no_alarm():
    photo = np.random.default_rng(0).integers(256, size=(3001, 4003, 3), dtype=np.uint8)
    model = detector(fixed=np.int64([300, 300]))
    assert removed(model, photo).compare().verdict == "changed"
    assert removed(model, photo, dtype="float32").compare().verdict in ("close", "identical")


@pytest.mark.parametrize("resizer", ["fixed", "keep-aspect", "padded"])
def test_an_input_of_one_size(saved, resizer):
    model = detector("B", resizer, shape="N, 45, 61, 3")
    bench = removed(model, dtype="float32")
    assert_agree(run(saved(bench), standalone(bench, PHOTO)), run(model, {"image": PHOTO[None]}))
    assert saved(removed(model))


@pytest.mark.parametrize("keep", [True, False])
def test_the_caller_s_own_normalisation_is_combined_with_the_model_s(saved, keep):
    model = detector("B", "padded", MEANS, edits=[("uint8", "float")])
    expected = run(model, {"image": (PHOTO[None] / np.float32(127.5) - 1)})
    bench = removed(model, preprocessing="inception", keep_normalization=keep)
    assert_agree(run(saved(bench), standalone(bench, PHOTO)), expected)


@pytest.mark.parametrize("resizer", ["fixed", "keep-aspect", "padded", "none"])
def test_another_size_rebuilds_the_true_shape(saved, resizer):
    bench = removed(detector("A", resizer), size="16 x 10", batch=2, dtype="float32")
    after = saved(bench)
    assert interface(after) == {"image": (np.float32, [2, 16, 10, 3])}
    model = detector("A", "fixed", fixed=np.int64([16, 10]))
    assert_agree(run(after, bench.feeds()), run(model, {"image": np.stack([PHOTO] * 2)}))
    assert bench.compare().verdict == "changed"


@pytest.mark.parametrize("size", [None, 16])
def test_the_trap_still_supplies_the_window(saved, size):
    bench = removed(TRAPS / "preprocess_tf_detector_loop.onnx", size=size)
    window = run(saved(bench), bench.feeds())["Postprocessor/window:0"]
    assert window.tolist() == [[size or 8, size or 8, 3]]


@pytest.mark.parametrize(
    ("resizer", "text"),
    [
        ("fixed", "fixed_shape_resizer { height: 12 width: 20 }"),
        ("keep-aspect", "keep_aspect_ratio_resizer { min_dimension: 18 max_dimension: 28 }"),
        ("padded", "keep_aspect_ratio_resizer {min_dimension:18 max_dimension:28 pad_to_max_dimension:true}"),
    ],
)
def test_a_loop_with_no_resize_takes_its_size_from_the_config(saved, tmp_path, resizer, text):
    (tmp_path / "pipeline.config").write_text(f"model {{ ssd {{ image_resizer {{ {text} }} }} }}")
    bench = removed(detector("B", "none"), config=tmp_path / "pipeline.config", dtype="float32")
    assert_agree(run(saved(bench), bench.feeds()), run(detector("B", resizer), {"image": PHOTO[None]}))
    assert bench.compare().verdict == "changed"


def test_the_graph_s_size_comes_before_the_config_s():
    bench = removed(detector(), config="image_resizer { fixed_shape_resizer { } }")
    assert bench.feeds()["image"].shape == (1, 12, 20, 3)
    assert "the config says 300 × 300" in bench.matches(NAME)[0].note


def inside(line):
    return [("(planes, nothing", "(faulty, nothing"), ("target =", f"faulty = {line}\n target =")]


def slicing(start, end, axis, step=1):
    bounds = dict(
        zip(("start", "end", "axis", "step"), np.int64([[start], [end], [axis], [step]]), strict=True)
    )
    return {"edits": inside("Slice(planes, start, end, axis, step)"), **bounds}


THRESHOLD = "huge = Greater(raw_sides, limit) sides = Where(huge, square, fixed)"
FAULTS = [
    ("half_pixel coordinates", {"resize": 'mode = "linear"'}),
    ("is nearest", {"resize": 'coordinate_transformation_mode = "asymmetric"'}),
    ("flip, crop or swap", slicing(-1, -(2**31), 3, -1)),
    ("flip, crop or swap", slicing(-1, -(2**31), 1, -1)),
    ("flip, crop or swap", slicing(1, 2**31, 2)),
    ("the number 2000", slicing(0, 2000, 2)),
    ("the Clip", {"edits": inside("Clip(planes, one, range)")}),
    ("the Round", {"edits": inside("Round(planes)")}),
    ("one float32 constant", {"edits": inside("Mul(planes, planes)")}),
    ("not a normalisation", {"edits": inside("Div(one, planes)")}),
    ("other than zero", {"resizer": "padded", "edits": [("resized, pads", "resized, pads, one")]}),
    ("other than zero", {"resizer": "padded", "edits": [("Pad(", 'Pad <mode = "edge"> (')]}),
    ("keep-aspect resizer", {"resizer": "keep-aspect", "edits": [("Round", "Floor")]}),
    ("does not explain", {"edits": [("sides = Identity(fixed)", THRESHOLD)], "limit": np.int64(4000)}),
    ("limit is 8192", {"fixed": np.int64([30000, 30000])}),
    (
        "before it is resized",
        {"edits": [("Shape(normalized)", "Shape(normalized) glance = ReduceMax(pixels)")]},
    ),
    ("depends on a size", {"edits": [("Shape(normalized)", "Shape(image)")]}),
    ("the input 'fixed'", {"edits": [("] image)", "] image, int64[2] fixed)")], "_unset": "fixed"}),
    ("freeze_inputs", {"edits": [("] image)", "] image, int64[2] fixed)")]}),
    ("Give size", {"resizer": "none"}),
]


@pytest.mark.parametrize(("reason", "fault"), FAULTS)
def test_what_is_not_understood_is_refused(reason, fault):
    model = detector("B", **{key: value for key, value in fault.items() if key != "_unset"})
    for tensor in [t for t in model.graph.initializer if t.name == fault.get("_unset")]:
        model.graph.initializer.remove(tensor)
    assert reason in refusal(model)


def test_parameters_that_the_model_cannot_follow_are_refused():
    assert "built for a batch of 1" in refusal(detector(loop=False), batch=2)
    baked = detector(edits=[("Cast <to = 1> (sizes)", "Identity(old)")], old=np.float32([[12, 20, 3]]))
    assert "has 12 × 20 as a constant" in refusal(baked, size=16)
    relative = [("Cast <to = 1> (sizes)", "Cast <to = 1> (sizes) share = Div(seen, canvas)")]
    padded = detector("B", "padded", edits=relative, canvas=np.int64([1, 28, 28, 1]))
    assert "has 28 × 28 as a constant" in refusal(padded, size=16)
    anchored = detector(
        edits=[("(nchw, kernel)", "(nchw, kernel) z = Add(features, grid)"), ("] features", "] z")],
        grid=np.ones(20, np.float32),
    )
    assert "built for its own size" in refusal(anchored, size=16)
    assert "cannot hold the pixel" in refusal(detector("B", "padded", MEANS, means=np.float32(-9)))


@pytest.mark.parametrize(
    "parameters",
    [
        {"size": 0},
        {"size": "1, 2, 3"},
        {"size": 2.5},
        {"batch": -1},
        {"dtype": "int8"},
        {"config": "missing.config"},
        {"dtype": "uint8", "keep_normalization": False},
    ],
)
def test_invalid_parameters_raise(parameters):
    with pytest.raises(MoworkError):
        Workbench(detector()).enable(NAME, **parameters)


@pytest.mark.parametrize("name", DETECTORS)
def test_real_detectors_keep_their_scores(corpus, saved, name):
    folder, photo = corpus / "detectors" / name, read_picture(corpus / "photos" / "chelsea.png")
    model = scrambled(onnx.load(folder / "model.onnx"))
    bench = removed(model, photo, dtype="float32", config=next(folder.glob("*.config"), None))
    assert not bench.matches(NAME)[0].note
    before = run(model, {model.graph.input[0].name: photo[None]}, optimise=True)
    after = run(saved(bench), standalone(bench, photo), optimise=True)
    (scores,) = [key for key in before if key.startswith("detection_scores")]
    np.testing.assert_allclose(after[scores], before[scores], rtol=0, atol=2e-5)
    assert bench.compare().verdict in ("close", "identical")


@pytest.mark.parametrize(
    ("dtype", "tolerance", "verdict"), [(None, 5e-3, "changed"), ("float32", 1e-5, "close")]
)
def test_the_pedestrian_is_still_found(corpus, saved, dtype, tolerance, verdict):
    path, photo = corpus / "detectors/ssdlite_pedestrian/model.onnx", corpus / "photos/astronaut.png"
    bench = removed(path, photo, dtype=dtype)
    after = saved(bench)
    assert interface(after) == {"image_tensor:0": (np.dtype(dtype or "uint8"), [1, 300, 300, 3])}
    assert not {"Mul", "Sub"} & set(kinds(bench.diff().removed))
    best = run(path, {"image_tensor:0": read_picture(photo)[None]})["detection_scores:0"].max()
    assert best == pytest.approx(0.9024, abs=1e-4)
    assert run(after, bench.feeds())["detection_scores:0"].max() == pytest.approx(best, abs=tolerance)
    assert bench.compare().verdict == verdict


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("ssd_fpn_padded", {"keep_normalization": False}), ("faster_rcnn", {"size": 320})],
)
def test_a_real_post_processor_s_loops_still_run(corpus, saved, name, parameters):
    bench = removed(corpus / "detectors" / name / "model.onnx", **parameters)
    assert run(saved(bench), bench.feeds(), optimise=True)["detection_boxes:0"].shape[::2] == (1, 4)


@pytest.mark.parametrize(
    ("nodes", "old", "words"),
    [
        ("z = Mul(features, old)", np.float32(20), "has 20 as"),
        ("z = Mul(features, old)", np.float32(1 / 12), "has 1 / 12 as"),
        ("z = Div(features, old)", np.float32([240]), "has 240 as"),
        ("z = Min(features, old)", np.float32(19), "has 19 as"),
        ("side = Cast <to = 1> (old) z = Mul(features, side)", np.int32(12), "has 12 as"),
    ],
)
def test_a_lone_constant_that_holds_the_old_size_is_found(nodes, old, words):
    model = detector(edits=[("(nchw, kernel)", f"(nchw, kernel) {nodes}"), ("] features", "] z")], old=old)
    assert words in refusal(model, size=16)
    removed(model)


def test_a_mean_or_a_side_that_stays_is_not_taken_for_the_old_size():
    removed(detector("A", normalize=MEANS, means=np.float32(20)), size=16)
    scaled = [("(nchw, kernel)", "(nchw, kernel) z = Mul(features, old)"), ("] features", "] z")]
    removed(detector(edits=scaled, old=np.float32(12)), size=(12, 16))
