"""Two Transposes that cancel, with work between them that does not depend on the order of the axes."""

from typing import Any

import numpy as np

from mowork.engine import Constant, Edit, op
from mowork.graph import ARITHMETIC, Snapshot
from mowork.graph.provenance import origin
from mowork.rewrites.peepholes import OLDEST_OPSET, is_plain, remade
from mowork.rewrites.reasons import read_elsewhere, setting

_UNARY = (
    "Identity",
    "Cast",
    "Clip",
    "Relu",
    "LeakyRelu",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
    "Gelu",
)
_UNARY += ("Elu", "Erf", "Exp", "Log", "Sqrt", "Neg", "Abs", "Floor", "Ceil", "Round")  # type: ignore[assignment]
_BINARY = (*ARITHMETIC, "Min", "Max", "Pow")


def cancel_across(model: Snapshot, last: Any, made_by_rewrite: str = "") -> Edit | None:
    """The nodes between the two then work on the tensor as it came. A rewrite can ask for its own Transpose only."""
    perm = list(setting(last, "perm") or ())
    chain, is_shared = [last], False
    while (x := _data(model, chain[0])) is not None and (node := x.producer()) and is_plain(node):
        is_shared = read_elsewhere(x, chain[0])
        if node.domain or (is_shared and node.op_type != "Transpose"):
            return None
        chain.insert(0, node)
        if node.op_type == "Transpose":
            break
    first = chain[0]
    if first is last or first.op_type != "Transpose" or sorted(perm) != list(range(len(perm))):
        return None
    if list(setting(first, "perm") or ()) != np.argsort(perm).tolist() or not perm:
        return None
    if made_by_rewrite and getattr(origin(first), "rewrite", "") != made_by_rewrite:
        return None
    new = first.inputs[0]
    for node in chain[1:-1]:
        if (new := _turned(model, node, new, perm)) is None:
            return None
    return Edit(chain[is_shared:], new, note=f"it undoes {first.name}")


def _data(model: Snapshot, node: Any) -> Any:
    """The one operand that is transposed along with the result; None if the node is not of that kind."""
    if node.op_type in _BINARY and model.opset(node) >= OLDEST_OPSET:
        variable = [value for value in node.inputs if model.tensor(value) is None]
        return variable[0] if len(variable) == 1 else None
    return node.inputs[0] if node.op_type in (*_UNARY, "Gather", "Transpose") else None


def _turned(model: Snapshot, node: Any, x: Any, perm: list[int]) -> Any:
    if node.op_type in _UNARY:
        return remade(node, x, *node.inputs[1:])
    if node.op_type == "Gather":
        if len(model.symbolic.shape(node.inputs[1]) or ()) != 1:
            return None
        return op("Gather", x, node.inputs[1], axis=perm.index(setting(node, "axis", 0) % len(perm)))
    operands = []
    for value in node.inputs:
        array = model.constant(value)
        if array is None or array.ndim > len(perm):
            operands.append(x if array is None else None)
        elif array.size == 1:
            operands.append(value)
        else:
            whole = array.reshape((1,) * (len(perm) - array.ndim) + array.shape)
            operands.append(Constant(np.ascontiguousarray(whole.transpose(perm))))
    return None if None in operands else remade(node, *operands)
