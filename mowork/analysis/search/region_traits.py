"""What a region's operators and constants say about which probes it needs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.numeric.rounding import STEPPING
from mowork.analysis.search.operator_kinds import LAYERS, ORDERING, SELECTING
from mowork.analysis.search.regions import Region, Side
from mowork.graph import ARITHMETIC, is_op, name
from mowork.graph.traits import RANKING, REARRANGING
from mowork.runtime.effect import is_real

_LIMITING = ("Slice", "Gather", "Min", "Max", "Clip", "Mod", "TopK", "Range", *ORDERING)


def is_linear(side: Side) -> bool:
    """Two affine maps that agree on zeros and on random values agree everywhere."""
    constant = set(side.fixed)

    def has_one_operand(node: ir.Node) -> bool:
        return all(
            v is None or v.name in constant or side.model.tensor(v) is not None for v in node.inputs[1:]
        )

    return all(
        is_op(node, "Add", "Sub", "Sum", "Neg", "Concat")
        or (
            is_op(node, *LAYERS, *ARITHMETIC, *REARRANGING)
            and not is_op(node, "Cast")
            and has_one_operand(node)
        )
        for node in side.nodes
    )


def is_exact(region: Region) -> bool:
    """Whether no rounding comes before a decision, so that both sides must settle a tie alike."""

    def is_round(side: Side, value: ir.Value | None) -> bool:
        constant = side.model.constant(value)
        return constant is not None and bool((constant * 16 % 1 == 0).all())

    return all(
        is_op(node, *SELECTING, *REARRANGING, *RANKING, *STEPPING)
        or (is_op(node, "Add", "Sub") and any(is_round(side, value) for value in node.inputs))
        for side in (region.before, region.after)
        for node in side.nodes
    )


def constants_of(side: Side, known: Mapping[str, Any]) -> Iterator[np.ndarray]:
    """Its numeric weights, fixed inputs and float attributes, those in bodies too."""
    members = [member for node in side.nodes for member in side.model.nested(node)]
    stored = [side.model.constant(value) for node in members for value in node.inputs]
    settings = [a.value for node in members for a in node.attributes.values() if isinstance(a.value, float)]
    arrays = [*stored, *(known[key] for key in side.fixed), *map(np.array, settings)]
    return (a for a in arrays if is_real(a) and a.dtype.kind in "fiu")  # type: ignore[misc, union-attr]


def tables(side: Side, known: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """For each input that picks rows of a constant, that constant."""
    found = {}
    for node in side.nodes:
        if is_op(node, "Gather") and None not in node.inputs:
            data, indices = (name(value) for value in node.inputs if value is not None)
            table = known[data] if data in side.fixed else side.model.constant(node.inputs[0])
            if table is not None and indices in side.data:
                found[indices] = np.moveaxis(table, node.attributes.get_int("axis", 0), 0)
    return found


def changed_rows(old: np.ndarray, new: np.ndarray) -> list[int]:
    """The most changed first, after the last row."""
    if old.shape != new.shape or not is_real(old) or not old.size:
        return [len(old) - 1]
    gaps = np.abs(old.astype(np.float32) - new.astype(np.float32)).reshape(len(old), -1).max(1)
    return [*np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)].tolist(), len(old) - 1]


def size_limits(side: Side) -> set[int]:
    """The lengths at which these nodes may begin to behave otherwise: bounds, and the sides of tables."""
    found: set[int] = set()
    members = (member for node in side.nodes for member in side.model.nested(node))
    for node in (member for member in members if is_op(member, *_LIMITING)):
        for tensor in filter(None, map(side.model.tensor, node.inputs)):
            is_bound = tensor.size <= 8 and tensor.dtype.is_integer()
            found.update(
                (abs(n) + 1 for n in tensor.numpy().ravel().tolist()) if is_bound else tensor.shape.numpy()
            )
    return found
