"""What lets a report's reader tell which models it is about."""

import hashlib
from contextlib import suppress

from mowork.errors import MoworkError
from mowork.files import reading, stamp
from mowork.graph import Snapshot, load, saving
from mowork.state import State

_CHUNK_BYTES = 2**23
"""Large, since a thread must wait for the GIL after each."""


def hashes(state: State) -> list[tuple[str, str, str]]:
    """For each model: what it is, the SHA-256 of its file if it has one, and that of its graph and weights."""
    rows = []
    for role, model in (("Original", state.original), ("Compared with", state.against)):
        if model:
            digest = saving.digest(model)
            rows.append((f"{role}: {model.source.title}", _file_hash(model, digest), digest))
    if state.history.current is not (state.against or state.original):
        result = state.history.result
        rows.append(("Rewritten", _saved_hash(result), saving.digest(result)))
    return rows


def _file_hash(model: Snapshot, digest: str) -> str:
    """Empty if the file has gone, or holds another model by now."""
    path = model.source.path
    with suppress(MoworkError):
        if path and path.is_file():
            total = hashlib.sha256()
            with reading(path, "model") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    total.update(chunk)
            is_untouched = model.source.stamp and stamp(path) == model.source.stamp
            if is_untouched or saving.digest(load(path)) == digest:
                return total.hexdigest()
    return ""


def _saved_hash(model: Snapshot) -> str:
    """Of the file that `save` writes. One with a side file holds that file's name, which is not known yet."""
    with suppress(MoworkError):
        if not model.source.side_files:
            total = hashlib.sha256()
            saving.write_as_one_file(model, total.update)
            return total.hexdigest()
    return ""
