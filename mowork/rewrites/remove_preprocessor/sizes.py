"""The sizes that a block hands to the rest of the model: the batch, loop conditions, the true shape."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.snapshot import is_op
from mowork.graph.topology import reads, upstream
from mowork.rewrites.remove_preprocessor.block import Block
from mowork.rewrites.remove_preprocessor.proof import Probe, Proof, Size
from mowork.rewrites.remove_preprocessor.stages import Unclear, describe, readers
from mowork.samples.preprocessing import KeepAspect

_SPELLINGS: tuple[str, ...] = ("HWC", "NHWC", "NCHW", "CHW", "HW", "H", "W")
_LOST = "depends on a size that the new input cannot supply, such as the picture's size before resizing"


@dataclass(frozen=True)
class Meaning:
    """A tensor is either always `example`, or it spells out a true shape, such as "HWC" for each picture."""

    example: np.ndarray
    letters: str = ""

    def at(self, probe: Probe, size: Size) -> np.ndarray:
        if not self.letters:
            return self.example
        return self.spell(
            {"N": probe.batch, "H": size[0], "W": size[1], "C": probe.channels}, self.example.dtype
        )

    def spell(self, numbers: dict[str, int], dtype: np.dtype | type) -> np.ndarray:
        return np.resize(np.array([numbers[letter] for letter in self.letters], dtype), self.example.shape)


def handed_out(model: Snapshot, block: Block) -> list[ir.Value]:
    """The tensors other than pixels that depend on the picture and that the block lets out."""
    dependent = [block.picture]
    for node in model.graph:
        if node in block.nodes and not set(reads(node)).isdisjoint(dependent):
            dependent += node.outputs
    found = []
    for value in dependent:
        outside = [node for node in readers(model, value) if node not in block.nodes]
        if value not in block.routes:
            found += [value] if outside or value.is_graph_output() else []
        elif value is not block.end:
            found += [shape.outputs[0] for shape in outside]
    return found


def explain(
    probe: Probe, block: Block, proof: Proof, resized_anew: bool
) -> tuple[dict[ir.Value, Meaning], list[ir.Value]]:
    """What each tensor that is handed out means; one with no meaning is followed to what is made from it.

    Also gives the tensors on the way that nothing uses.
    """
    model, meanings, unused = probe.model, {}, []
    waiting = handed_out(model, block)
    for value in waiting:
        if not (value.is_graph_output() or value.uses()):
            unused.append(value)
        elif meaning := _meaning(probe, proof, value, resized_anew):
            meanings[value] = meaning
        elif value.is_graph_output():
            raise Unclear(f"the output {value.name!r} {_LOST}")
        else:
            for node in (node for node in readers(model, value) if node not in block.nodes):
                if not _needs_only_sizes(model, block, node):
                    raise Unclear(f"{describe(node)} {_LOST}")
                waiting += [result for result in node.outputs if result not in waiting]
    return meanings, unused


def _needs_only_sizes(model: Snapshot, block: Block, node: ir.Node) -> bool:
    sources = {value for member in upstream(node.outputs) - block.nodes for value in reads(member)}
    foreign = any(v.is_graph_input() and v is not block.picture and model.tensor(v) is None for v in sources)
    return block.end not in sources and not foreign and not is_op(node, "Loop")


def _meaning(probe: Probe, proof: Proof, value: ir.Value, resized_anew: bool) -> Meaning | None:
    seen = [(probe.run([value], size)[0], true) for size, true in proof.true_sizes.items()]
    example = seen[0][0]
    if not isinstance(example, np.ndarray):
        return None
    is_steady = all(np.array_equal(found, example) for found, _ in seen)
    if is_steady and not (resized_anew and np.isin(list(proof.steady_sizes), example).any()):
        return Meaning(example)
    spellings = _SPELLINGS[:-2] if is_steady else _SPELLINGS
    if isinstance(proof.resizer, KeepAspect) and proof.resizer.pad:
        # These will come from the true_shape input, which has a row for each picture and no batch size.
        spellings = tuple(letters for letters in spellings if "N" not in letters)
        if probe.batch > 1 and example.shape != (probe.batch, 3):
            return None
    for letters in spellings:
        meaning = Meaning(example, letters)
        if all(np.array_equal(found, meaning.at(probe, true)) for found, true in seen):
            return meaning
    return None
