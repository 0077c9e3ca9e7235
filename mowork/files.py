"""Reading and writing users' files: plain errors, and never half a file."""

import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from mowork.errors import MoworkError

_CLOCK_SECONDS = 2
Stamp = tuple[int, ...]
PathLike = str | os.PathLike[str]
FilesRead = dict[Path, str]
"""For each file, what it was read as, such as "sample"."""

_read: ContextVar[FilesRead | None] = ContextVar("read", default=None)
_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def recording_reads() -> Iterator[FilesRead]:
    """Collect the files that are read meanwhile, so that no output replaces one."""
    found: FilesRead = {}
    token = _read.set(found)
    try:
        yield found
    finally:
        _read.reset(token)
        if (outer := _read.get()) is not None:
            outer.update(found)


def note_read(path: PathLike, what: str) -> None:
    """For a file that is read later, or by other code than `reading`."""
    if (found := _read.get()) is not None:
        found.setdefault(Path(path).expanduser().absolute(), what)


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[BinaryIO]:
    """Open `path`, which should hold a `what` (such as "model")."""
    try:
        with Path(path).expanduser().open("rb") as file:
            note_read(path, what)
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


def stamp(path: Path) -> Stamp | None:
    """Equal only while the file stays untouched. None if it is so new that a coarse clock could hide a write."""
    with suppress(OSError, ValueError):
        status = path.stat()
        if time.time() - max(status.st_mtime, status.st_ctime) > _CLOCK_SECONDS:
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def same_file(one: Path, other: Path) -> bool:
    """Also through links, and for files that are yet to be written."""
    try:
        return one.samefile(other)
    except OSError:
        names = [os.path.realpath(path) for path in (one, other)]
        return len({name.casefold() if sys.platform in ("win32", "darwin") else name for name in names}) == 1


def check_not_read(path: PathLike, read: Mapping[Path, str]) -> None:
    target = Path(path).expanduser()
    for source, what in read.items() if target.exists() else ():
        if same_file(target, source):
            raise MoworkError(
                f"{target.name} is the {what}, which is never overwritten. Choose another name."
            )


def check_target(path: PathLike, is_text: bool = False) -> Path:
    """`path`, if it is a plain file or none yet, in a folder that can be written to."""
    target = Path(path).expanduser()
    with _writing(path):
        if target.is_symlink():
            raise MoworkError(
                f"{path} is a link, which is never replaced. Name the file itself, {os.path.realpath(target)}."
            )
        if target.is_dir():
            raise MoworkError(f"{path} is a folder. Give a file name.")
        if target.exists() and not target.is_file():
            raise MoworkError(f"{path} is a pipe or a device, which is never replaced. Give a file name.")
        if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
            code = errno.EACCES if target.parent.is_dir() else errno.ENOENT
            raise OSError(code, os.strerror(code))
        if is_text and target.exists():
            with target.open("rb") as old:  # A model or a picture, and a slip of the hand.
                if re.search(rb"[\x00-\x08]", old.read(4096)):
                    raise MoworkError(
                        f"{path} is not a text file, so it is not replaced by one. Choose another name."
                    )
    return target


def draft_name(beside: Path) -> Path:
    return beside.parent / f".mowork-{secrets.token_hex(6)}.part"


class Draft:
    """A file being written. On Linux it has no name until it is whole, so that even a kill leaves nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        nameless = None
        if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
            with suppress(OSError):  # Not every file system has them.
                nameless = os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
        self._is_nameless = nameless is not None
        self.file: BinaryIO = nameless or path.open("xb")

    def finish(self) -> None:
        """Close it, as Windows needs before a rename, and have it at `path`."""
        if self._is_nameless and not self.file.closed:
            self.file.flush()
            # With a `src_dir_fd`, which an absolute path leaves unused, Python follows the link.
            os.link(f"/proc/self/fd/{self.file.fileno()}", self.path, src_dir_fd=self.file.fileno())
        self.file.close()

    def place(self, target: Path) -> None:
        self.finish()
        if check_target(target).exists():
            shutil.copymode(target, self.path)
        self.path.replace(target)


@contextmanager
def drafting(path: PathLike) -> Iterator[Draft]:
    """A draft beside `path`. Unless it is placed, nothing of it stays."""
    name = draft_name(check_target(path))
    _remove_abandoned(name.parent)
    with _writing(path):
        try:
            draft = Draft(name)
            with draft.file:
                yield draft
        finally:
            name.unlink(missing_ok=True)  # After closing: Windows cannot remove an open file.


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all."""
    with drafting(path) as draft:
        yield draft.file
        draft.place(Path(path).expanduser())


def write_text(path: PathLike, text: str) -> None:
    """Text never replaces a binary file."""
    check_target(path, is_text=True)
    with atomic_write(path) as file:
        file.write(text.encode())


def _remove_abandoned(folder: Path) -> None:
    """The drafts of processes that were killed."""
    with suppress(OSError):
        for draft in folder.glob(f".mowork-{'[0-9a-f]' * 12}.part"):
            status = draft.stat()
            if time.time() - max(status.st_mtime, status.st_ctime) > _ABANDONED_SECONDS:
                draft.unlink()


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MoworkError(
            f"Cannot write {path}: {error.strerror or error}. Give a file name in a folder that you can write to."
        ) from error
