from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import noise, parse, photo, run

from mowork import MoworkError
from mowork.engine.callers import original_caller
from mowork.graph import load
from mowork.samples import pixels
from mowork.samples.caller import Caller
from mowork.samples.feeds import as_picture
from mowork.samples.given_shapes import read_shapes, show_shapes
from mowork.samples.normalization import PRESETS, MeanImage, Normalization
from mowork.samples.pictures import read_picture
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize
from mowork.samples.ranges import read_ranges
from mowork.samples.sources import read_samples

PHOTO = photo(9, 13)
FREE = Preprocessing("uint8", (None, None, None, 3), "NHWC")
FIXED = Preprocessing("float32", ("N", 3, 4, 5), "NCHW")
PADDED = replace(FREE, shape=(1, 8, 8, 3), resize=KeepAspect(6, 8, (1.4, 2.6, 3), "true_shape"))


def caller_of(inputs, body="y = Identity(x)", preprocessing=None, **weights):
    return original_caller(load(parse(f"m ({inputs}) => (y) {{ {body} }}", **weights)), preprocessing)


def feeds(sample, *chain, shapes=None):
    callers = [prep if isinstance(prep, Caller) else Caller({"x": prep}) for prep in chain]
    return read_samples(sample, callers[0], shapes)[0].feeds(callers)


@pytest.mark.parametrize(
    ("size", "expected"), [((480, 640), (600, 800)), ((375, 1242), (309, 1024)), ((333, 500), (600, 901))]
)
def test_keeps_aspect(size, expected):
    assert pixels.resize_keeping_aspect(np.zeros((*size, 1), np.uint8), 600, 1024).shape[:2] == expected


def test_pads_and_gives_the_true_shape():
    (feed,) = feeds(PHOTO, PADDED)
    assert feed["true_shape"].tolist() == [[6, 8, 3]]
    assert (feed["x"][0, 6:] == [1, 3, 3]).all()
    np.testing.assert_array_equal(feed["x"][0, :6], np.rint(pixels.resize(PHOTO, 6, 8)))


@pytest.mark.parametrize(
    "prep",
    [
        FREE,
        PADDED,
        replace(FREE, resize=KeepAspect(6, 20), dtype="float32"),
        replace(FIXED, shape=(2, 3, 4, 5), normalization=PRESETS["imagenet"], reverse_channels=True),
        replace(FIXED, shape=(1, 1, 4, 5), normalization=Normalization(multiplier=(2,)), dtype="float64"),
        Preprocessing("float16", (4, None, 3), "HWC"),
    ],
)
def test_the_code_stands_alone_and_makes_the_same_feed(prep):
    caller, module = Caller({"a'\"\nb": prep}), {}
    exec(caller.code(), module)
    (expected,), made = feeds(PHOTO, caller), module["preprocess"](PHOTO)
    assert made.keys() == expected.keys() == caller.describe().keys()
    for name in made:
        np.testing.assert_array_equal(made[name], expected[name], strict=True)


def test_the_code_asks_for_what_it_cannot_hold():
    mean = noise(3, 4, 5)
    picture = replace(FIXED, normalization=Normalization(mean=MeanImage.of(mean)))
    module = {}
    exec(Caller({"x": picture, "n": Preprocessing("int64", (1,))}).code(), module)
    made = module["preprocess"](PHOTO[:4, :5], {"n": [3]}, {"x": mean.transpose(1, 2, 0)})
    np.testing.assert_array_equal(made["x"][0], PHOTO[:4, :5].transpose(2, 0, 1) - mean)
    assert made["n"].tolist() == [3]


def test_the_words_show_the_formula():
    words = Caller({"x": replace(FIXED, normalization=Normalization(255, (0.5,), (1, 2, 4)))}).describe()["x"]
    assert "Normalise: (x / 255 - 0.5) / [1, 2, 4]" in words


@pytest.mark.parametrize("sample", [None, PHOTO, {"x": noise(2, 3, 4, 5)}])
def test_equal_steps_give_the_same_array(sample):
    callers = [
        Caller({"x": s}) for s in (FIXED, replace(FIXED, could_normalize=True), FIXED.with_layout("NHWC"))
    ]
    (read,) = read_samples(sample, callers[0])
    first, second, third = read.feeds(callers)
    assert first["x"] is second["x"] is read.feeds(callers[:1])[0]["x"]
    np.testing.assert_array_equal(third["x"], first["x"].transpose(0, 2, 3, 1))


@given(st.sampled_from(list(PRESETS)), st.booleans(), st.sampled_from(["float32", "float64"]))
def test_arrays_give_back_their_pixels(preset, reverse, dtype):
    prep = Preprocessing(dtype, (1, 3, 9, 13), "NCHW", None, reverse, PRESETS[preset])
    (fed,) = feeds(PHOTO, prep)
    np.testing.assert_array_equal(feeds(fed, prep, replace(FREE, dtype=dtype))[1]["x"][0], PHOTO)
    np.testing.assert_array_equal(as_picture(fed["x"], prep), PHOTO)


@pytest.mark.parametrize("sample", [None, PHOTO, {"x": PHOTO[None, :7, :7]}])
def test_a_resize_taken_over_starts_from_what_the_model_was_fed(sample):
    original = replace(FREE, shape=(None, 7, 7, 3))
    before, after = feeds(sample, original, Preprocessing("float32", (3, 4, 5, 3), "NHWC", Resize(4, 5)))
    assert len(before["x"]) == 3
    np.testing.assert_array_equal(after["x"], pixels.resize(before["x"], 4, 5))


def test_a_free_size_follows_another_models_fixed_one():
    free, fixed = feeds(PHOTO, replace(FIXED, shape=(1, 3, None, None)), FIXED)
    np.testing.assert_array_equal(free["x"], fixed["x"])


def test_random_values_reach_both_sides_of_clamps():
    x = feeds(None, Preprocessing("float32", (1, 6)))[0]["x"]
    assert x.min() < -6 and x.max() > 6 and np.abs(x).min() < 1
    np.testing.assert_array_equal(x, feeds(None, Preprocessing("float32", (1, 6)))[0]["x"])


def test_random_inputs_suit_a_text_model():
    model = parse(
        """m (int64[batch, time] ids, int64[batch, time] attention_mask, int64[batch] lengths, float[1] pace)
        => (y) { flat = Flatten(ids)  rows = Gather(table, flat)  y = Div(rows, pace) }""",
        table=noise(5, 2),
    )
    (feed,) = feeds(None, original_caller(load(model)), shapes={"ids": "2x40"})
    assert set(feed["ids"].ravel()) == set(range(5))
    assert (
        feed["attention_mask"].shape == (2, 40) and feed["attention_mask"][0].tolist() == [1] * 30 + [0] * 10
    )
    assert feed["lengths"].tolist() == [40, 40]
    assert feed["pace"] > 0
    assert np.isfinite(run(model, feed)["y"]).all()


@pytest.mark.parametrize(
    ("inputs", "body", "layout", "shape"),
    [
        (
            "float[1, 3, 3, 3] x",
            "t = Transpose<perm = [0, 3, 1, 2]>(x)  y = Conv(t, w)",
            "NHWC",
            (1, 3, 3, 3),
        ),
        ("float[n, c, h, 8] x", "t = Mul(x, x)  y = Conv(t, w)", "NCHW", (1, 3, 9, 8)),
        ("float[3, 5, 3] x", "t = Unsqueeze(x, zero)  y = Conv(t, w)", "CHW", (3, 5, 3)),
        ("float[] x", "y = Conv(x, w)", "NCHW", (1, 3, 9, 13)),
        ("int8[1, 5, 5, 1] x", "y = Identity(x)", "NHWC", (1, 5, 5, 1)),
        ("uint8[h, k, 3] x", "y = Identity(x)", "HWC", (9, 13, 3)),
    ],
)
def test_finds_the_layout(inputs, body, layout, shape):
    caller = caller_of(inputs, body, w=noise(2, 3, 1, 1), zero=np.array([0]))
    assert (caller["x"].layout, caller["x"].layout_is_guess) == (layout, False)
    assert feeds(PHOTO, caller)[0]["x"].shape == shape


def test_int8_pictures_are_shifted_into_range():
    assert (feeds(PHOTO, caller_of("int8[1, 9, 13, 3] x"))[0]["x"] == PHOTO.astype(int) - 128).all()


def test_a_folder_is_read_lazily_and_in_order(tmp_path):
    for name in ("b10.JPG", "b2.png", ".hidden.png"):
        Image.fromarray(PHOTO).save(tmp_path / name)
    np.savez(tmp_path / "c.npz", x=noise(1, 3, 4, 5))
    np.save(tmp_path / "d.npy", noise(1, 3, 4, 5, dtype=float))
    (tmp_path / "notes.txt").write_text("")
    (tmp_path / "z.png").write_text("broken")
    samples = read_samples(tmp_path, Caller({"x": FIXED}))
    assert [sample.name for sample in samples[:4]] == ["b2.png", "b10.JPG", "c.npz", "d.npy"]
    assert [sample.kind for sample in samples[1:4]] == ["picture", "arrays", "arrays"]
    with pytest.raises(MoworkError, match=r"z\.png is not a picture"):
        samples[4]


def test_overrides_reach_only_the_models_that_take_them():
    caller = caller_of("float[2] x, float[2] k", "y = Add(x, k)", k=noise(2))
    assert list(feeds(None, caller)[0]) == ["x"]
    before, after = feeds({"x": [1, 2], "k": [3, 4]}, caller, replace(caller, optional={}))
    assert (sorted(before), list(after)) == (["k", "x"], ["x"])


@pytest.mark.parametrize(
    ("sample", "shapes", "message"),
    [
        ({"z": PHOTO}, None, "no input 'z'"),
        ({}, None, "no array for 'x'"),
        ({"x": PHOTO}, None, "Add the batch axis"),
        ({"x": PHOTO[None] / 2}, None, "uint8 cannot hold"),
        ({"x": "cat.png"}, None, "not an array"),
        ([PHOTO, "missing.png"], None, "Check the path"),
        ([], None, "empty"),
        (7, None, "cannot be a sample"),
        (None, {"x": (1, 5, 5, 4)}, "fixed dimensions"),
        (None, {"x": (1, 10**5, 10**5, 3)}, "limit"),
    ],
)
def test_bad_samples(sample, shapes, message):
    with pytest.raises(MoworkError, match=message):
        read_samples(sample, Caller({"x": FREE}), shapes)


def test_never_unpickles(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.array([{}]))
    with pytest.raises(MoworkError, match="pickled"):
        read_samples(tmp_path / "s.npz", Caller({"x": FREE}))


@pytest.mark.parametrize(
    ("preprocessing", "message"),
    [
        ("imagnet", "imagenet"),
        ({"scale": 2}, "no preprocessing parameter"),
        (3, "preset"),
        ({"std": "1 2"}, "3 channels"),
    ],
)
def test_bad_preprocessing(preprocessing, message):
    with pytest.raises(MoworkError, match=message):
        caller_of("float[1, 3, 4, 5] x", preprocessing=preprocessing)


@pytest.mark.parametrize("preset", ["imagenet", "unit", "vgg"])
def test_an_integer_input_cannot_have_been_normalised_so(preset):
    with pytest.raises(MoworkError, match="uint8, which cannot hold"):
        caller_of("uint8[1, 4, 5, 3] x", preprocessing=preset)


TEXT = "int64[batch, time] input_ids, int64[batch, time] attention_mask, float[batch, 3, h, w] x"


@pytest.mark.parametrize(
    "shapes",
    [
        *({"batch": 4, "h": 5}, {"batch": "4", "h": np.int64(5)}, "batch=4,h=5", " batch = 4; h = 5\r\n"),
        *(
            "batch:4 h:5",
            '{"batch": 4, "h": 5}',
            "batch[4], h[5]",
            "h=5 input_ids[4, 16]",
            "input_ids=4X16, h: 5",
        ),
    ],
)
def test_sizes_by_dimension_name(shapes):
    caller = caller_of(TEXT)
    (made_up,), (pictured,) = (feeds(sample, caller, shapes=shapes) for sample in (None, PHOTO))
    assert [array.shape for array in made_up.values()] == [(4, 16), (4, 16), (4, 3, 5, 224)]
    assert pictured["x"].shape == (4, 3, 5, 13)
    assert read_shapes(show_shapes(shapes), caller) == read_shapes(shapes, caller)


@pytest.mark.parametrize(
    ("sample", "shapes", "message"),
    [
        (None, "bacth=4", "Did you mean 'batch'"),
        (None, "batch=1.5", "one whole number"),
        (None, "batch=four", "whole numbers"),
        (None, "batch=2, input_ids[3, 4]", "both"),
        (None, "time=1e9", "limit"),
        ({"input_ids": [[1]], "attention_msk": [[1]]}, None, "Did you mean 'attention_mask'"),
        ({"input_ids": [[1]], "picture": PHOTO}, None, "no input 'picture'"),
        ({"token_type_ids": [[1]]}, None, "no input 'token_type_ids'"),
        ({"input_ids": [[1], [1, 2]]}, None, "padding=True"),
    ],
)
def test_bad_names_and_sizes(sample, shapes, message):
    with pytest.raises(MoworkError, match=message):
        read_samples(sample, caller_of(TEXT), shapes)


def test_a_size_may_be_a_formula_of_others():
    caller = Caller({"a": Preprocessing("float32", (1, "2*n + 1")), "b": Preprocessing("float32", (1, "n"))})
    assert feeds({"b": noise(1, 5)}, caller)[0]["a"].shape == (1, 11)


@given(
    st.sampled_from(["float32", "float16", "float64", "int64", "uint8"]),
    st.sampled_from(["x", "mask", "sr", "position_ids", "lengths"]),
    st.floats(-100, 100),
    st.floats(101, 1e30) | st.just(np.inf),
    st.sampled_from([(), (1,), (2, 9)]),
)
def test_made_up_values_stay_in_their_range(dtype, name, low, high, shape):
    caller = Caller({name: Preprocessing(dtype, shape)})
    (sample,) = read_samples(None, caller, None, read_ranges((low, high), caller))
    values = sample.feeds([caller])[0][name]
    assert values.shape == shape and values.dtype == dtype
    assert low <= values.min().item() <= values.max().item() <= high and np.isfinite(values).all()


@pytest.mark.parametrize("limits", [(-1, 1), (0, np.inf), (50, 60)])
def test_made_up_pictures_stay_in_their_range(limits):
    caller = Caller({"x": replace(FIXED, normalization=PRESETS["imagenet"])})
    values = read_samples(None, caller, None, {"x": limits})[0].feeds([caller])[0]["x"]
    assert limits[0] <= values.min() < values.max() - 1 < limits[1] - 1


@pytest.mark.parametrize(("level", "read"), [(200, 200), (200 * 256, 200)])
def test_an_int32_picture(level, read):
    assert (read_picture(Image.fromarray(np.full((2, 2), level, np.int32))) == read).all()


def test_a_dark_16_bit_file_stays_dark():
    assert not read_picture(b"P5 1 1 65535 \x00\xc8").any()


def test_an_encoders_cache_is_as_long_as_its_input():
    caller = caller_of(
        "int64[batch, source] encoder_attention_mask, int64[batch, target] x, "
        "float[batch, 2, past, 4] past_decoder_key, float[batch, 2, source_out, 4] past_encoder_key"
    )
    (feed,) = feeds(None, caller, shapes="source=7")
    assert (feed["past_encoder_key"].shape[2], feed["past_decoder_key"].shape[2]) == (7, 16)


def test_torch_tensors_are_detached():
    class Tensor:
        dtype = "torch.float32"
        detach = cpu = lambda self: self

        def numpy(self):
            return noise(1, 3, 4, 5)

    for sample in (Tensor(), {"x": Tensor()}):
        np.testing.assert_array_equal(feeds(sample, FIXED)[0]["x"], noise(1, 3, 4, 5))
