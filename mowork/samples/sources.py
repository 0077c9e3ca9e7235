"""Read the `sample` argument: pictures, arrays, files, folders or lists of them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from mowork.errors import MoworkError, listed
from mowork.files import note_read
from mowork.samples import arrays, pictures
from mowork.samples.caller import Caller
from mowork.samples.given_shapes import Shapes, read_shapes
from mowork.samples.ranges import Ranges
from mowork.samples.sample import Sample
from mowork.samples.tensor_files import DataSet, grouped, is_numbered
from mowork.shapes import show_shape


def read_samples(
    sample: Any, caller: Caller, shapes: Any = None, ranges: Ranges | None = None
) -> Sequence[Sample]:
    """The samples for the model that `caller` feeds. `shapes` sets free dimensions."""
    shapes = read_shapes(shapes, caller)
    if sample is None:
        return [Sample("random inputs", shapes=shapes, ranges=ranges)]
    items = sample if isinstance(sample, list | tuple) else [sample]
    found = [each for item in items for each in _expand(item)]
    sources = grouped(found)
    if not sources:
        raise MoworkError("The list of samples is empty. Give at least one, or None for random inputs.")
    for source in found:
        if isinstance(source, Path):
            note_read(source, "sample")
    return _Samples(sources, caller, shapes, ranges)


class _Samples(Sequence[Sample]):
    """Reads a sample when it is asked for, and keeps only the first and the latest."""

    def __init__(self, sources: list[Any], caller: Caller, shapes: Shapes, ranges: Ranges | None) -> None:
        self._sources, self._caller, self._shapes, self._ranges = sources, caller, shapes, ranges
        self._kept = {0: self._read(0)}
        for index, source in enumerate(sources):
            if index and not isinstance(source, Path | DataSet) and not pictures.is_picture(source):
                self._read(index)  # already in memory, so a fault can be shown now

    def __len__(self) -> int:
        return len(self._sources)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | Sequence[Sample]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        index = range(len(self))[index]
        if (sample := self._kept.get(index)) is None:
            sample = self._read(index)
            self._kept = {0: self._kept[0], index: sample}
        return sample

    def _read(self, index: int) -> Sample:
        source, caller = self._sources[index], self._caller
        path = source if isinstance(source, Path) else Path(getattr(source, "filename", None) or "")
        number = f" {index + 1}" if len(self) > 1 else ""
        if isinstance(source, DataSet):
            path, source = Path(source.name), source.read(caller)
        elif isinstance(source, Path) and source.suffix.lower() in arrays.SUFFIXES:
            source = arrays.load_arrays(source, "sample")
        as_picture = caller.pictures and pictures.is_picture(source)
        if isinstance(source, Mapping | np.ndarray) and not as_picture:
            feed, ignored = arrays.checked_feed(source, caller)
            name = path.name or f"arrays{number}"
            return Sample(name, None, feed, self._shapes, self._ranges, ignored)
        picture = pictures.read_picture(source)
        if not caller.pictures:
            inputs = listed(f"{name} {show_shape(prep.shape)}" for name, prep in caller.items())
            raise MoworkError(
                f"The sample is a picture, but no input of the model looks like one ({inputs}). Give "
                "{input name: array} or no sample, or name the axes, as in "
                'preprocessing={"input": ..., "layout": "NHW"}.'
            )
        return Sample(path.name or f"picture{number}", picture, shapes=self._shapes, ranges=self._ranges)


def _expand(source: Any) -> list[Any]:
    if not isinstance(source, str | os.PathLike):
        source = arrays.from_torch(source)
        if not (isinstance(source, Mapping | np.ndarray) or pictures.is_picture(source)):
            raise MoworkError(
                f"A {type(source).__name__} cannot be a sample. Give a picture (a path or a Pillow image), "
                "{input name: array}, an .npz or .pb file, or a list or folder of them."
            )
        return [source]
    # Absolute, because the files are read later, perhaps after a notebook has changed its folder.
    path = Path(source).expanduser().absolute()
    try:
        if not path.is_dir():
            path.stat()
            return [path]
        found = [
            file
            for file in path.rglob("*")
            if (file.suffix.lower() in pictures.SUFFIXES | arrays.NUMPY_SUFFIXES or is_numbered(file))
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
            and file.is_file()
        ]
    except OSError as error:
        raise MoworkError(f"Cannot read the sample {source}: {error.strerror}. Check the path.") from error
    if not found:
        raise MoworkError(
            f"The folder {source} holds no pictures and no .npz, .npy or input_0.pb files. Choose another."
        )
    return sorted(found, key=natural_order)


def natural_order(file: Path) -> str:
    """With numbers padded, 2.png comes before 10.png."""
    return re.sub(r"\d+", lambda n: n[0].zfill(20), str(file).lower())
