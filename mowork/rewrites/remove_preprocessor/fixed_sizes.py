"""Whether the rest of the model runs at another size. Exporters hard-code it in anchors and Reshapes."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import prod

import numpy as np
import onnx_ir as ir

from mowork import runtime
from mowork.graph import Snapshot, is_op, name, reachable, reads
from mowork.rewrites.reasons import title
from mowork.rewrites.remove_preprocessor.block import Block
from mowork.rewrites.remove_preprocessor.proof import SQUARE, Probe, Proof, Size

_TAKE_COUNTS = ("Reshape", "Concat", "Split", "Slice", "Expand", "Tile", "TopK", "NonMaxSuppression", "Loop")


def hard_coded_size(probe: Probe, proof: Proof, block: Block, rest: list[ir.Node], size: Size) -> str:
    """A node that has the old size as a constant: it would still run, but give wrong results."""
    model, old_sizes = probe.model, proof.constant_sizes
    telling = {number: words for old in old_sizes for number, words in _telling_numbers(old, size)}
    for node in rest if old_sizes else ():
        for numbers in _small_constants(model, node, 4 * probe.batch):
            for height, width in old_sizes.intersection(pairwise(numbers.tolist())):
                return f"the {title(node)} has {height:g} × {width:g} as a constant"
            # On its own, a mean of 128 or a count of 300 boxes says nothing of a side that long.
            is_count = numbers.dtype.kind != "f" and is_op(node, *_TAKE_COUNTS)
            for number, words in () if is_count or node.outputs[0] in block.routes else telling.items():
                if np.isclose(np.abs(numbers.astype(float)), number, rtol=1e-5, atol=0).any():
                    return f"the {title(node)} has {words} as a constant"
    return ""


def _telling_numbers(old: Size, new: Size) -> Iterator[tuple[float, str]]:
    """What a model scales or clips coordinates and sums by."""
    sides = {before for before, after in zip(old, new, strict=True) if before != after}
    numbers = {*sides, *(side - 1 for side in sides if side != 256), prod(old)} - {0, 1}
    for number in numbers if sides else ():
        yield from ((number, str(number)), (1 / number, f"1 / {number}"))


def remaining_nodes(model: Snapshot, removed: set[ir.Node], replaced: set[ir.Value]) -> list[ir.Node]:
    """The nodes outside `removed`, and those in it that compute something for them too, such as a size."""

    def sources(values: Iterable[ir.Value]) -> list[ir.Node]:
        return [node for value in values if value not in replaced and (node := value.producer())]

    needed = set(reachable([n for n in model.graph if n not in removed], lambda node: sources(reads(node))))
    return [member for node in model.in_order(needed) for member in model.nested(node)]


def _small_constants(model: Snapshot, node: ir.Node, most: int) -> Iterator[np.ndarray]:
    for tensor in map(model.weight, node.inputs):
        if tensor is not None and tensor.size <= most and tensor.dtype != ir.DataType.STRING:
            yield tensor.numpy().ravel()
    for attribute in () if is_op(node, "Constant") else node.attributes.values():
        if attribute.type is ir.AttributeType.FLOAT and not attribute.is_ref():
            yield np.array([attribute.value])


def failure_at(probe: Probe, given: dict[str, np.ndarray]) -> str:
    """Why the rest fails when the block gives it `given`, though it runs on what the block gives it now."""
    model = probe.model
    if len(model.inputs) > 1 or not (failure := _failure(model, given)):
        return ""
    present = probe.run([model.value(key) for key in given], SQUARE)
    return "" if _failure(model, dict(zip(given, present, strict=True))) else failure


def _failure(model: Snapshot, given: dict[str, np.ndarray]) -> str:
    outputs = [name(value) for value in model.graph.outputs if value.name not in given]
    piece, failure = runtime.Subgraph(model, outputs, given), ""
    for optimise in (False, True):  # Some models run only when optimised.
        try:
            piece.run(given, runtime.Runtime(optimize=optimise))
            return ""
        except runtime.RunError as error:
            failure = str(error)
    return failure
