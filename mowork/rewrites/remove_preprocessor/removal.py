"""The edit: a new input, what is kept of the block, and the caller's new steps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from mowork.engine import Change, Edit, Expression, Input, op
from mowork.graph.names import Names
from mowork.graph.snapshot import is_op
from mowork.graph.topology import name, upstream
from mowork.rewrites.remove_preprocessor import sizes, stages
from mowork.rewrites.remove_preprocessor.block import Block
from mowork.rewrites.remove_preprocessor.fixed_sizes import baked_size, failure_at
from mowork.rewrites.remove_preprocessor.proof import Probe, Proof, Size, blend_error, check_no_thresholds
from mowork.rewrites.remove_preprocessor.stages import CAST, Route, Unclear, readers
from mowork.samples import pixels
from mowork.samples.normalization import MeanImage
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize

Meanings = Mapping[ir.Value, sizes.Meaning]


@dataclass(frozen=True)
class Removal:
    probe: Probe
    block: Block
    proof: Proof
    resizer: Resize | KeepAspect
    """What the caller will do. Its `pad` is a pixel as the original input takes it."""
    dtype: str
    keep_normalization: bool

    def edit(self, site: str, note: str) -> Edit:
        model, block = self.probe.model, self.block
        meanings, unused = sizes.explain(self.probe, block, self.proof, self._resized_anew)
        check_no_thresholds(self.probe, block, upstream([block.end, *meanings]), self.proof.resizer)
        removed = upstream([block.end, *meanings, *unused])
        if self._resized_anew:
            self._check_rest_follows(meanings, removed)
        picture = Input(name(block.picture), self.dtype, self._new_prep.shape)
        inputs = [picture]
        if self._new_prep.true_shape:
            inputs.append(Input(self._new_prep.true_shape, "int32", (self.probe.batch, 3)))
        kept = self._kept()
        replacements = {block.end: self._pixels(picture, kept)}
        replacements |= {value: self._size(meaning, inputs[-1]) for value, meaning in meanings.items()}
        return Edit(
            [node for node in model.graph if node in removed and node not in kept],
            replacements,
            site=site,
            note=note,
            inputs=inputs,
            caller={picture.name: self._new_prep},
            change=self._change(meanings),
            rounding=self._rounding if self.proof.resizer else None,
        )

    @property
    def _resized_anew(self) -> bool:
        """Whether the network will get pictures of another size than before."""
        if self.proof.resizer is None and self.probe.is_static:
            return self.resizer != Resize(*self.probe.fitted((0, 0)))
        return self.resizer != self.proof.resizer

    @property
    def _inside(self) -> Route:
        """The arithmetic that stays in the model."""
        return stages.arithmetic(self.block.route) if self.keep_normalization else ()

    @cached_property
    def _new_prep(self) -> Preprocessing:
        old, resizer = self.probe.preprocessing, self.resizer
        if isinstance(old.normalization.mean, MeanImage):
            raise Unclear("the caller subtracts a mean image, which has the size of the old input")
        held = stages.stages_of(old.normalization)
        lengths: dict[str, int | None] = {"N": self.probe.batch, "C": self.probe.channels}
        if isinstance(resizer, Resize):
            lengths |= {"H": resizer.height, "W": resizer.width}
        elif resizer.pad:
            lengths |= {"H": resizer.longest, "W": resizer.longest}
            pad = stages.zero_pixel([*held, stages.Stage("Sub", resizer.pad)])
            if self.dtype == "uint8" and not all(0 <= round(number) <= 255 for number in pad):
                raise Unclear('uint8 cannot hold the pixel that it pads with. Give dtype="float32"')
            true_shape = Names(self.probe.model.values).fresh("true_shape")
            pad = tuple(np.broadcast_to(pad, self.probe.channels).tolist())
            resizer = replace(resizer, pad=pad, true_shape=true_shape)
        shape = tuple(lengths.get(axis) for axis in str(old.layout))
        new = replace(old, dtype=self.dtype, shape=shape, resize=resizer, layout_is_guess=False)
        if self.keep_normalization or not stages.arithmetic(self.block.route):
            return new
        return replace(new, normalization=stages.combined(held + self.block.route), could_normalize=False)

    def _kept(self) -> list[ir.Node]:
        """The Cast and the arithmetic that open the block, if the new input can still go through them."""
        kept: list[ir.Node] = []
        value = self.block.picture
        while self.keep_normalization and self.dtype == self.probe.preprocessing.dtype:
            following = [node for node in readers(self.probe.model, value) if not is_op(node, "Shape")]
            if len(following) != 1 or not is_op(following[0], "Cast", "Identity", *stages.ARITHMETIC):
                break
            kept += following
            value = following[0].outputs[0]
        return kept

    def _pixels(self, picture: Input, kept: list[ir.Node]) -> Expression:
        x: Expression = kept[-1].outputs[0] if kept else picture
        done = self.block.routes[kept[-1].outputs[0]] if kept else ()
        layout = str(self._new_prep.layout)
        if self.dtype == "uint8" and CAST not in done:
            x = op("Cast", x, to=ir.DataType.FLOAT)
        for op_type, numbers, constant_first in self._inside[len(stages.arithmetic(done)) :]:
            constant = np.array(numbers, np.float32)
            constant = pixels.arrange(constant, "C", layout) if len(numbers) > 1 else constant.reshape(())
            x = op(op_type, constant, x) if constant_first else op(op_type, x, constant)
        if layout == self.proof.layout:
            return x
        return op("Transpose", x, perm=[layout.index(axis) for axis in self.proof.layout])

    def _size(self, meaning: sizes.Meaning, source: Input) -> Expression:
        """`source` is the true_shape input if there is one, or else the picture."""
        if not meaning.letters:
            return meaning.example
        if isinstance(self.resizer, Resize):
            return meaning.at(self.probe, (self.resizer.height, self.resizer.width))
        if not self._new_prep.true_shape:
            axes, lengths, dtype = str(self._new_prep.layout), op("Shape", source), "int64"
        elif (meaning.letters, meaning.example.shape) != ("HWC", source.shape):
            axes, lengths, dtype = "HWC", op("Reshape", source, np.array([-1], np.int64)), "int32"
        else:
            return _as_type(source, "int32", meaning.example.dtype)
        positions = meaning.spell({axis: position for position, axis in enumerate(axes)}, np.int64)
        return _as_type(op("Gather", lengths, positions), dtype, meaning.example.dtype)

    def _change(self, meanings: Meanings) -> Change | None:
        if self._resized_anew:
            return Change(
                "the network now gets its picture at another size", expect=partial(self._expected, meanings)
            )
        if self.dtype == "uint8" and self.proof.resizer:
            return Change("the resized picture is rounded to uint8", slack=stages.gain(self.block.route) / 2)
        return None

    def _rounding(self, feeds: Mapping[str, np.ndarray]) -> float:
        x = self.probe.preprocessing.to_raw_layout(feeds[name(self.block.picture)])
        return stages.gain(self.block.route) * float(np.ptp(x)) * blend_error(x.shape[1:3])

    def _expected(self, meanings: Meanings, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        x = self._new_prep.to_raw_layout(feeds[name(self.block.picture)])
        true_size = feeds[self._new_prep.true_shape][0, :2] if self._new_prep.true_shape else x.shape[1:3]
        return self._tensors(meanings, stages.combined(self._inside).apply(x), (true_size[0], true_size[1]))

    def _tensors(self, meanings: Meanings, x: np.ndarray, true_size: Size) -> dict[str, np.ndarray]:
        """All that the block gives the rest of the model, for the NHWC batch `x`."""
        tensors = {name(value): m.at(self.probe, true_size) for value, m in meanings.items()}
        return tensors | {name(self.block.end): pixels.arrange(x, "NHWC", self.proof.layout)}

    def _check_rest_follows(self, meanings: Meanings, removed: set[ir.Node]) -> None:
        height, width = (self._new_prep.size(axis) or getattr(self.resizer, "shortest", 0) for axis in "HW")
        blank = np.zeros((self.probe.batch, height, width, self.probe.channels), np.float32)
        given = self._tensors(meanings, blank, (height, width))
        if obstacle := baked_size(self.probe, self.proof, removed) or failure_at(self.probe, given):
            raise Unclear(
                f"the rest of the model is built for its own size, not for {height} × {width} ({obstacle}). "
                "Leave size out, or export the model again at that size"
            )


def _as_type(x: Expression, dtype: str, wanted: np.dtype) -> Expression:
    return x if wanted == dtype else op("Cast", x, to=ir.DataType.from_numpy(wanted))
