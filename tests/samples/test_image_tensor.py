import argparse
import base64
import io
import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import DATA

from mowork import MoworkError, image_tensor
from mowork.commands import tensor as tensor_command
from mowork.samples.pictures import data_uri, read_picture

GOLDEN = json.loads((DATA / "golden" / "armnn.json").read_text())
HALVES = np.zeros((16, 32, 3), np.uint8)
HALVES[:, :16, 0] = HALVES[:, 16:, 2] = 255


def command(*arguments):
    parser = argparse.ArgumentParser()
    tensor_command.add_arguments(parser)
    return tensor_command.run(parser.parse_args(map(str, arguments)))


def bits(tensor):
    return " ".join(f"{word:08x}" for word in tensor.ravel().view(np.uint32))


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png(width, height, depth, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("case", GOLDEN["cases"])
def test_writes_the_golden_text(case, tmp_path):
    source, out = tmp_path / "in.png", tmp_path / "out.txt"
    Image.fromarray(np.uint8(GOLDEN["images"][case["image"]])).save(source)
    size = ["--new-width", case["new_width"], "--new-height", case["new_height"]]
    kinds = ["-f", case["model_format"], "-z", case["output_type"], "-l", case["layout"]]
    assert command("-i", source, "-o", out, *kinds, *size) == 0
    assert out.read_bytes() == case["text"].encode()
    tensor = image_tensor(
        source, **{key: case[key] for key in case.keys() - {"image", "shape", "text", "f32_hex"}}
    )
    assert list(tensor.shape) == case["shape"]
    assert case["output_type"] != "float" or bits(tensor) == case["f32_hex"]


@pytest.mark.parametrize("case", GOLDEN["custom_normalisation_cases"])
def test_explicit_values_match_the_golden_bits(case):
    geometry = {key: case[key] for key in ("new_width", "new_height", "layout")}
    picture = np.uint8(GOLDEN["images"][case["image"]])
    tensor = image_tensor(picture, divisor=case["scale"], mean=case["mean"], std=case["stddev"], **geometry)
    assert bits(tensor) == case["f32_hex"]


def test_a_batch_as_npy_with_typed_values(tmp_path):
    pictures = DATA / "pictures" / "palette.png", DATA / "pictures" / "gray16_ramp.png"
    size = "--new-width", 4, "--new-height", 2
    command("-i", *pictures, "-o", tmp_path / "out.NPY", *size, "--mean", -1, 0, 1, "--std", "[1,2,4]")
    tensor = np.load(tmp_path / "out.NPY")
    assert tensor.shape == (2, 2, 4, 3)
    assert tensor[0, 0, 0].tolist() == [256, 0, -0.25]


def test_signed_bytes():
    assert image_tensor(HALVES, "tflite", "qasymms8")[0, 0, 0].tolist() == [127, -128, -128]
    with pytest.raises(MoworkError, match="int8 holds -128 to 127"):
        image_tensor(HALVES, "caffe", np.int8)


def test_never_overwrites(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(MoworkError, match="exists"):
        command("-i", DATA / "pictures" / "palette.png", "-o", tmp_path / "out", "-f", "caffe")
    assert (tmp_path / "out").read_text() == "mine"


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        ([HALVES, HALVES[1:]], {}, "differ in size"),
        (HALVES, {"new_width": -1}, "whole numbers"),
        (HALVES, {"new_width": 10**5, "new_height": 10**5}, "limit"),
        (HALVES, {"model_format": "tflight"}, "tflite"),
        (HALVES, {"mean": [1, 2]}, "3 channels"),
        (HALVES / 255, {}, "uint8"),
        (b"", {}, "not a picture"),
        (encoded(Image.fromarray(HALVES), "PNG")[:60], {}, "cut off"),
        (encoded(Image.new("F", (2, 2)), "TIFF"), {}, "32-bit"),
        (png(13000, 13000, 8, b""), {}, "limit"),
        (png(10**5, 10**5, 8, b""), {}, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(picture, options, message):
    with pytest.raises(MoworkError, match=message):
        image_tensor(picture, **options)


@pytest.mark.parametrize(
    "source",
    [
        DATA / "pictures" / "exif_rotated.jpg",
        DATA / "pictures" / "palette.png",
        encoded(Image.fromarray(HALVES).convert("CMYK"), "JPEG"),
        encoded(Image.fromarray(HALVES), "WEBP", lossless=True),
        encoded(Image.fromarray(np.dstack([HALVES, np.zeros((16, 32), np.uint8)])), "PNG"),
        encoded(Image.fromarray(HALVES).quantize(2), "PNG", transparency=b"\x00\x80"),
        Image.open(DATA / "pictures" / "exif_rotated.jpg"),
    ],
    ids=["exif", "palette", "cmyk", "webp", "alpha", "transparent palette", "pillow"],
)
def test_photos_as_people_have_them(source):
    picture = read_picture(source)
    assert picture.shape == (16, 32, 3)
    np.testing.assert_allclose(picture[8, [4, 28]], [[255, 0, 0], [0, 0, 255]], atol=12)


def test_sixteen_bits_keep_their_high_byte():
    ramp = read_picture(DATA / "pictures" / "gray16_ramp.png")
    assert len(np.unique(ramp)) == 32
    assert (ramp == ramp[..., :1]).all()
    assert read_picture(png(1, 1, 16, b"\0\x01\xff\x80\x00\xfe\xff")).tolist() == [[[1, 128, 254]]]


@given(
    st.sampled_from(["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"]),
    st.integers(0, 150),
    st.integers(0, 255),
)
def test_a_damaged_picture_is_read_or_explained(format, position, byte):
    data = bytearray(encoded(Image.fromarray(HALVES), format))
    data[position % len(data)] = byte
    try:
        assert read_picture(bytes(data)).shape[2] == 3
    except MoworkError as error:
        assert str(error).startswith("The file")


def test_data_uri():
    head, _, data = data_uri(HALVES, longest=8).partition(",")
    assert head == "data:image/png;base64"
    assert read_picture(base64.b64decode(data)).shape == (4, 8, 3)


def test_starts_without_the_graph_stack():
    script = (
        "import sys, mowork.commands.tensor; assert 'numpy' not in sys.modules;"
        "import mowork.samples.tensor; assert not {'onnx', 'onnx_ir', 'networkx'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
