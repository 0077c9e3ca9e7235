import json

import pytest
from support import picture_model

import mowork
from mowork.cli import main
from mowork.samples.normalization import PRESETS, Normalization
from mowork.samples.resampling import Resample

HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
CLIP = {"image_processor_type": "CLIPImageProcessor"}
DETR = {"feature_extractor_type": "DetrFeatureExtractor"}
TIMM = {"input_size": [3, 224, 224], "crop_pct": 0.95, "interpolation": "bicubic", "num_classes": 7}


def cropped(size, crop, offset="floor"):
    return Resample("shortest-edge", (size, size), "bicubic", crop=(crop, crop), crop_offset=offset)


def caller(preprocessing):
    return mowork.Workbench(picture_model(), preprocessing=preprocessing).caller["x"]


@pytest.mark.parametrize(
    ("config", "resize"),
    [
        ({**HALF, "size": 96}, Resample("stretch", (96, 96))),
        (
            {**HALF, "size": {"height": 9, "width": 7}, "resample": 3.0},
            Resample("stretch", (9, 7), "bicubic"),
        ),
        ({**CLIP, "size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}, cropped(40, 32)),
        ({"feature_extractor_type": "CLIPFeatureExtractor", "size": 40, "crop_size": 32}, cropped(40, 32)),
        ({"image_processor": {"image_processor_type": "BitImageProcessorFast"}}, cropped(224, 224)),
        ({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224}, cropped(256, 224)),
        ({"image_processor_type": "ConvNextImageProcessor"}, Resample("stretch", (384, 384), "bicubic")),
        ({**DETR, "size": 80, "max_size": 99}, Resample("shortest-edge", (80, 80), longest=99)),
        ({**DETR, "do_pad": True, "pad_size": None}, Resample("shortest-edge", (800, 800), longest=1333)),
        ({**HALF, "do_resize": False}, None),
        ({"architecture": "net", "pretrained_cfg": TIMM}, cropped(235, 224, "round")),
        ({**TIMM, "crop_mode": "Squash"}, Resample("stretch", (235, 235), "bicubic", crop=(224, 224))),
    ],
)
def test_each_spelling_gives_its_librarys_resize(config, resize):
    assert caller(config).resize == resize


def test_normalisation_and_channel_order():
    assert caller(CLIP).normalization == PRESETS["clip"]
    assert (
        caller({**CLIP, "do_normalize": False, "rescale_factor": 0.00392156862745098}).normalization
        == PRESETS["unit"]
    )
    assert caller({**HALF, "size": 8, "do_rescale": False}).normalization == Normalization(1, 0.5, 0.5)
    assert caller({"image_processor_type": "MobileViTImageProcessor", "size": 288}).reverse_channels


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({**CLIP, "resample": 1}, "resample"),
        ({**CLIP, "do_pad": True}, "do_pad"),
        ({**CLIP, "do_thumbnail": True}, "do_thumbnail"),
        ({**CLIP, "do_resize": "no"}, "do_resize"),
        ({**CLIP, "crop_size": 300}, "crop_size"),
        ({**CLIP, "crop_pct": 0.9}, "crop_pct"),
        ({**CLIP, "rescale_factor": 0}, "rescale_factor"),
        ({**CLIP, "size": {"longest_edge": 9}}, "longest_edge"),
        ({**DETR, "pad_size": {"height": 9, "width": 9}}, "pad_size"),
        ({"image_processor_type": "DPTImageProcessor", "keep_aspect_ratio": True}, "keep_aspect_ratio"),
        ({"feature_extractor_type": "WhisperFeatureExtractor"}, "WhisperFeatureExtractor"),
        ({**HALF, "size": 256, "do_center_crop": True, "crop_size": 224}, "image_processor_type"),
        ({"do_resize": True, "size": 8}, "image_mean"),
        ({**TIMM, "crop_mode": "border"}, "crop_mode"),
        ({**TIMM, "interpolation": "lanczos"}, "interpolation"),
        ({**TIMM, "crop_pct": 1.15}, "crop_pct"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(config, name):
    with pytest.raises(mowork.MoworkError, match=name):
        caller(config)


def test_a_file_or_its_folder_becomes_values_in_the_recipe(tmp_path):
    path = tmp_path / "preprocessor_config.json"
    path.write_text(json.dumps(CLIP, indent=1), "utf-8-sig", newline="\r\n")
    (tmp_path / "config.json").write_text("{}")
    bench = mowork.Workbench(picture_model(), preprocessing=str(tmp_path))
    assert bench.caller["x"] == caller(path) == caller("clip")
    assert caller({"config": path, "crop": 200}).resize == cropped(224, 200)
    with pytest.raises(mowork.MoworkError):
        bench.recipe.save(path)
    bench.recipe.save(tmp_path / "recipe.json")
    path.unlink()
    assert tmp_path.name not in bench.recipe.json()
    assert mowork.Workbench(picture_model(), recipe=tmp_path / "recipe.json").caller == bench.caller


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "holds no"),
        ("{", "is not JSON"),
        ("[1]", "no preprocessing"),
        ('{"layers": 3}', "no preprocessing"),
    ],
)
def test_a_folder_without_a_config(text, words, tmp_path):
    if text:
        (tmp_path / "config.json").write_text(text)
    with pytest.raises(mowork.MoworkError, match=words):
        caller(tmp_path)


def test_the_command_line_takes_a_config_and_values_beside_it(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": TIMM}))
    (tmp_path / "a.onnx").write_bytes(picture_model().SerializeToString())
    arguments = ["--preprocessing", f"{tmp_path} size=20 crop=16", "--apply", "resize"]
    assert main(["rewrite", str(tmp_path / "a.onnx"), *arguments, "-o", str(tmp_path / "b.onnx")]) == 0
    assert mowork.Workbench(tmp_path / "b.onnx").caller["x"].model_resize == cropped(20, 16, "round")
