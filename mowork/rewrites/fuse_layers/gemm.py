"""Gemm does a matrix product, its operands' Transposes and its bias in one node."""

from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine import Edit, op
from mowork.engine.patterns.numbers import fits
from mowork.graph import Snapshot, is_op
from mowork.graph.traits import RESHAPING, cached_per_snapshot
from mowork.rewrites.peepholes import is_plain, made_by, made_only_for, rank, remade
from mowork.rewrites.reasons import only_reader, setting
from mowork.rewrites.targets import constant_target

_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
"""Runtimes have no Gemm for integers, and in float16 it would round once where the pair rounds twice."""


def with_bias(model: Snapshot, add: Any) -> Edit | None:
    for product, bias in (add.inputs, add.inputs[::-1]) if len(add.inputs) == 2 else ():
        matmul = made_only_for(add, product, "MatMul")
        if matmul is None or product is bias or not _fits(model, matmul, bias):
            continue
        if rank(model, matmul.inputs[0]) == 2:
            return Edit([matmul, add], op("Gemm", *matmul.inputs, bias), note="Gemm adds the bias itself")
        known, x = _edits_by_operand(model), matmul.inputs[0]
        if x not in known:
            edit = _between_reshapes(model, x)
            known[x] = dict.fromkeys(edit.matched, edit) if edit else {}
        return known[x].get(add)
    return None


@cached_per_snapshot
def _edits_by_operand(_: Snapshot) -> dict[ir.Value, dict[ir.Node, Edit]]:
    """All the layers that read one tensor share an edit, which is worked out once."""
    return {}


def _fits(model: Snapshot, matmul: Any, bias: Any) -> bool:
    """Gemm's bias may broadcast to the product, but not the product to the bias."""
    weight, sizes = model.symbolic.shape(matmul.inputs[1]), model.symbolic.shape(bias)
    result = model.symbolic.shape(matmul.outputs[0])
    if weight is None or len(weight) != 2 or sizes is None or result is None or len(result) < 2:
        return False
    if len(sizes) > 2 or (len(result) > 2 and len(sizes) > 1):
        return False
    return fits(sizes, result) and model.dtype(matmul.inputs[1]) in _TYPES


def _between_reshapes(model: Snapshot, x: Any) -> Edit | None:
    """Gemm takes only matrices. That pays where Reshapes stand before and after the layers that read `x` anyway."""
    width = (model.symbolic.shape(x) or (None,))[-1]
    layers = [layer for reader in x.consumers() if (layer := _layer(model, reader, x))]
    if not isinstance(width, int) or not width or not layers:
        return None
    graph = layers[0][0][0].graph
    before = made_by(x, *RESHAPING)
    if before and (x.is_graph_output() or len(x.uses()) > len(layers) or before.graph is not graph):
        before = None
    source = before.inputs[0] if before else x
    is_matrix = (shape := model.symbolic.shape(source) or ()) and len(shape) == 2 and shape[1] == width
    rows = source if is_matrix else op("Reshape", source, np.array([-1, width], np.int64))
    old = [*filter(None, [before]), *(node for nodes, _, _ in layers for node in nodes)]
    new, count = {}, int(not is_matrix)
    for nodes, bias, target in layers:
        gemm = op("Gemm", rows, nodes[0].inputs[1], bias)
        new[nodes[-1].outputs[0]] = gemm if target is None else op("Reshape", gemm, target)
        count += 1 if target is None else 2
    if count >= len(old) or any(node.graph is not graph for node in old):
        return None
    return Edit(old, new, note="as rows of a matrix, Gemm adds the bias itself")


def _layer(model: Snapshot, matmul: Any, x: Any) -> tuple[list[Any], Any, np.ndarray | None] | None:
    """A MatMul of `x` with its Add and any Reshape after it; its bias; and the target, unless a matrix will do."""
    add = _plain_reader(matmul, "Add") if is_op(matmul, "MatMul") and matmul.inputs[0] is x else None
    bias = add and next((value for value in add.inputs if value is not matmul.outputs[0]), None)
    if add is None or bias is None or any(model.tensor(value) is None for value in (bias, matmul.inputs[1])):
        return None
    if not _fits(model, matmul, bias):
        return None
    *rows, columns = model.symbolic.shape(add.outputs[0]) or (0,)
    nodes = [matmul, add, *filter(None, [_plain_reader(add, *RESHAPING)])]
    result = model.symbolic.shape(nodes[-1].outputs[0])
    if result == (prod(rows), columns):
        return nodes, bias, None
    target = constant_target(None, result)
    return None if target is None else (nodes, bias, target)


def _plain_reader(node: Any, *op_types: str) -> Any:
    return reader if (reader := only_reader(node, *op_types)) and is_plain(reader) else None


def with_transposes(_: Snapshot, gemm: Any) -> Edit | None:
    nodes, inputs, flags = [], list(gemm.inputs), {}
    for slot, key in enumerate(("transA", "transB")):
        transpose = made_only_for(gemm, inputs[slot], "Transpose")
        if transpose and list(setting(transpose, "perm", [1, 0])) == [1, 0] and len(inputs[slot].uses()) == 1:
            nodes.append(transpose)
            inputs[slot], flags[key] = transpose.inputs[0], int(not setting(gemm, key))
    return (
        Edit([*nodes, gemm], remade(gemm, *inputs, **flags), note="Gemm transposes by itself")
        if nodes
        else None
    )
