"""The arguments that name a Python file, a reference or a reproducer."""

import re
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mowork.errors import MoworkError, unknown
from mowork.files import FilesRead, PathLike, check_not_read, reading, same_file
from mowork.reproducer import check_folder
from mowork.reproducer.folder import FILES
from mowork.state import State


def run_file(path: PathLike) -> dict[str, Any]:
    """The names that a user's Python file defines."""
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        raise MoworkError(f"{path} failed with {type(error).__name__}: {error}") from error


def read_against(text: str | None) -> Any:
    """`FILE.py:NAME` is the module or function of that name in the file, which is run. Anything else stays text."""
    if not (found := re.fullmatch(r"(.+\.py)(?::(\w+))?", text or "", re.IGNORECASE)):
        return text
    path, key = Path(found[1]).expanduser(), found[2]
    if not key:
        raise MoworkError(f"Name the module or function in {path}, as in {path}:model.")
    with reading(path, "reference"):  # As when Python runs it, it may import its neighbours.
        sys.path.insert(0, str(path.absolute().parent))
    names = run_file(path)
    if not callable(names.get(key)):
        raise unknown(
            f"module or function in {path.name} named", key, (k for k, v in names.items() if callable(v))
        )
    return names[key]


def check_reproducer(state: State, folder: str, read: FilesRead, written: Iterable[Path]) -> None:
    target = check_folder(state, folder)
    own = [target, *(target / key for key in FILES)]
    for path in own:
        check_not_read(path, read)
    for path in written:
        if any(same_file(path, other) for other in own):
            raise MoworkError(f"{path} would be part of the reproducer. Give it another name.")
