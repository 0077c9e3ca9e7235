"""Side files are named after their content, so that a model on disk never meets another's weights."""

import filecmp
import hashlib
import mmap
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mowork.files import Draft, draft_name, drafting

Write = Callable[[Any], object]

_DIGITS = 16
_MOST_SEARCHED_BYTES = 2**31
_MODEL_START = re.compile(rb"\x08|(\xef\xbb\xbf)?\s*[<{#a-z][\t-\r -~]{7}")
"""How a binary model starts, or one in a text format."""


def write_pair(target: Path, fill: Callable[[Write, Callable[[], str]], bytes]) -> None:
    """`fill(write, name)` writes the weights, then asks for their file's name, and returns the model."""
    total = hashlib.sha256(_prefix(target).encode())

    def side_name() -> str:
        return f"{_prefix(target)}.{total.hexdigest()[:_DIGITS]}.data"

    with drafting(target) as model, drafting(target) as weights, ThreadPoolExecutor(1) as pool:

        def write(data: Any) -> None:
            hashed = pool.submit(total.update, data)  # Hashing takes as long as writing.
            weights.file.write(data)
            hashed.result()

        model.file.write(fill(write, side_name))
        if weights.file.tell():
            _place(model, target, weights, target.with_name(side_name()))
        else:
            model.place(target)


def _place(model: Draft, target: Path, weights: Draft, side: Path) -> None:
    """The model's draft shows first, so that another save sees that the side file is in use."""
    model.finish()
    weights.finish()
    is_new = not side.exists()
    try:
        if is_new or not filecmp.cmp(weights.path, side, shallow=False):
            weights.place(side)
        model.place(target)
    except BaseException:
        model.path.unlink(missing_ok=True)
        if is_new:
            _remove_if_unused(side)
        raise


@contextmanager
def replacing(target: Path) -> Iterator[None]:
    """Once the model at `target` has been replaced, remove the side file that only it used."""
    pattern = re.compile(rf"{re.escape(_prefix(target))}\.[0-9a-f]{{{_DIGITS}}}\.data")
    earlier: list[Path] = []
    with suppress(OSError):
        if target.stat().st_nlink == 1:  # Otherwise the model lives on under another name.
            sides = [path for path in target.parent.iterdir() if pattern.fullmatch(path.name)]
            earlier = [side for side in sides if _refers_to(target, side)]
    yield
    for side in earlier:
        _remove_if_unused(side)


def _remove_if_unused(side: Path) -> None:
    """Another save may come to use it meanwhile. So it is moved aside, and its users are looked for again."""
    with suppress(OSError):
        if _may_be_used(side):
            return
        aside = draft_name(side)
        try:
            side.rename(aside)
            if not _may_be_used(side):
                aside.unlink()
        finally:
            if aside.exists():
                aside.replace(side)


def _may_be_used(side: Path) -> bool:
    """Whether a model in its folder, under any name, refers to it. In doubt, yes."""
    try:
        models = [path for path in side.parent.iterdir() if not path.is_dir() and _may_be_model(path)]
        too_much = sum(path.stat().st_size for path in models) > _MOST_SEARCHED_BYTES
        return too_much or any(_refers_to(path, side) for path in models)
    except OSError:
        return True


def _may_be_model(path: Path) -> bool:
    path.lstat()  # A draft that has just taken its place raises.
    if path.suffix == ".data" or path.is_fifo() or (path.is_symlink() and not path.is_file()):
        return False
    with path.open("rb") as file:
        return bool(_MODEL_START.match(file.read(64)))


def _refers_to(model: Path, side: Path) -> bool:
    if not model.stat().st_size:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # Only the hash, since text formats escape the rest. It covers the model's name too.
        return data.find("".join(side.suffixes[-2:]).encode()) >= 0


def _prefix(target: Path) -> str:
    """Short enough to leave room for the hash in a file name."""
    return target.name.encode(errors="ignore")[:200].decode(errors="ignore")
