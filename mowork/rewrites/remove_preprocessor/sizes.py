"""The sizes that a block passes to the rest of the model: the batch, loop conditions, the true shape."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot, is_op, name, reads, upstream
from mowork.graph.topology import downstream
from mowork.rewrites.reasons import Refused, title
from mowork.rewrites.remove_preprocessor.block import Block
from mowork.rewrites.remove_preprocessor.proof import Probe, Proof, Size
from mowork.samples.preprocessing import KeepAspect

_AXIS_ORDERS: tuple[str, ...] = ("HWC", "NHWC", "NCHW", "CHW", "HW", "H", "W")
_UNKNOWN = "depends on a size that the new input cannot supply, such as the picture's size before resizing"


@dataclass(frozen=True)
class SizeTensor:
    """A tensor is either always `example`, or it holds sizes of the resized picture, such as "HWC" for each."""

    example: np.ndarray
    letters: str = ""

    def at(self, probe: Probe, size: Size) -> np.ndarray:
        if not self.letters:
            return self.example
        sizes = {"N": probe.batch, "H": size[0], "W": size[1], "C": probe.channels}
        return self.fill(sizes, self.example.dtype)

    def fill(self, numbers: dict[str, int], dtype: np.dtype | type) -> np.ndarray:
        return np.resize(np.array([numbers[letter] for letter in self.letters], dtype), self.example.shape)


def side_outputs(model: Snapshot, block: Block) -> list[ir.Value]:
    """The tensors other than pixels that depend on the picture and are read outside the block."""
    later = map(model.value, downstream(model.graph, [name(block.picture)]))
    found = []
    for value in [block.picture, *(value for value in later if value.producer() in block.nodes)]:
        outside = [node for node in model.readers(value) if node not in block.nodes]
        if value not in block.routes:
            found += [value] if outside or value.is_graph_output() else []
        elif value is not block.end:
            found += [shape.outputs[0] for shape in outside]
    return found


def identify_sizes(
    probe: Probe, block: Block, proof: Proof, changes_size: bool
) -> tuple[dict[ir.Value, SizeTensor], list[ir.Value]]:
    """The sizes that each side output holds. Where that is not known, the tensors computed from it are tried.

    Also gives the tensors on the way that nothing uses.
    """
    model, size_tensors, unused = probe.model, {}, []
    waiting = side_outputs(model, block)
    for value in waiting:
        if not (value.is_graph_output() or value.uses()):
            unused.append(value)
        elif tensor := _identify(probe, proof, value, changes_size):
            size_tensors[value] = tensor
        elif value.is_graph_output():
            raise Refused(f"the output {value.name!r} {_UNKNOWN}")
        else:
            for node in (node for node in model.readers(value) if node not in block.nodes):
                if not _needs_only_sizes(model, block, node):
                    raise Refused(f"the {title(node)} {_UNKNOWN}")
                waiting += [result for result in node.outputs if result not in waiting]
    return size_tensors, unused


def _needs_only_sizes(model: Snapshot, block: Block, node: ir.Node) -> bool:
    sources = {value for member in upstream(node.outputs) - block.nodes for value in reads(member)}
    foreign = any(v.is_graph_input() and v is not block.picture and model.tensor(v) is None for v in sources)
    return block.end not in sources and not foreign and not is_op(node, "Loop")


def _identify(probe: Probe, proof: Proof, value: ir.Value, changes_size: bool) -> SizeTensor | None:
    seen = [(probe.run([value], size)[0], true) for size, true in proof.true_sizes.items()]
    example = seen[0][0]
    if not isinstance(example, np.ndarray):
        return None
    is_constant = all(np.array_equal(found, example) for found, _ in seen)
    if is_constant and not (changes_size and np.isin(list(proof.constant_sizes), example).any()):
        return SizeTensor(example)
    orders = _AXIS_ORDERS[:-2] if is_constant else _AXIS_ORDERS
    if isinstance(proof.resizer, KeepAspect) and proof.resizer.pad:
        # These will come from the true_shape input, which has a row for each picture and no batch size.
        orders = tuple(letters for letters in orders if "N" not in letters)
        if probe.batch > 1 and example.shape != (probe.batch, 3):
            return None
    for letters in orders:
        tensor = SizeTensor(example, letters)
        if all(np.array_equal(found, tensor.at(probe, true)) for found, true in seen):
            return tensor
    return None
