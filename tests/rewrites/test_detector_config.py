import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mowork.errors import MoworkError
from mowork.rewrites.remove_preprocessor.config import read_config, read_size

PIPELINE = """# A detector. image_resizer { fixed_shape_resizer { height: 1 } }
model {
  ssd {
    image_resizer {
      fixed_shape_resizer {
        height: 320  # was 300 }
        width: 480
      }
    }
    anchor_generator { height: 7 }
  }
}
train_config { fine_tune_checkpoint: "C:\\\\runs\\\\#1 image_resizer { identity_resizer { } }" }
"""
SIZED = {"preprocessed_image_height": 320, "preprocessed_image_width": "480"}
ENTRIES = [
    {"id": "Other", "custom_attributes": {}},
    {"id": "PreprocessorReplacement", "custom_attributes": SIZED},
]


def resizer(text):
    return f"image_resizer {{ {text} }}"


@pytest.mark.parametrize(
    "text",
    [
        PIPELINE,
        "\ufeff" + PIPELINE.replace("\n", "\r\n"),
        PIPELINE.replace("\n", "\r").replace("  ", "\t"),
        "image_resizer:<fixed_shape_resizer:<width:480,height:320;resize_method:BILINEAR>>",
        json.dumps(ENTRIES),
        '{"height": 320, "width": 480}',
        "\ufeff" + json.dumps(ENTRIES, indent=2).replace('"Prep', '"ObjectDetectionAPIPrep'),
    ],
)
@pytest.mark.parametrize("form", ["path", "path as text", "text", "fields"])
def test_a_config_reads_the_same_from_a_file_as_text_and_from_a_recipe(tmp_path, text, form):
    (path := tmp_path / "a {copy}").write_bytes(text.encode())
    forms = {"path": path, "path as text": str(path), "text": text, "fields": {"height": 320, "width": 480}}
    assert read_config(forms[form]) == {"height": 320, "width": 480}


def test_defaults():
    assert read_config(resizer("fixed_shape_resizer { width: 9 }")) == {"height": 300, "width": 9}
    assert list(read_config(resizer("keep_aspect_ratio_resizer {}")).values()) == [600, 1024, False]
    assert read_config('[{"id": "PreprocessorReplacement"}]') == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (resizer("fixed_shape_resizer { heigth: 512 }"), "Did you mean 'height'"),
        (resizer("fixed_shape_resizer { height = 512 }"), "name: value"),
        (resizer("fixed_shape_resizer { height: 1,024 }"), "Cannot read '024'"),
        (resizer("fixed_shape_resizer { height: 5 height: 6 }"), "twice"),
        (resizer("fixed_shape_resizer { height: -5 }"), "whole number"),
        (resizer("fixed_shape_resizer { resize_method: AREA }"), "resize_method"),
        (resizer("keep_aspect_ratio_resizer { min_dimension: 2000 }"), "greater than"),
        (resizer("keep_aspect_ratio_resizer { per_channel_pad_value: [1, 2, 3] }"), "per_channel_pad_value"),
        (resizer("identity_resizer { }"), "identity_resizer"),
        (PIPELINE + resizer("fixed_shape_resizer { }"), "several different sizes"),
        (PIPELINE[:170], "no complete image_resizer"),
        (json.dumps(ENTRIES)[:-1], "not valid JSON"),
        (json.dumps(ENTRIES).replace("_width", "_breadth"), "preprocessed_image_width is missing"),
        ("// A comment\n" + json.dumps(ENTRIES), "not valid JSON"),
        ('{"model": 1}', "list of Model Optimizer's entries"),
    ],
)
def test_a_faulty_config_names_its_fault(text, message):
    with pytest.raises(MoworkError, match=message):
        read_config(text)


@pytest.mark.parametrize("size", ["30x40", "30 × 40", "30, 40", "[30 40]", (30, 40), np.array([30.0, 40.0])])
def test_sizes_as_typed(size):
    assert read_size(size) == [30, 40]


@settings(max_examples=500)
@given(
    st.sampled_from([PIPELINE, json.dumps(ENTRIES, indent=1)]),
    st.integers(0, 330),
    st.integers(0, 12),
    st.text(max_size=6) | st.sampled_from(["nan", "1e999", "null", "[", "{", '"', "9" * 5000, "[" * 5000]),
)
def test_a_damaged_config_is_read_or_refused(text, start, length, patch):
    try:
        read = read_config(text[:start] + patch + text[start + length :])
    except MoworkError:
        return
    assert read_config(json.loads(json.dumps(read))) == read
