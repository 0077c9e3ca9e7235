"""Users' arrays: read from .npy and .npz files, and checked against the inputs that they are for."""

import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import Any

import numpy as np

from mowork.errors import MoworkError, listed, unknown
from mowork.files import PathLike, reading
from mowork.samples.caller import Caller
from mowork.samples.preprocessing import Preprocessing
from mowork.shapes import fits, show_shape

SUFFIXES = frozenset({".npy", ".npz"})
_UNREADABLE = (ValueError, EOFError, MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


def load_arrays(path: PathLike, what: str) -> np.ndarray | dict[str, np.ndarray]:
    with reading(path, what) as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except _UNREADABLE as error:
            raise MoworkError(
                f"The {what} {path} is cut off, or holds something other than plain arrays (pickled objects "
                "are never loaded). Write it with numpy.save(path, array) or numpy.savez(path, name=array)."
            ) from error


def checked_feed(arrays: np.ndarray | Mapping[str, Any], caller: Caller) -> dict[str, np.ndarray]:
    """A copy of `arrays` that the model will accept."""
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
    for name in arrays:
        if name not in inputs:
            raise unknown("input", name, inputs)
    if missing := [name for name in caller if name not in arrays]:
        names = listed(map(repr, missing))
        raise MoworkError(f"The sample has no array for {names}. Give one for each input.")
    return {name: _checked(name, array, inputs[name]) for name, array in arrays.items()}


def _checked(name: str, given: Any, prep: Preprocessing) -> np.ndarray:
    wanted = f"{prep.dtype} {show_shape(prep.shape)}"
    if prep.dtype == "object" and prep.shape is None:
        return given  # a sequence or a map, which only ONNX Runtime can judge
    try:
        array = np.asarray(given)
        if array.dtype.kind in "OSUc" and np.dtype(prep.dtype).kind not in "Oc":
            raise ValueError
    except (ValueError, TypeError, RuntimeError):
        raise MoworkError(f"The sample for {name!r} is not an array of numbers. Give {wanted}.") from None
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
