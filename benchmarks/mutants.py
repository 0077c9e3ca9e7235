"""Seeded one-node faults in a real model, and plain ONNX Runtime's word on whether each can change an output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Feeds = dict[str, np.ndarray]
_SWAPS = {
    "Relu": "LeakyRelu",
    "Add": "Sub",
    "Mul": "Add",
    "Sigmoid": "Tanh",
    "Erf": "Tanh",
    "Sqrt": "Abs",
    "Softmax": "LogSoftmax",
    "HardSwish": "Relu",
    "GlobalAveragePool": "GlobalMaxPool",
    "Exp": "Softplus",
}
_LAYERS = ("Conv", "FusedConv", "MatMul", "FusedMatMul", "Gemm")


@dataclass
class Mutant:
    kind: str
    node: str
    model: onnx.ModelProto


def run(model: onnx.ModelProto | onnxruntime.InferenceSession, feeds: Feeds) -> list[Any] | None:
    try:
        return (session(model) if isinstance(model, onnx.ModelProto) else model).run(None, feeds)
    except Exception:
        return None


def session(model: onnx.ModelProto, optimize: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def differ(wanted: list[Any] | None, got: list[Any] | None, rtol: float = 1e-3, atol: float = 1e-5) -> bool:
    if wanted is None or got is None:
        return wanted is not None
    pairs = zip(wanted, got, strict=True)
    return any(a.shape != b.shape or not np.allclose(a, b, rtol, atol, equal_nan=True) for a, b in pairs)


class Mutator:
    def __init__(self, model: onnx.ModelProto, feeds: Feeds, seed: int) -> None:
        self.model, self.feeds, self.random = model, feeds, np.random.default_rng(seed)
        for index, node in enumerate(model.graph.node):
            node.name = f"{node.name or node.op_type}#{index}"
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for value in [value for value in model.graph.input if value.name in self.constants]:
            model.graph.input.remove(value)
        model.ir_version = max(model.ir_version, 4)  # So that a new weight need not be an input.
        constants = (node for node in model.graph.node if node.op_type == "Constant")
        self.constants |= {n.output[0]: n.attribute[0].t for n in constants if n.attribute[0].HasField("t")}
        self.data = {value.name for value in model.graph.input}
        for node in model.graph.node:
            if node.op_type != "Shape" and (
                self.data.intersection(node.input) or node.op_type in ("Loop", "If")
            ):
                self.data.update(node.output)

    def mutants(self, count: int) -> Iterator[Mutant]:
        """The kinds take turns, each at a random node that it fits."""
        kinds: dict[str, Callable[[onnx.NodeProto], Callable[[], object] | None]] = {
            "weights 5% off": self._scale,
            "bound added": self._bound,
            "operator swapped": self._swap,
            "bound dropped": self._unbound,
            "one filter negated": self._filter,
            "table row changed": self._row,
            "size baked in": self._bake,
            "attribute changed": self._attribute,
            "constant changed": self._constant,
        }
        nodes = [node for node in self.model.graph.node if node.output[0] in self.data]
        sites = {kind: [node for node in nodes if fits(node)] for kind, fits in kinds.items()}
        turns = [kind for kind in kinds if sites[kind]]
        for kind in (turns * count)[:count]:
            node = sites[kind][self.random.integers(len(sites[kind]))]
            original, weights = node.SerializeToString(), len(self.model.graph.initializer)
            if (change := kinds[kind](node)) and change() is not False:
                yield Mutant(kind, node.name, self.model)
            node.ParseFromString(original)
            del self.model.graph.initializer[weights:]

    def _array(self, node: onnx.NodeProto, slot: int) -> np.ndarray | None:
        tensor = self.constants.get(node.input[slot]) if slot < len(node.input) else None
        return None if tensor is None else numpy_helper.to_array(tensor).copy()

    def _has_floats(self, node: onnx.NodeProto, slot: int) -> bool:
        tensor = self.constants.get(node.input[slot]) if slot < len(node.input) else None
        return tensor is not None and tensor.data_type == onnx.TensorProto.FLOAT

    def _set(self, node: onnx.NodeProto, slot: int, array: Any) -> None:
        self.model.graph.initializer.append(
            numpy_helper.from_array(np.asarray(array), key := f"mutant {slot}")
        )
        node.input.extend([""] * (slot + 1 - len(node.input)))
        node.input[slot] = key

    def _value(self, tensor: str) -> Any:
        self.model.graph.output.add(name=tensor)
        outputs = run(self.model, self.feeds)
        del self.model.graph.output[-1]
        return outputs and outputs[-1]

    def _scale(self, node: onnx.NodeProto) -> Any:
        fits = node.op_type in _LAYERS and self._has_floats(node, 1)
        return fits and (lambda: self._set(node, 1, self._array(node, 1) * np.float32(1.05)))

    def _filter(self, node: onnx.NodeProto) -> Any:
        def change() -> None:
            weight = self._array(node, 1)
            weight[self.random.integers(len(weight))] *= -1
            self._set(node, 1, weight)

        return node.op_type in _LAYERS and self._has_floats(node, 1) and change

    def _swap(self, node: onnx.NodeProto) -> Any:
        return node.op_type in _SWAPS and (lambda: setattr(node, "op_type", _SWAPS[node.op_type]))

    def _bound(self, node: onnx.NodeProto) -> Any:
        """Just past all that the sample reaches."""

        def change() -> None:
            most = np.float32(self._value(node.output[0]).max() * 1.5 + 0.1)
            node.op_type = "Clip"
            if any(entry.version < 11 for entry in self.model.opset_import if not entry.domain):
                node.attribute.extend(
                    [helper.make_attribute("min", 0.0), helper.make_attribute("max", float(most))]
                )
            else:
                self._set(node, 1, np.float32(0))
                self._set(node, 2, most)

        return node.op_type == "Relu" and change

    def _unbound(self, node: onnx.NodeProto) -> Any:
        def change() -> None:
            node.op_type = "Relu"
            del node.input[1:]

        return node.op_type == "Clip" and self._has_floats(node, 1) and self._array(node, 1) == 0 and change

    def _row(self, node: onnx.NodeProto) -> Any:
        def change() -> None:
            table = self._array(node, 0)
            table[self.random.integers(len(table))] += table.std() * self.random.standard_normal(
                table.shape[1:]
            )
            self._set(node, 0, table)

        return node.op_type == "Gather" and self._has_floats(node, 0) and change

    def _bake(self, node: onnx.NodeProto) -> Any:
        fits = (
            node.op_type == "Reshape"
            and node.input[1] not in self.constants
            and node.input[1] not in self.data
        )
        return fits and (lambda: self._set(node, 1, np.int64(self._value(node.output[0]).shape)))

    def _attribute(self, node: onnx.NodeProto) -> Any:
        def change() -> None:
            if found.name == "epsilon":
                found.f = 1e-2
            elif found.name == "alpha":
                found.f *= 1.2
            else:
                half = len(found.ints) // 2
                found.ints[0], found.ints[half] = found.ints[0] - 1, found.ints[half] + 1

        fitting = (
            a for a in node.attribute if a.name in ("epsilon", "alpha") or (a.name == "pads" and a.ints[0])
        )
        found: Any = next(fitting, None)
        return found and change

    def _constant(self, node: onnx.NodeProto) -> Any:
        fits = node.op_type in ("Add", "Sub", "Mul", "Div") and self._has_floats(node, 1)
        return fits and (
            lambda: self._set(node, 1, self._array(node, 1) * np.float32(1.1) + np.float32(0.01))
        )
