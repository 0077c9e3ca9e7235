import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mowork import MoworkError
from mowork.samples.labels import read_labels
from mowork.samples.settings import PARSERS
from mowork.samples.values import read_numbers, separate_sizes, split_by_input

NAMES = {0: "tench, Tinca", 1: "café", 2: "3D printer"}
PBTXT = """# item { id: 9 }
item { name: "/m/01" id: 0 display_name: "tench, Tinca" keypoints { id: 5 label: "fin" } }
item {
  id: 1
  name: 'café'
}
item { id: 2, name: "3D printer" }"""
FILES = {
    "plain.txt": "tench, Tinca\ncafé\n3D printer\n\n",
    "windows.txt": "\ufefftench, Tinca \r\ncafé\r\n3D printer",
    "spaced.txt": "tench, Tinca\n\ncafé\n\n3D printer\n",
    "synset.txt": "n01440764 tench, Tinca\nn01443537 café\nn01484850 3D printer\n",
    "numbered.txt": "0  tench, Tinca\n2:3D printer\n\n1\tcafé\n",
    "sheet.csv": 'id,name\n0,"tench, Tinca"\n1,café\n2,3D printer\n',
    "titled.csv": "Classes\n\nName;Checked;ID\ntench, Tinca;yes;0.0\n;;\ncafé;no;1.0\n3D\xa0printer;no;2.0\n",
    "column.csv": 'name\n"tench, Tinca"\ncafé\n3D printer\n',
    "row.csv": '"tench, Tinca", café, 3D printer',
    "printed.txt": repr(NAMES),
    "list.json": json.dumps(list(NAMES.values())),
    "dict.JSON": json.dumps(NAMES),
    "inverse.json": json.dumps({name: index for index, name in NAMES.items()}),
    "config.json": json.dumps({"hidden_size": 8, "id2label": NAMES}),
    "class_index.json": json.dumps({index: ["n01440764", name] for index, name in NAMES.items()}),
    "coco.json": json.dumps({"categories": [{"id": i, "name": name} for i, name in reversed(NAMES.items())]}),
    "label_map.pbtxt": PBTXT,
}


def read(tmp_path, text, name="labels.txt"):
    (tmp_path / name).write_bytes(text.encode())
    return read_labels(tmp_path / name)


@pytest.mark.parametrize("name", FILES)
def test_label_files(name, tmp_path):
    assert read(tmp_path, FILES[name], name) == NAMES


def test_labels_in_memory():
    assert read_labels(NAMES) == read_labels(np.array(list(NAMES.values()))) == NAMES


def test_names_that_are_numbers(tmp_path):
    assert read(tmp_path, "7\n10\n200\n") == {0: "7", 1: "10", 2: "200"}
    assert read(tmp_path, "30 km/h\n50 km/h\n") == {0: "30 km/h", 1: "50 km/h"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no labels"),
        ("a\nb\n\nc", "Line 3 is empty"),
        ("0 a\n1 b\nc\n3 d", "'c' does not"),
        ("0 a\n0 b", "both 'a' and 'b'"),
        ('["a", "b"', "not valid JSON"),
        ('{"model_type": "vit"}', "not a class's number"),
        ("item { name: 'a' }", "no id"),
    ],
)
def test_bad_label_files(text, message, tmp_path):
    with pytest.raises(MoworkError, match=message):
        read(tmp_path, text)


PIECES = [
    *"{}[]()\"':,;#\n\t \\-./e−",
    "item",
    "id",
    "name",
    "0",
    "1",
    "25",
    "n01440764",
    "null",
    "id2label",
    "a",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join)


@settings(max_examples=300)
@given(TEXTS, st.sampled_from(["txt", "json", "pbtxt"]))
def test_any_label_file_is_read_or_explained(tmp_path, text, suffix):
    try:
        labels = read(tmp_path, text, f"labels.{suffix}")
    except MoworkError as error:
        assert "labels." in str(error)
    else:
        assert all(isinstance(index, int) and isinstance(name, str) for index, name in labels.items())


@pytest.mark.parametrize(
    "value",
    [
        *("1, -2.5, 0.001", "[1 -2.5 1e-3]", "(1,-2.5,1E-3)", " 1; −2.5; .001; ", "{1.,-2.5,1 / 1000}"),
        *("[1,\n-2.5,\n0.001,]", [1, -2.5, "1e-3"], np.float32([1, -2.5, 0.001]).reshape(3, 1, 1)),
    ],
)
def test_typed_numbers(value):
    assert read_numbers(value, "mean") == (1, -2.5, 0.001)


@pytest.mark.parametrize(
    "value",
    ["", "[]", "a", "1/0", "nan", "1e99", "[1, 2", "0,485 0,456 0,406", "0,5; 0,5", True, [[1, 2], [3]], {1}],
)
def test_bad_numbers(value):
    with pytest.raises(MoworkError, match="mean"):
        read_numbers(value, "mean")


def test_values_by_input():
    assert PARSERS["mean"]("image:0[1,2,3], a/b (4)") == {"image:0": (1, 2, 3), "a/b": (4,)}
    assert split_by_input("[1,2,3]") is None


@settings(max_examples=500)
@given(TEXTS, st.sampled_from(list(PARSERS)))
def test_any_typed_value_is_refused_or_survives_a_recipe(text, parameter):
    try:
        value = PARSERS[parameter](text)
    except MoworkError:
        return
    assert PARSERS[parameter](json.loads(json.dumps(value))) == value


@pytest.mark.parametrize("shape", ["1,024", "1,024x768", "1,024 x 768"])
def test_a_comma_between_thousands_does_not_part_two_sizes(shape):
    with pytest.raises(MoworkError, match="comma"):
        read_numbers(separate_sizes(shape), "size")
