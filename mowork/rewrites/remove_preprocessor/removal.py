"""The edit: a new input, what is kept of the block, and the caller's new preprocessing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from mowork.engine import Change, Edit, Expression, Input, op
from mowork.graph import ARITHMETIC, Names, is_op, name, upstream
from mowork.rewrites.arithmetic import Arithmetic, as_chain, as_normalization, gain, zero_pixel
from mowork.rewrites.reasons import Refused
from mowork.rewrites.remove_preprocessor.block import Block
from mowork.rewrites.remove_preprocessor.fixed_sizes import failure_at, hard_coded_size, remaining_nodes
from mowork.rewrites.remove_preprocessor.proof import Probe, Proof, Size, check_no_thresholds
from mowork.rewrites.remove_preprocessor.sizes import SizeTensor, identify_sizes
from mowork.rewrites.remove_preprocessor.stages import CAST, arithmetic
from mowork.samples import pixels
from mowork.samples.normalization import MeanImage
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize

Sizes = Mapping[ir.Value, SizeTensor]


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
        sizes, unused = identify_sizes(self.probe, block, self.proof, self._changes_size)
        check_no_thresholds(self.probe, block, upstream([block.end, *sizes]), self.proof.resizer)
        removed = upstream([block.end, *sizes, *unused])
        if self._changes_size:
            self._check_rest_runs(sizes, removed)
        picture = Input(name(block.picture), self.dtype, self._new_prep.shape)
        inputs = [picture]
        if self._new_prep.true_shape:
            inputs.append(Input(self._new_prep.true_shape, "int32", (self.probe.batch, 3)))
        kept = self._kept_nodes()
        replacements = {block.end: self._pixels(picture, kept)}
        replacements |= {value: self._size(tensor, inputs[-1]) for value, tensor in sizes.items()}
        return Edit(
            [node for node in model.graph if node in removed and node not in kept],
            replacements,
            site=site,
            note=note,
            inputs=inputs,
            caller={picture.name: self._new_prep},
            change=self._change(sizes),
            rounding=self._rounding if self.proof.resizer else None,
        )

    @property
    def _changes_size(self) -> bool:
        """Whether the network will get pictures of another size than before."""
        if self.proof.resizer is None and self.probe.is_static:
            return self.resizer != Resize(*self.probe.fitted((0, 0)))
        return self.resizer != self.proof.resizer

    @property
    def _kept_arithmetic(self) -> tuple[Arithmetic, ...]:
        return self.block.arithmetic if self.keep_normalization else ()

    @cached_property
    def _new_prep(self) -> Preprocessing:
        old, resizer = self.probe.preprocessing, self.resizer
        if isinstance(old.normalization.mean, MeanImage):
            raise Refused("the caller subtracts a mean image, which has the size of the old input")
        callers_chain = as_chain(old.normalization)
        lengths: dict[str, int | None] = {"N": self.probe.batch, "C": self.probe.channels}
        if isinstance(resizer, Resize):
            lengths |= {"H": resizer.height, "W": resizer.width}
        elif resizer.pad:
            lengths |= {"H": resizer.longest, "W": resizer.longest}
            pad = zero_pixel([*callers_chain, Arithmetic("Sub", np.array(resizer.pad))])
            if self.dtype == "uint8" and not all(0 <= round(number) <= 255 for number in pad):
                raise Refused('uint8 cannot hold the pixel that it pads with. Give dtype="float32"')
            true_shape = Names(self.probe.model.values).fresh("true_shape")
            pad = tuple(np.broadcast_to(pad, self.probe.channels).tolist())
            resizer = replace(resizer, pad=pad, true_shape=true_shape)
        shape = tuple(lengths.get(axis) for axis in str(old.layout))
        new = replace(old, dtype=self.dtype, shape=shape, resize=resizer, layout_is_guess=False)
        new = replace(new, model_resize=None, in_model=new.in_model - {"resize"})
        if self.keep_normalization or not self.block.arithmetic:
            return new
        both = as_normalization(callers_chain + self.block.arithmetic)
        return replace(
            new, normalization=both, could_normalize=False, in_model=new.in_model - {"normalization"}
        )

    def _kept_nodes(self) -> list[ir.Node]:
        """The Cast and the arithmetic that open the block, if the new input can still go through them."""
        kept: list[ir.Node] = []
        value = self.block.picture
        while self.keep_normalization and self.dtype == self.probe.preprocessing.dtype:
            following = [node for node in self.probe.model.readers(value) if not is_op(node, "Shape")]
            if len(following) != 1 or not is_op(following[0], "Cast", "Identity", *ARITHMETIC):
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
        for each in self._kept_arithmetic[len(arithmetic(done)) :]:
            numbers = each.constant
            constant = pixels.arrange(numbers, "C", layout) if len(numbers) > 1 else numbers.reshape(())
            x = replace(each, constant=constant).build(x)
        if layout == self.proof.layout:
            return x
        return op("Transpose", x, perm=[layout.index(axis) for axis in self.proof.layout])

    def _size(self, tensor: SizeTensor, source: Input) -> Expression:
        """`source` is the true_shape input if there is one, or else the picture."""
        if not tensor.letters:
            return tensor.example
        if isinstance(self.resizer, Resize):
            return tensor.at(self.probe, (self.resizer.height, self.resizer.width))
        if not self._new_prep.true_shape:
            axes, lengths, dtype = str(self._new_prep.layout), op("Shape", source), "int64"
        elif (tensor.letters, tensor.example.shape) != ("HWC", source.shape):
            axes, lengths, dtype = "HWC", op("Reshape", source, np.array([-1], np.int64)), "int32"
        else:
            return _as_type(source, "int32", tensor.example.dtype)
        positions = tensor.fill({axis: position for position, axis in enumerate(axes)}, np.int64)
        return _as_type(op("Gather", lengths, positions), dtype, tensor.example.dtype)

    def _change(self, sizes: Sizes) -> Change | None:
        if self._changes_size:
            expect = partial(self._expected, sizes)
            return Change("the network now gets its picture at another size", expect=expect)
        if self.dtype == "uint8" and self.proof.resizer:
            return Change("the resized picture is rounded to uint8", slack=gain(self.block.arithmetic) / 2)
        return None

    def _rounding(self, feeds: Mapping[str, np.ndarray]) -> float:
        x = self.probe.preprocessing.to_raw_layout(feeds[name(self.block.picture)])
        return gain(self.block.arithmetic) * float(np.ptp(x)) * pixels.resize_error(x.shape[1:3])

    def _expected(self, sizes: Sizes, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        x = self._new_prep.to_raw_layout(feeds[name(self.block.picture)])
        true_size = feeds[self._new_prep.true_shape][0, :2] if self._new_prep.true_shape else x.shape[1:3]
        return self._tensors(sizes, as_normalization(self._kept_arithmetic).apply(x), tuple(true_size))

    def _tensors(self, sizes: Sizes, x: np.ndarray, true_size: Size) -> dict[str, np.ndarray]:
        """All that the block gives the rest of the model, for the NHWC batch `x`."""
        tensors = {name(value): tensor.at(self.probe, true_size) for value, tensor in sizes.items()}
        return tensors | {name(self.block.end): pixels.arrange(x, "NHWC", self.proof.layout)}

    def _check_rest_runs(self, sizes: Sizes, removed: set[ir.Node]) -> None:
        height, width = (self._new_prep.size(axis) or getattr(self.resizer, "shortest", 0) for axis in "HW")
        blank = np.zeros((self.probe.batch, height, width, self.probe.channels), np.float32)
        given = self._tensors(sizes, blank, (height, width))
        rest = remaining_nodes(self.probe.model, removed, {self.block.end, *sizes})
        constant = hard_coded_size(self.probe, self.proof, self.block, rest, (height, width))
        if obstacle := constant or failure_at(self.probe, given):
            raise Refused(
                f"the rest of the model is built for its own size, not for {height} × {width} ({obstacle}). "
                "Leave size out, or export the model again at that size"
            )


def _as_type(x: Expression, dtype: str, wanted: np.dtype) -> Expression:
    return x if wanted == dtype else op("Cast", x, to=ir.DataType.from_numpy(wanted))
