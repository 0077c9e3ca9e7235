"""Opening TensorFlow frozen graphs, SavedModels and TFLite files, by converting them to ONNX once."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata, util
from pathlib import Path

from mowork.errors import MoworkError
from mowork.files import atomic_write, reading

WORKER = Path(__file__).with_name("tensorflow_worker.py")
SAVED_MODEL = "saved_model.pb"


def is_tensorflow(path: Path) -> bool:
    return _kind(path) is not None


def saved_model_files(path: Path) -> list[Path]:
    """Given a SavedModel's folder or its graph; none for any other model."""
    if not path.is_dir() and path.name != SAVED_MODEL:
        return []
    folder = path if path.is_dir() else path.parent
    patterns = (SAVED_MODEL, "fingerprint.pb", "keras_metadata.pb", "variables/**/*", "assets*/**/*")
    return [file for pattern in patterns for file in sorted(folder.glob(pattern)) if file.is_file()]


def convert(path: Path, progress: Callable[[str], None]) -> Path:
    """The model at `path` as an ONNX file in the cache. `progress` is told each stage of a new conversion."""
    kind = _kind(path)
    if kind is None:
        raise MoworkError(f"{path} is not a frozen graph, a SavedModel or a TFLite file.")
    if not all(util.find_spec(package) for package in ("tensorflow", "tf2onnx")):
        raise MoworkError(
            f"{path} is a {kind}, and opening it needs mowork[tensorflow]. Run pip install "
            '".[tensorflow]" in the mowork checkout, or pip install tensorflow tf2onnx "numpy<2.6" anywhere.'
        )
    files = [path]
    if kind == "SavedModel":
        if path.is_file() and path.name != SAVED_MODEL:
            raise MoworkError(f"{path} is a SavedModel's graph. Name it {SAVED_MODEL}, beside its variables.")
        path = path.parent if path.is_file() else path
        files = saved_model_files(path)
    cached = _cache_folder() / f"{_fingerprint(files)}.onnx"
    if not cached.is_file():
        model = _run_worker(kind, path, progress)
        with atomic_write(cached) as file:
            file.write(model)
    return cached


def _kind(path: Path) -> str | None:
    """Judged by the first bytes, since a .pb file may as well be an ONNX model."""
    if not path.is_file():
        return "SavedModel" if (path / SAVED_MODEL).is_file() else None
    with reading(path, "model") as file:
        head = file.read(8)
    if head[4:] == b"TFL3":
        return "TFLite file"
    if path.suffix.lower() != ".pb":
        return None
    # Field 1 holds nodes in a GraphDef, the number 1 in a SavedModel, and the IR version (3 up) in ONNX.
    if head.startswith(b"\x08\x01\x12"):
        return "SavedModel"
    return "frozen graph" if head.startswith(b"\x0a") else None


def _cache_folder() -> Path:
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("MOWORK_CACHE") or user_cache_path("mowork")).expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise MoworkError(
            f"Cannot keep converted models in {folder}: {error.strerror}. Set MOWORK_CACHE to another folder."
        ) from error
    return folder


def _fingerprint(files: list[Path]) -> str:
    """A hash of the model's files and of the converter."""
    total = hashlib.sha256(metadata.version("tf2onnx").encode())
    for path in filter(Path.is_file, [WORKER, *files]):
        with reading(path, "model") as file:
            while block := file.read(1 << 20):
                total.update(block)
    return total.hexdigest()


def _run_worker(kind: str, path: Path, progress: Callable[[str], None]) -> bytes:
    # -P keeps this folder off the worker's path, where this file would shadow TensorFlow.
    command = [sys.executable, "-P", str(WORKER), kind, str(path.absolute())]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as worker:
        assert worker.stdout
        try:
            for line in worker.stdout:
                word, _, text = line.decode().strip().partition(" ")
                if word == "stage":
                    progress(f"{path.name}: {text}")
                elif word == "error":
                    raise MoworkError(f"Cannot convert the {kind} {path}: {text}")
                elif word == "model" and len(model := worker.stdout.read(int(text))) == int(text):
                    return model
        finally:
            worker.kill()
    raise MoworkError(
        f"TensorFlow crashed while converting {path}. It may be damaged, or too large for memory."
    )
