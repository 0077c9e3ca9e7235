"""A recipe: which rewrites are on, with which parameters and switched-off sites. It holds values, never paths."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from mowork.engine.rewrite import plain_name
from mowork.errors import MoworkError, unknown
from mowork.files import FilesRead, PathLike, check_not_read, check_target, read_text, write_text

FORMAT, VERSION = "mowork-recipe", 1
_MOST_ARRAY_BYTES = 2**30
_RECIPE_FIELDS = {"format": str, "version": int, "preprocessing": dict | None, "rewrites": list}


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    off: frozenset[str] = frozenset()

    @cached_property
    def key(self) -> str:
        return json.dumps(self.data(), default=_comparable, sort_keys=True)

    def data(self) -> dict[str, Any]:
        return {"name": self.name, "parameters": dict(self.parameters), "off": sorted(self.off)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, repr=False, eq=False)
class Recipe:
    """The rewrites that are on, with their parameters and unticked matches. `bench.recipe` gives one."""

    entries: tuple[Entry, ...] = ()
    preprocessing: Mapping[str, Any] | None = None
    """What the caller does for the original model. A bare `mean-std` takes its values from here."""
    keeps: FilesRead = field(default_factory=dict)
    """The files that its workbench has read, which `save` never replaces."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self._compared() == other._compared()

    def _compared(self) -> tuple[Entry, ...]:
        return (*self.entries, Entry("", self.preprocessing or {}))

    def __hash__(self) -> int:
        return hash(self.entries)

    def __repr__(self) -> str:
        return self.python()

    def get(self, name: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.name == plain_name(name)), None)

    def python(self, bench: str = "bench") -> str:
        """Statements that give the workbench called `bench` this recipe."""
        lines = [f"{bench}.preprocessing = {_as_python(self.preprocessing)}"] if self.preprocessing else []
        for entry in self.entries:
            arguments = "".join(f", {key}={_as_python(value)}" for key, value in entry.parameters.items())
            lines.append(f"{bench}.enable({_as_python(entry.name)}{arguments})")
            for site in sorted(entry.off):
                lines.append(f"{bench}.disable_match({_as_python(entry.name)}, {_as_python(site)})")
        if any("np.array(" in line for line in lines):
            lines.insert(0, "import numpy as np")
        return "\n".join(lines) or "# No rewrite is switched on."

    def json(self) -> str:
        """The text of a recipe file."""
        content = {"preprocessing": self.preprocessing, "rewrites": [entry.data() for entry in self.entries]}
        data = {"format": FORMAT, "version": VERSION, **content}
        return json.dumps(data, indent=2, default=encode_value) + "\n"

    def save(self, path: PathLike) -> None:
        """Write a recipe file."""
        check_target(path, is_text=True)
        check_not_read(path, self.keeps)
        write_text(path, self.json())

    @classmethod
    def load(cls, path: PathLike) -> Recipe:
        """Read a recipe file."""
        return cls.parse(read_text(path, "recipe"), str(path))

    @classmethod
    def parse(cls, text: str, title: str = "The text") -> Recipe:
        try:
            data = json.loads(text, object_hook=decode_array)
        except (ValueError, TypeError, KeyError, RecursionError, zlib.error) as error:
            raise MoworkError(
                f"{title} is not a recipe, or is damaged: {error}. Recipes are JSON."
            ) from error
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise MoworkError(
                f'{title} is not a recipe: it lacks "format": "{FORMAT}". Make one with bench.recipe.save().'
            )
        if data.get("version") != VERSION:
            raise MoworkError(
                f"{title} is a recipe of version {data.get('version')!r}, and this mowork reads version {VERSION}. "
                "Upgrade mowork."
            )
        _check_fields(data, _RECIPE_FIELDS, "rewrites")
        entries: dict[str, Entry] = {}
        for item in data["rewrites"]:
            _check_fields(item, {"name": str, "parameters": dict, "off": list}, "name")
            off = frozenset(map(str, item.get("off", ())))
            entry = Entry(plain_name(item["name"]), item.get("parameters", {}), off)
            if entries.setdefault(entry.name, entry) is not entry:
                raise MoworkError(f"{title} lists {entry.name} twice. Keep one.")
        return cls(tuple(entries.values()), data.get("preprocessing"))


def _check_fields(data: Any, kinds: dict[str, Any], required: str) -> None:
    advice = "Compare it with a recipe that mowork saved."
    for key, value in data.items() if isinstance(data, dict) else ():
        if key not in kinds:
            raise unknown("recipe field", key, kinds)
        if not isinstance(value, kinds[key]):
            raise MoworkError(f"The recipe's {key!r} cannot be {value!r}. {advice}")
    if not isinstance(data, dict) or required not in data:
        raise MoworkError(f"The recipe lacks {required!r} in {str(data)[:80]}. {advice}")


def encode_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, np.ndarray):
        raise MoworkError(f"A recipe holds numbers, text, lists and arrays; it cannot hold {value!r}.")
    packed = base64.b64encode(zlib.compress(value.tobytes())).decode()
    return {"array": packed, "dtype": value.dtype.str, "shape": value.shape}


def _comparable(value: Any) -> Any:
    """Like `encode_value`, but for any object: a user's rewrite may take one, though such a recipe cannot be saved."""
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, zlib.crc32(value.tobytes()), hash(value.tobytes())]
    return dict(value) if isinstance(value, Mapping) else repr(value)


def decode_array(data: dict[str, Any]) -> Any:
    if data.keys() != {"array", "dtype", "shape"}:
        return data
    size = prod(data["shape"]) * np.dtype(data["dtype"]).itemsize
    if not 0 <= size <= _MOST_ARRAY_BYTES:
        raise ValueError("an array passes the limit of 1 GB")
    raw = zlib.decompressobj().decompress(base64.b64decode(data["array"]), size + 1)
    return np.frombuffer(raw, data["dtype"]).reshape(data["shape"])


def _as_python(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"np.array({_as_python(value.tolist())}, {value.dtype.name!r})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_python(k)}: {_as_python(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_python, value)) + "]"
    if isinstance(value, str) and value.isascii():
        return json.dumps(value)
    if isinstance(value, float) and not np.isfinite(value):
        return f'float("{value}")'
    return repr(value.item() if isinstance(value, np.generic) else value)
