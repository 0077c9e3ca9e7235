"""Run a block alone on small pictures: measure its resizer, and prove that the caller can do the same."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork import runtime
from mowork.cache import Cache
from mowork.graph import ARITHMETIC, Snapshot, is_op, name
from mowork.rewrites.arithmetic import as_normalization, gain, zero_pixel
from mowork.rewrites.reasons import Refused
from mowork.rewrites.remove_preprocessor.block import Block
from mowork.rewrites.remove_preprocessor.config import MAX_SIDE
from mowork.rewrites.remove_preprocessor.stages import PAD, RESIZE, arithmetic
from mowork.samples import pixels
from mowork.samples.feeds import resized_for
from mowork.samples.pixels import resize_error
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize, perform

Resizer = Resize | KeepAspect | None
Size = tuple[int, int]
SQUARE = (6, 6)

# Numbers up to the first are axes and channel counts; from the second on they mean "to the end".
_SMALL, _UNBOUNDED = 4, 2**16


class NotABatch(Refused):
    """The block does not end in a batch of pictures, though a longer one may."""


class Probe:
    """Runs parts of the model on seeded noise, in which any pixel out of place shows."""

    def __init__(self, model: Snapshot, picture: ir.Value, prep: Preprocessing, batch: int) -> None:
        self.model, self.preprocessing, self.batch = model, prep, batch
        self.channels = prep.size("C") or 3
        self.is_static = bool(prep.size("H") and prep.size("W"))
        self._input = name(picture)
        self._results: dict[tuple[ir.Value, Size], np.ndarray] = {}
        self._sessions: Cache = Cache(8)

    def fitted(self, size: Size) -> Size:
        """`size`, but for the sides that the input fixes."""
        return self.preprocessing.size("H") or size[0], self.preprocessing.size("W") or size[1]

    def picture(self, size: Size) -> np.ndarray:
        shape = (self.batch, *self.fitted(size), self.channels)
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)

    def run(self, values: Sequence[ir.Value], size: Size) -> list[np.ndarray]:
        size = self.fitted(size)
        if missing := [value for value in values if (value, size) not in self._results]:
            prep = self.preprocessing
            fed = pixels.arrange(self.picture(size), "NHWC", str(prep.layout)).astype(prep.dtype)
            piece = runtime.Subgraph(self.model, [name(value) for value in missing], [self._input])
            try:
                found = piece.run({self._input: fed}, sessions=self._sessions)
            except runtime.RunError as error:
                trial = f"{self.batch} × {size[0]} × {size[1]}"
                raise Refused(f"the preprocessor fails on a trial batch of {trial}: {error}") from error
            self._results |= {(value, size): found[name(value)] for value in missing}
        return [self._results[value, size] for value in values]


@dataclass(frozen=True)
class Proof:
    resizer: Resizer
    layout: str
    """Of the block's end."""
    true_sizes: dict[Size, Size]
    """For each probe's size, its size after resizing and before padding."""

    @property
    def constant_sizes(self) -> set[Size]:
        """The sizes that every picture comes to, and that an exporter may therefore have written down."""
        true = set(self.true_sizes.values())
        pads = isinstance(self.resizer, KeepAspect) and self.resizer.pad
        return (true if len(true) == 1 else set()) | ({(_limits(self.resizer)[1],) * 2} if pads else set())


def prove(probe: Probe, block: Block, also: Sequence[ir.Value]) -> Proof:
    """`also` is computed in the same runs, for later use."""
    sides = [*_size_constants(probe.model, block, block.nodes), *probe.fitted((1, 1))]
    if (side := max(sides)) > MAX_SIDE:
        raise Refused(f"the preprocessor works at a size of {side:g}, and the limit is {MAX_SIDE}")

    def output(size: Size) -> np.ndarray:
        return probe.run([block.end, *also], size)[0]

    shape = np.shape(output(SQUARE))
    if len(shape) != 4 or probe.channels not in (shape[1], shape[3]):
        raise NotABatch(f"the preprocessor gives a tensor of shape {list(shape)}, not a batch of pictures")
    layout = "NHWC" if shape[3] == probe.channels else "NCHW"

    def measure(size: Size) -> tuple[Size, int]:
        x = pixels.arrange(output(size), layout, "NHWC")[0]
        return _extent(x, block), len(x)

    resizer: Resizer = None
    if RESIZE in block.route:
        square, side = measure(SQUARE)
        wide, _ = measure((2, 2 * square[0]))
        if PAD in block.route:
            shortest = side if max(square) == side else min(square)
            before_pad = arithmetic(block.route[: block.route.index(PAD)])
            resizer = KeepAspect(shortest, side, zero_pixel(before_pad))
        else:
            resizer = Resize(*square) if wide == square else KeepAspect(square[0], wide[1])

    normalization = as_normalization(block.arithmetic)
    any_size = (None, None, None, probe.channels)
    caller = Preprocessing("float32", any_size, "NHWC", resizer, normalization=normalization)
    true_sizes = {}
    for size in dict.fromkeys(map(probe.fitted, _trial_sizes(resizer))):
        resized = resized_for(name(block.picture), probe.picture(size), caller)
        expected = pixels.arrange(perform(caller.converting(), resized), "NHWC", layout)
        _compare(output(size), expected, size, gain(block.arithmetic))
        true_sizes[size] = resized.shape[1:3]
    return Proof(resizer, layout, true_sizes)


def check_no_thresholds(probe: Probe, block: Block, nodes: Iterable[ir.Node], resizer: Resizer) -> None:
    """Trial runs cannot cover every size, so refuse any constant that could be a threshold on the size."""
    known = {probe.batch, *probe.fitted((1, 1)), *_limits(resizer)}
    if not probe.is_static and (unexplained := _size_constants(probe.model, block, nodes) - known):
        raise Refused(
            f"the preprocessor uses the number {min(unexplained):g}, which its resizer does not explain"
        )


def _limits(resizer: Resizer) -> Size:
    if isinstance(resizer, KeepAspect):
        return resizer.shortest, resizer.longest
    return (resizer.height, resizer.width) if resizer else (_SMALL, _SMALL)


def _trial_sizes(resizer: Resizer) -> list[Size]:
    first, second = _limits(resizer)
    # Halving 5 and 7 tells rounding to even from every other rounding.
    return [SQUARE, (9, 7), (5, 2 * second), (2 * second, 7), (first + 13, first + 38)]


def _extent(x: np.ndarray, block: Block) -> Size:
    """The height and width of the part of a picture that is not padding."""
    if PAD not in block.route:
        return x.shape[0], x.shape[1]
    filling = as_normalization(arithmetic(block.route[block.route.index(PAD) :])).apply(np.zeros(x.shape[-1]))
    rows, columns = (np.flatnonzero(~np.isclose(edge, filling, atol=1e-4).all(1)) for edge in (x[:, 0], x[0]))
    return int(rows.max(initial=0)) + 1, int(columns.max(initial=0)) + 1


def _compare(found: np.ndarray, expected: np.ndarray, size: Size, error_gain: float) -> None:
    trial = f"on a trial picture of {size[0]} × {size[1]}, the preprocessor"
    if found.shape != expected.shape:
        raise Refused(f"{trial} gives {list(found.shape)}, unlike a fixed or a keep-aspect resizer")
    allowed = error_gain * 255 * resize_error(size) + 1e-5 * np.abs(expected).max()
    if not np.abs(found - expected).max() <= allowed:
        raise Refused(f"{trial} does more than resize, pad and normalise: it may flip, crop or swap channels")


def _size_constants(model: Snapshot, block: Block, nodes: Iterable[ir.Node]) -> set[float]:
    """The constants that could be sizes: all but the normalisation's, and a Loop's trip count."""
    found: set[float] = set()
    for node in (member for outer in nodes for member in model.nested(outer)):
        if not (is_op(node, *ARITHMETIC) and node.outputs[0] in block.routes):
            for value in node.inputs[1:] if is_op(node, "Loop") else node.inputs:
                if (constant := model.constant(value)) is not None and constant.dtype.kind in "iuf":
                    found.update(np.abs(constant.astype(float)).ravel().tolist())
    return {number for number in found if _SMALL < number < _UNBOUNDED}
