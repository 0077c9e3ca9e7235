"""Read how a library prepares a model's pictures, as the parameters of `preprocessing`."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mowork.errors import MoworkError
from mowork.files import read_text
from mowork.samples.normalization import PRESETS
from mowork.samples.processor_configs import hugging_face, timm
from mowork.samples.values import split_by_input

_FILES = ("preprocessor_config.json", "processor_config.json", "config.json")
_SECTIONS = ("image_processor", "pretrained_cfg")


def is_path(value: Any) -> bool:
    """Whether it names a file or a folder, and not a preset."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    text = value.strip()
    if text.lower() in PRESETS or not text:
        return False
    if split_by_input(text):
        return False
    return bool(re.search(r"[/\\.~]", text)) or _find(Path(text)) != Path(text)


def is_config(value: Any) -> bool:
    """Whether it is a config in memory: a dict, or a Hugging Face image processor."""
    if not isinstance(value, Mapping):
        return hasattr(value, "to_dict")
    return bool(value.keys() & {*_SECTIONS, *hugging_face.MARKS, *timm.MARKS})


def read_config(source: Any) -> dict[str, Any]:
    title, config = "the config", source.to_dict() if hasattr(source, "to_dict") else source
    if isinstance(source, str | os.PathLike):
        path = _find(Path(os.path.expanduser(str(source).strip().strip("\"'"))))  # noqa: PTH111
        title = str(path)
        try:
            config = json.loads(read_text(path, "preprocessing config"))
        except (ValueError, RecursionError) as error:
            raise MoworkError(f"{title} is not JSON, or is damaged: {error}.") from error
    for section in _SECTIONS:
        config = config.get(section, config) if isinstance(config, Mapping) else config
    if not isinstance(config, Mapping) or not is_config(config):
        raise MoworkError(
            f"There is no preprocessing for pictures in {title}. Give a Hugging Face preprocessor_config.json, "
            "or timm's config.json."
        )
    library = hugging_face if config.keys() & hugging_face.MARKS else timm
    try:
        return library.read({key: value for key, value in config.items() if value is not None})
    except MoworkError as error:
        raise MoworkError(f"Cannot follow {title}. {error}") from error


def _find(path: Path) -> Path:
    """The config that a folder holds, or else `path`."""
    with suppress(OSError, ValueError):  # Reading it says what is wrong with the path.
        if not path.is_dir():
            return path
        if found := next((path / name for name in _FILES if (path / name).is_file()), None):
            return found
        raise MoworkError(
            f"The folder {path} holds no preprocessor_config.json, and no config.json of timm's."
        )
    return path
