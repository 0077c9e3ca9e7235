"""Class names, from lists and from label files as people save them."""

import ast
import csv
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mowork.errors import MoworkError
from mowork.files import read_text

_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_PBTXT_TOKEN = re.compile(rf"#.*|[{{}}]|(\w+)\s*:\s*({_QUOTED}|[-\w]+)|\w+")
_NUMBERED = re.compile(r"""["']?(\d{1,9})["']?(?:\s*[:,;=\t]|\s)\s*(\S.*)""")
_SYNSET = re.compile(r"n\d{8}[\s,:;]+(?=\S)")
_NAME_KEYS = ("display_name", "name", "label")
_CURE = "Give a list of names, a text file with one name on each line, or JSON: a list or {index: name}."


def read_labels(labels: Any) -> dict[int, str]:
    """{class index: name}, from a list, a mapping or a file."""
    if isinstance(labels, str | os.PathLike):
        text = read_text(labels, "label file")
        try:
            found = _from_text(text, Path(labels).suffix.lower())
        except MoworkError as error:
            raise MoworkError(f"In the label file {labels}: {error}") from None
    else:
        found = _from_data(labels)
    if not any(found.values()):
        raise MoworkError(f"There are no labels in {labels}. {_CURE}")
    return {index: name for index, name in found.items() if name}


def _from_text(text: str, suffix: str) -> dict[int, str]:
    if suffix == ".pbtxt" or re.search(r"^[ \t]*item[ \t:]*\{", text, re.MULTILINE):
        return _from_label_map(text)
    if suffix == ".json" or re.match(r"""\s*(\{|\[\s*["'\[{])""", text):
        return _from_data(_literal(text))
    lines = [line.strip() for line in text.strip().splitlines()]
    filled = [line for line in lines if line]
    for rows in (filled, filled[1:]):  # with numbers, a first line without one is a heading
        numbered = [match for row in rows if (match := _NUMBERED.fullmatch(row))]
        if len(rows) > 1 and len(numbered) == len(rows):
            return _indexed((match[1], _tidy(match[2])) for match in numbered)
    if len(filled) == 1:
        return dict(enumerate(map(_tidy, next(csv.reader(filled, skipinitialspace=True)))))
    if "" in lines and any(lines[1::2]):
        raise MoworkError(
            f"Line {lines.index('') + 1} is empty, so the names after it could be numbered in two ways. "
            "Delete the line, or write a name on it, such as 'unused'."
        )
    return dict(enumerate(map(_tidy, filled)))


def _tidy(name: str) -> str:
    name = name.strip().rstrip(",;").strip()
    if re.fullmatch(_QUOTED, name):
        name = re.sub(r"\\(.)", r"\1", name[1:-1])
    synset = _SYNSET.match(name)
    return name[synset.end() :] if synset else name


def _literal(text: str) -> Any:
    """JSON, or a list or a dict as Python prints it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise MoworkError(f"It is not valid JSON ({error}). {_CURE}") from None


def _from_data(data: Any) -> dict[int, str]:
    if isinstance(data, Mapping):
        for key in ("id2label", "labels", "names", "classes", "categories", "label2id"):
            if isinstance(data.get(key), Mapping | list):
                return _from_data(data[key])
        if all(type(index) is int for index in data.values()):
            return _indexed((index, str(name)) for name, index in data.items())
        return _indexed((index, _name(entry)) for index, entry in data.items())
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | set):
        raise MoworkError(f"A {type(data).__name__} does not hold labels in order. {_CURE}")
    return _indexed(
        (entry.get("id", index) if isinstance(entry, Mapping) else index, _name(entry))
        for index, entry in enumerate(data)
    )


def _name(entry: Any) -> str:
    if isinstance(entry, Mapping):
        entry = next((entry[key] for key in _NAME_KEYS if key in entry), entry)
    elif isinstance(entry, list | tuple) and entry:
        entry = entry[-1]  # ["n01440764", "tench"]
    if isinstance(entry, Mapping | list):
        raise MoworkError(f"{str(entry)[:60]} is not a class's name. {_CURE}")
    return "" if entry is None else str(entry)


def _from_label_map(text: str) -> dict[int, str]:
    """TensorFlow's `item { id: 1 name: "person" }`. Nested blocks, such as keypoints, have their own ids."""
    items: list[dict[str, str]] = []
    depth = 0
    for token in _PBTXT_TOKEN.finditer(text):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 1 and token[0] == "{":
            items.append({})
        elif depth == 1 and token[1] and items:
            items[-1][token[1]] = _tidy(token[2])
    if depth or any("id" not in item for item in items):
        raise MoworkError("An item has no id, or its braces do not close. Write item { id: 1 name: 'cat' }.")
    return _from_data(items)


def _indexed(pairs: Iterable[tuple[Any, str]]) -> dict[int, str]:
    found: dict[int, str] = {}
    for index, name in pairs:
        if not re.fullmatch(r"-?\d{1,9}", str(index).strip()):
            raise MoworkError(f"{index!r} is not a class's number. {_CURE}")
        if found.setdefault(int(index), name) != name:
            raise MoworkError(f"Class {index} is both {found[int(index)]!r} and {name!r}. Keep one.")
    return found
