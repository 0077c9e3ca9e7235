"""Class names, from lists and from label files as people save them."""

import ast
import csv
import json
import os
import re
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from mowork.errors import MoworkError
from mowork.files import read_text

_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_PBTXT_TOKEN = re.compile(rf"#.*|[{{}}]|(\w+)\s*:\s*({_QUOTED}|[-\w]+)|\w+")
_NUMBERED = re.compile(r"""["']?(\d{1,9})["']?(?:\s*[:,;=\t]|\s)\s*(\S.*)""")
_SYNSET = re.compile(r"n\d{8}[\s,:;]+(?=\S)")
_INDEX_KEYS = ("index", "id", "idx", "class_id", "label_id", "number")
_NAME_KEYS = ("display_name", "name", "class_name", "label", "class")
_ADVICE = "Give a list of names, a text file with one name on each line, or JSON: a list or {index: name}."


def read_labels(labels: Any) -> dict[int, str]:
    """{class index: name}, from a list, a mapping or a file."""
    if isinstance(labels, str | os.PathLike):
        text = read_text(labels, "label file")
        try:
            found = _from_text(text, Path(labels).suffix.lower())
        except (MoworkError, csv.Error) as error:
            raise MoworkError(f"In the label file {labels}: {error}") from None
    else:
        found = _from_data(labels)
    if not any(found.values()):
        raise MoworkError(f"There are no labels in {labels}. {_ADVICE}")
    return {index: name for index, name in found.items() if name}


def _from_text(text: str, suffix: str) -> dict[int, str]:
    if suffix == ".pbtxt" or re.search(r"^[ \t]*item[ \t:]*\{", text, re.MULTILINE):
        return _from_label_map(text)
    if suffix == ".json" or re.match(r"""\s*(\{|\[\s*["'\[{])""", text):
        return _from_data(_literal(text))
    lines = [line.strip() for line in text.strip().splitlines()]
    filled = [line for line in lines if line]
    if (found := _from_table(filled)) is not None or (found := _from_numbered(filled)) is not None:
        return found
    if suffix == ".csv" and filled and _tidy(filled[0]).lower() in _NAME_KEYS:
        lines, filled = lines[1:], filled[1:]
    if len(filled) == 1:
        return dict(enumerate(map(_tidy, next(csv.reader(filled, skipinitialspace=True)))))
    if "" in lines and any(lines[1::2]):
        raise MoworkError(
            f"Line {lines.index('') + 1} is empty, so the names after it could be numbered in two ways. "
            "Delete the line, or write a name on it, such as 'unused'."
        )
    return dict(enumerate(map(_tidy, filled)))


def _from_table(lines: list[str]) -> dict[int, str] | None:
    """A spreadsheet whose headings name a column of numbers and one of names. Lines above them are a title."""
    for start, separator in product(range(min(len(lines), 10)), ",;\t|"):
        headings = [_tidy(cell).lower().replace(" ", "_") for cell in lines[start].split(separator)]
        number = next((key for key in _INDEX_KEYS if key in headings), None)
        name = next((key for key in _NAME_KEYS if key in headings), None)
        if number and name:
            body = lines[start + 1 :]
            rows = csv.DictReader(body, headings, restval="", delimiter=separator, skipinitialspace=True)
            filled = (row for row in rows if re.search(r"\w", row[number] + row[name]))
            return _indexed((row[number], _tidy(row[name])) for row in filled)
    return None


def _from_numbered(lines: list[str]) -> dict[int, str] | None:
    """Lines that each start with their class's number. Numbers that start above 1 are names: "30 km/h"."""
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    numbered = [match for match in matches if match]
    if len(numbered) <= max(len(lines) // 2, 1) or min(int(match[1]) for match in numbered) > 1:
        return None
    if None in matches[1:]:  # the first may be a heading
        line = lines[matches.index(None, 1)]
        raise MoworkError(
            f"Most lines start with a class's number, but {line!r} does not. Number it, or delete it."
        )
    return _indexed((match[1], _tidy(match[2])) for match in numbered)


def _tidy(name: str) -> str:
    name = " ".join(name.split()).rstrip(",;").strip()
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
            raise MoworkError(f"It is not valid JSON ({error}). {_ADVICE}") from None


def _from_data(data: Any) -> dict[int, str]:
    if isinstance(data, Mapping):
        for key in ("id2label", "labels", "names", "classes", "categories", "label2id"):
            if isinstance(data.get(key), Mapping | list):
                return _from_data(data[key])
        if all(type(index) is int for index in data.values()):
            return _indexed((index, str(name)) for name, index in data.items())
        return _indexed((index, _name(entry)) for index, entry in data.items())
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | set):
        raise MoworkError(f"A {type(data).__name__} does not hold labels in order. {_ADVICE}")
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
        raise MoworkError(f"{str(entry)[:60]} is not a class's name. {_ADVICE}")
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
        if not (number := re.fullmatch(r"(-?\d{1,9})(\.0+)?", str(index).strip())):
            raise MoworkError(f"{index!r} is not a class's number. {_ADVICE}")
        if (first := found.setdefault(int(number[1]), name)) != name:
            raise MoworkError(f"Class {index} is both {first!r} and {name!r}. Keep one.")
    return found
