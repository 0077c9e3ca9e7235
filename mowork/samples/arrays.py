"""Users' arrays: read from .npy, .npz and .pb files, and checked against the inputs that they are for."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from mowork.errors import MoworkError, listed, unknown
from mowork.files import PathLike, reading
from mowork.samples.caller import Caller
from mowork.samples.preprocessing import Container, Preprocessing
from mowork.shapes import fits, show_shape

NUMPY_SUFFIXES = frozenset({".npy", ".npz"})
SUFFIXES = NUMPY_SUFFIXES | {".pb"}
# What tokenisers and feature extractors return whether or not the model takes it.
_BY_PRODUCTS = """
    attention_mask labels length num_truncated_tokens offset_mapping overflow_to_sample_mapping
    overflowing_tokens pixel_mask position_ids special_tokens_mask token_type_ids
""".split()  # noqa: SIM905
_UNREADABLE = (ValueError, EOFError, MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


def load_arrays(path: PathLike, what: str) -> np.ndarray | dict[str, np.ndarray]:
    if Path(path).suffix.lower() == ".pb":
        from mowork.samples.tensor_files import load_tensor  # `mowork tensor` starts without onnx.

        name, array = load_tensor(path, what)
        return {name: array} if name else np.asarray(array)
    with reading(path, what) as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except _UNREADABLE as error:
            raise MoworkError(
                f"The {what} {path} is cut off, or holds something other than plain arrays (pickled objects "
                "are never loaded). Write it with numpy.save(path, array) or numpy.savez(path, name=array)."
            ) from error


def save_arrays(file: BinaryIO, arrays: Mapping[str, Any]) -> None:
    """As numpy.savez would, which takes an array named "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)


def from_torch(given: Any) -> Any:
    """A torch tensor as an array, even from a GPU or with a gradient. Anything else as it is."""
    if not (hasattr(given, "detach") and hasattr(given, "cpu")):
        return given
    tensor = given.detach().cpu()
    return (tensor.float() if str(tensor.dtype).endswith("bfloat16") else tensor).numpy()


def checked_feed(arrays: np.ndarray | Mapping[str, Any], caller: Caller) -> tuple[dict[str, Any], list[str]]:
    """A copy of the `arrays` that the model takes, as it will accept them, and the names of the others."""
    if isinstance(arrays, Mapping) and list(arrays) == ["arr_0"] and "arr_0" not in caller:
        arrays = np.asarray(arrays["arr_0"])  # numpy.savez's name for an array that was given none
    if isinstance(arrays, np.ndarray):
        if len(caller) != 1:
            raise MoworkError(
                f"The sample is one array, but the model has {len(caller)} inputs. "
                f"Give {{input name: array}} or an .npz with: {listed(caller, 12)}."
            )
        arrays = dict.fromkeys(caller, arrays)
    inputs = {**caller, **caller.optional}
    missing = [name for name in caller if name not in arrays]
    extra = [name for name in arrays if name not in inputs]
    unfed = [name.lower() for name in inputs if name not in arrays]
    for name in extra:
        # While an input is missing, an unknown name is more likely meant for it than to spare.
        is_spare = not missing or (name in _BY_PRODUCTS and len(missing) < len(caller))
        if not is_spare or get_close_matches(str(name).lower(), unfed, cutoff=0.8):
            raise unknown("input", name, inputs)
    if missing and not arrays:
        names = listed(map(repr, missing))
        raise MoworkError(
            f"The sample has no array for {names}. Give at least one, or None for random inputs."
        )
    return {name: _checked(name, arrays[name], inputs[name]) for name in arrays if name in inputs}, extra


def _checked(name: str, given: Any, prep: Preprocessing) -> Any:
    wanted = f"{prep.dtype} {show_shape(prep.shape)}"
    if prep.container:
        return _checked_container(name, given, prep.container)
    if prep.dtype == "object" and prep.shape is None:
        return given  # Only ONNX Runtime can judge it.
    try:
        array = np.asarray(from_torch(given))
        if array.dtype.kind in "OSUc" and np.dtype(prep.dtype).kind not in "Oc":
            raise ValueError
    except (ValueError, TypeError, RuntimeError):
        is_ragged = isinstance(given, list) and all(isinstance(row, list) for row in given)
        advice = ", with rows of one length (a tokeniser needs padding=True)" if is_ragged else ""
        raise MoworkError(
            f"The sample for {name!r} is not an array of numbers. Give {wanted}{advice}."
        ) from None
    if isinstance(given, list) and not fits(array.shape, prep.shape) and fits((1, *array.shape), prep.shape):
        array = array[None]  # A tokeniser gives one text's ids as a flat list.
    if not fits(array.shape, prep.shape):
        advice = "Add the batch axis: array[None]" if fits((1, *array.shape), prep.shape) else "Reshape it"
        if prep.is_picture:
            advice += f" (the layout is {prep.layout}), or give a picture as the sample"
        raise MoworkError(
            f"The sample for {name!r} has the shape {list(array.shape)}, "
            f"but the model takes {wanted}. {advice}."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        typed = array.astype(prep.dtype, order="C")
    if typed.dtype.kind in "iub" and not np.array_equal(typed, array):
        raise MoworkError(
            f"The sample for {name!r} is {array.dtype}, with values that {prep.dtype} cannot hold. "
            f"Give {wanted}."
        )
    return typed


def _checked_container(name: str, given: Any, container: Container) -> Any:
    if container.kind == "optional":
        return None if given is None else _checked(name, given, container.item)
    if container.kind == "sequence" and isinstance(given, list | tuple | np.ndarray):
        return [_checked(name, item, container.item) for item in given]
    if container.kind == "map" and isinstance(given, Mapping):
        values = _checked(name, list(given.values()), replace(container.item, shape=(None,)))
        keys = [key.item() if isinstance(key, np.generic) else key for key in given]
        return dict(zip(keys, values.tolist(), strict=True))
    wanted = "dict" if container.kind == "map" else "list"
    raise MoworkError(f"The input {name!r} is a {container.kind}, so give a {wanted} for it.")
