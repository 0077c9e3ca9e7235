"""Write a reproducer's files. They replace nothing but an earlier reproducer that has not been edited."""

import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mowork.errors import MoworkError
from mowork.files import PathLike, check_target, drafting, reading
from mowork.messages import progress_bar
from mowork.reproducer.cases import Case, smallest_case
from mowork.runtime import session
from mowork.safeguards import writable
from mowork.samples.arrays import save_arrays
from mowork.state import State

SCRIPT = "reproduce.py"
FILES = ("before.onnx", "after.onnx", "inputs.npz", "expected.npz", SCRIPT)
_SEAL = b"# SHA-256 of these files, by which mowork knows that it may replace them: "


def check_folder(state: State, path: PathLike) -> Path:
    """`path`, if a reproducer may be written there."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        if folder.exists():
            raise MoworkError(f"{path} is a file. Give a folder for the reproducer.")
        return check_target(folder)
    present = [writable(state, folder / key) for key in FILES]
    contents = {}
    existing = [file for file in present if file.exists()]
    for file in existing if (folder / SCRIPT).exists() else ():
        with reading(file, "earlier reproducer") as opened:
            contents[file.name] = opened.read()
    script, _, seal = contents.get(SCRIPT, b"").rpartition(_SEAL)
    if existing and seal.strip() != _seal(contents | {SCRIPT: script}):
        raise MoworkError(
            f"{existing[0]} exists, and is no part of an unedited reproducer. Choose another folder."
        )
    return folder


def write_reproducer(state: State, path: PathLike) -> Path:
    check_folder(state, path)
    with progress_bar(label="Comparing") as progress:
        comparison = state.compare(progress)
    case = smallest_case(comparison)
    contents = _contents(case, repr(comparison.first_divergence))
    folder = check_folder(state, path)
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise MoworkError(f"Cannot make the folder {path}: {error.strerror}. Choose another.") from error
    with ExitStack() as stack:  # None is placed until all are written.
        drafts = {key: stack.enter_context(drafting(folder / key)) for key in contents}
        for key, draft in drafts.items():
            draft.file.write(contents[key])
            draft.finish()
        for key, draft in drafts.items():
            draft.place(folder / key)
        for key in set(FILES) - set(contents):
            (folder / key).unlink(missing_ok=True)
    return Path(path)


def _contents(case: Case, about: str) -> dict[str, bytes]:
    sides = {key: side for key, side in (("before.onnx", case.before), ("after.onnx", case.after)) if side}
    contents = {key: side.model.SerializeToString() for key, side in sides.items()}
    contents["inputs.npz"] = _npz(case.inputs)
    if not case.before:
        contents["expected.npz"] = _npz(case.expected)
    runtimes = {key: (list(side.runtime.providers), side.runtime.optimize) for key, side in sides.items()}
    settings = {
        "ABOUT": f"{about} Found with ONNX Runtime {session.version()}.",
        "RTOL, ATOL": (float(case.rtol), float(f"{case.atol:.6g}")),
        "PROVIDERS_AND_OPTIMIZE": runtimes,
    }
    # As literals, so that no name from a model can become code.
    lines = "\n".join(f"{key} = {value!a}" for key, value in settings.items())
    template = Path(__file__).with_name("script.txt").read_text("utf-8")
    contents[SCRIPT] = template.replace("# SETTINGS", lines).encode()
    return contents | {SCRIPT: contents[SCRIPT] + _SEAL + _seal(contents) + b"\n"}


def _seal(contents: Mapping[str, bytes]) -> bytes:
    listing = json.dumps(
        {key: hashlib.sha256(data).hexdigest() for key, data in contents.items()}, sort_keys=True
    )
    return hashlib.sha256(listing.encode()).hexdigest().encode()


def _npz(arrays: Mapping[str, Any]) -> bytes:
    save_arrays(file := io.BytesIO(), arrays)
    return file.getvalue()
