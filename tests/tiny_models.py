"""One-line models and rewrites for testing verdicts, with plain ONNX Runtime as their judge."""

import numpy as np
import support

import mowork
from mowork.analysis.diff.diff import Diff
from mowork.graph import load

AGREES, CAUGHT = ("identical", "close"), ("diverged", "suspect")
f32 = np.float32


def noise(*shape, scale=1.0, seed=0):
    return support.noise(*shape, seed=[seed, *shape]) * f32(scale)


def model(text, opset=17, /, **weights):
    """Each node is named n_ and its first output. Functions go in the domain l."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "l": 1]> g '
    built = support.parse(header + text, **weights)
    for node in built.graph.node:
        node.name = f"n_{node.output[0]}"
    return built


def differ(first, second, feeds):
    wanted = support.run(first, feeds).values()
    try:
        got = support.run(second, feeds).values()
    except Exception:
        return True
    return any(
        a.shape != b.shape
        or not (np.allclose(a, b, 1e-4, 1e-6, equal_nan=True) if a.dtype.kind == "f" else (a == b).all())
        for a, b in zip(wanted, got, strict=True)
    )


def replacing(op_type, make):
    def replace(graph):
        for node in graph.nodes(op_type):
            yield mowork.Edit(node, make(*node.inputs))

    return replace


def source_of(tensor, position=0):
    return tensor.producer().inputs[position]


def assert_caught(first, second, witness, bench):
    assert differ(first, second, witness), "the case itself is wrong"
    result = bench.compare()
    assert result.verdict in CAUGHT
    assert result.counterexample is None or differ(first, second, result.counterexample)
    return result


def unchanged(model):
    return Diff(snapshot := load(model), snapshot)
