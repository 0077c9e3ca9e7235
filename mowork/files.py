"""Reading and writing users' files: plain errors, and never half a file."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mowork.errors import MoworkError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[BinaryIO]:
    """Open `path`, which should hold a `what` (such as "model")."""
    try:
        with Path(path).expanduser().open("rb") as file:
            yield file
    except OSError as error:
        cure = "Free some memory" if error.errno == errno.ENOMEM else "Check the path"
        raise MoworkError(f"Cannot read the {what} {path}: {error.strerror or error}. {cure}.") from error


def read_text(path: PathLike, what: str) -> str:
    with reading(path, what) as file:
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise MoworkError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from error


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all."""
    target = Path(path).expanduser()
    draft = target.parent / f".mowork-{secrets.token_hex(6)}.part"
    try:
        with draft.open("xb") as file:
            try:
                yield file
                file.close()
                if target.is_file():
                    shutil.copymode(target, draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise MoworkError(
            f"Cannot write {path}: {error.strerror or error}. Give a file name in a folder that you can write to."
        ) from error


def write_text(path: PathLike, text: str) -> None:
    """Text never replaces a binary file: that would be a model or a picture, and a slip of the hand."""
    if Path(path).expanduser().is_file():
        with reading(path, "file") as old:
            if re.search(rb"[\x00-\x08]", old.read(4096)):
                raise MoworkError(
                    f"{path} is not a text file, so it is not replaced by one. Choose another name."
                )
    with atomic_write(path) as file:
        file.write(text.encode())
