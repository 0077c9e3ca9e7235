"""Saved outputs as the reference: arrays, .npz and .npy files, or ONNX's test data."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import are_identical
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.reference import Reference, Run
from mowork.analysis.references.results import judge
from mowork.errors import MoworkError, listed, unknown
from mowork.files import note_read
from mowork.graph import Snapshot, name
from mowork.samples.arrays import NUMPY_SUFFIXES, from_torch, load_arrays
from mowork.samples.caller import Caller
from mowork.samples.sample import Sample
from mowork.samples.sources import natural_order, read_samples
from mowork.samples.tensor_files import is_numbered, load_tensor

_OUTPUT = re.compile(r"output_(\d+)\.pb", re.IGNORECASE)
_WHAT = "file of reference outputs"


class SavedOutputs(Reference):
    def __init__(self, given: Any, model: Snapshot) -> None:
        """`given` is what `holds_outputs` accepts. Each set of outputs goes with the sample at its place."""
        items = given if isinstance(given, list | tuple) else [given]
        paths = [Path(item).expanduser().absolute() for item in items if isinstance(item, str | os.PathLike)]
        self.path = paths[0] if len(items) == len(paths) == 1 else None
        self.title = self.path.name if self.path else "the saved outputs"
        self._sets: list[Any] = []
        inputs: list[Any] = []
        for item in items:
            for outputs, fed in _sets_in(item, model):
                self._sets.append(outputs)
                inputs += fed
        self.sample = inputs or None
        # A report runs its worst sample again, alone.
        self._places: WeakKeyDictionary[Sample, int] = WeakKeyDictionary()

    def check_samples(self, source: Any, samples: Sequence[Sample], caller: Caller) -> None:
        if self.sample is not None:
            own = samples if source is self.sample else read_samples(self.sample, caller)
            if own is not samples and (len(own) != len(samples) or not all(map(_are_equal, own, samples))):
                raise MoworkError(
                    f"The inputs that come with {self.title} are the sample. Give no other, or remove that reference."
                )
        elif len(samples) != len(self._sets):
            raise MoworkError(
                f"There are {len(samples)} samples, and outputs for {len(self._sets)} in {self.title}. "
                "Give a list with one set of outputs for each sample."
            )
        if missing := samples[0].made_up(caller):
            raise MoworkError(
                f"The outputs in {self.title} need the inputs that they were made from. "
                f"Give {listed(missing)} as the sample."
            )

    def run(self, trace: Trace, sample: Sample, index: int) -> Run:
        outputs = self._sets[self._places.setdefault(sample, index)]
        return judge(trace, _read(outputs, trace.model), self.title)


def _are_equal(one: Sample, other: Sample) -> bool:
    return all(are_identical(array, other.arrays.get(key)) for key, array in one.arrays.items())


def holds_outputs(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and all(
            not isinstance(item, list | tuple) and holds_outputs(item) for item in given
        )
    if not isinstance(given, str | os.PathLike):
        return isinstance(given, Mapping | np.ndarray) or isinstance(from_torch(given), np.ndarray)
    path = Path(given).expanduser()
    return path.suffix.lower() in NUMPY_SUFFIXES or bool(_output_files(path))


def _output_files(path: Path) -> list[Path]:
    files = [*path.glob("*"), *path.glob("[!.]*/*")] if os.path.isdir(path) else [path]  # noqa: PTH112
    return sorted((file for file in files if _OUTPUT.fullmatch(file.name)), key=natural_order)


def _sets_in(item: Any, model: Snapshot) -> list[tuple[Any, list[Any]]]:
    """Each set of outputs, with the inputs beside it. Files are read again when their turn comes."""
    if not isinstance(item, str | os.PathLike):
        arrays = item if isinstance(item, Mapping) else {"arr_0": item}
        item = {key: np.array(from_torch(value)) for key, value in arrays.items()}
    elif files := _output_files(item := Path(item).expanduser().absolute()):
        sets = [tuple(run) for _, run in groupby(files, lambda file: file.parent)]
        for file in files:
            note_read(file, _WHAT)
        _read(sets[0], model)
        return [
            (each, sorted(filter(is_numbered, each[0].parent.iterdir()), key=natural_order)) for each in sets
        ]
    _read(item, model)
    held = _arrays(item)
    return [(item, [item] if any(key in held for key in map(name, model.inputs)) else [])]


def _arrays(source: Any) -> Mapping[str, Any]:
    loaded = load_arrays(source, _WHAT) if isinstance(source, Path) else source
    return loaded if isinstance(loaded, Mapping) else {"arr_0": loaded}


def _read(source: Any, model: Snapshot) -> dict[str, Any]:
    """An array is for the output that it names, or else for the one at its number."""
    outputs, found = list(model.graph.outputs), {}
    names = list(map(name, outputs))
    if isinstance(source, tuple):
        for file in source:
            if (index := int(re.sub(r"\D", "", file.stem))) >= len(names):
                raise MoworkError(f"{file} is for no output: the model has {len(names)}. Choose other data.")
            kinds: dict[type, str] = {ir.SequenceType: "sequence", ir.OptionalType: "optional"}
            key, value = load_tensor(file, _WHAT, kinds.get(type(outputs[index].type), "tensor"))
            found[key if key in names else names[index]] = value
        return found
    numbered = {f"arr_{index}": key for index, key in enumerate(names)}
    for key, array in _arrays(source).items():
        if key in names or key in numbered:
            found[key if key in names else numbered[key]] = array
        elif key not in map(name, model.graph.inputs):
            raise unknown("output", key, names)
    if not found:
        raise MoworkError(f"The saved arrays hold none of the model's outputs. Give {listed(names)}.")
    return found
