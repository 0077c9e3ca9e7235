"""The edits that quantise layers, in the forms that ONNX Runtime fuses into its int8 kernels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir

from mowork.engine import Constant, Edit, Expression, Operation, op
from mowork.engine.calibration import Calibration
from mowork.graph import Snapshot, is_op, name
from mowork.rewrites.batchnorm import folded_norm
from mowork.rewrites.int8.layers import PRODUCTS
from mowork.rewrites.int8.scales import Columns, Distribution, weight_scales, whole_numbers
from mowork.rewrites.narrowing.layers import Layer, edit_of, same_node, stored
from mowork.rewrites.narrowing.ranges import observe
from mowork.rewrites.reasons import setting

_FLOAT = ir.DataType.FLOAT
_LARGEST_BIAS = 2**30
"""In steps, so that it fits int32."""


@dataclass(frozen=True, eq=False)
class _Weight:
    numbers: Constant
    scales: Constant
    zeros: Constant


def _weight(stem: str, numbers: np.ndarray, scales: np.ndarray) -> _Weight:
    parts = {
        numbers.dtype.name: np.ascontiguousarray(numbers),
        "scale": scales,
        "zero": np.zeros(scales.shape, numbers.dtype),
    }
    return _Weight(*(Constant(array, f"{stem}_{role}") for role, array in parts.items()))


class Quantisation:
    def __init__(self, model: Snapshot, samples: Calibration, layers: Sequence[Layer]) -> None:
        self._model = model
        fixed = [layer for layer in layers if not is_op(layer.head, *PRODUCTS, "Gather")]
        self._seen = observe(
            model,
            samples,
            [v for layer in fixed for v in (*_activations(layer), *layer.results)],
            Distribution,
        )
        self._scales: dict[ir.Value, tuple[Constant, Constant]] = {}
        for layer in fixed:
            for value in _activations(layer):
                self._scale(value)
            if is_op(layer.head, "MaxPool"):  # With its input's scale, it runs on the bytes as they are.
                self._scales[layer.results[0]] = self._scale(_activations(layer)[0])
        products = [layer.head for layer in layers if is_op(layer.head, *PRODUCTS)]
        # A weight that several layers share must stay one weight.
        uses = Counter(stored(model, node.inputs[1]) for node in products)
        smoothed = {
            node: _activations(Layer([node]))[0]
            for node in products
            if uses[stored(model, node.inputs[1])] == 1 and not setting(node, "transA")
        }
        columns = observe(model, samples, smoothed.values(), Columns)
        self._smoothing = {node: columns[name(x)].smoothing() for node, x in smoothed.items()}
        self._filters = cache(self._filters_of)
        self._matrix = cache(self._matrix_of)
        self._table = cache(self._table_of)
        self._shared: dict[object, _Weight] = {}
        self.risks = {layer.site: reason for layer in layers if (reason := self._risk(layer))}

    def edits(self, layers: Sequence[Layer]) -> dict[str, Edit]:
        quantised: dict[ir.Value, Operation] = {}
        scaled: dict[object, Operation] = {}
        edits = {}
        for layer in layers:
            if is_op(layer.head, *PRODUCTS):
                result = self._product(layer.head, scaled)
            elif is_op(layer.head, "Gather"):
                result = self._embedding(layer.head)
            else:
                for value in _activations(layer):
                    quantised.setdefault(value, self._through_bytes(value, value))
                result = self._fixed(layer, [quantised[value] for value in _activations(layer)])
                quantised[layer.results[0]] = result
            edits[layer.site] = edit_of(layer, {layer.results[0]: result})
        return edits

    def _risk(self, layer: Layer) -> str:
        near = [value for node in layer.nodes for value in node.inputs]
        if any(
            not np.isfinite(w).all()
            for v in near
            if (w := self._model.constant(stored(self._model, v))) is not None and w.size > 1
        ):
            return "its weights hold a NaN or an infinity"
        if any(
            not seen.is_finite for v in (*near, *layer.results) if v and (seen := self._seen.get(name(v)))
        ):
            return "on the samples it meets a NaN or an infinity, which int8 cannot hold"
        return ""

    def _scale(self, value: ir.Value) -> tuple[Constant, Constant]:
        if value not in self._scales:
            scale, zero = map(np.asarray, self._seen[name(value)].scale_and_zero(*self._bounds(value)))
            self._scales[value] = Constant(scale, f"{value.name}_scale"), Constant(zero, f"{value.name}_zero")
        return self._scales[value]

    def _bounds(self, value: ir.Value) -> tuple[float, float]:
        """A runtime drops a Clip, and so fuses the Conv before it, only if the scale keeps within its bounds."""
        node = value.producer()
        bounds = (*node.inputs, None, None)[1:3] if node and is_op(node, "Clip") else (None, None)
        low, high = map(self._model.constant, bounds)
        return -np.inf if low is None else low.item(), np.inf if high is None else high.item()

    def _through_bytes(self, expression: Expression, like: ir.Value) -> Operation:
        return op(
            "DequantizeLinear", op("QuantizeLinear", expression, *self._scale(like)), *self._scale(like)
        )

    def _fixed(self, layer: Layer, inputs: list[Operation]) -> Operation:
        if is_op(layer.head, "Conv"):
            inputs += [
                op("DequantizeLinear", w.numbers, w.scales, w.zeros, axis=0) for w in self._filters(layer)
            ]
        made = same_node(layer.head, inputs)
        if is_op(last := layer.nodes[-1], "Relu", "Clip"):
            made = same_node(last, [made, *last.inputs[1:]])
        return self._through_bytes(made, layer.results[0])

    def _filters_of(self, layer: Layer) -> list[_Weight]:
        """A Conv's weight and bias."""
        model, node, x = self._model, layer.head, _activations(layer)[0]
        source = stored(model, node.inputs[1])
        weight, bias = (model.constant(stored(model, v)) for v in (*node.inputs, None)[1:3])
        norm = next((other for other in layer.nodes if is_op(other, "BatchNormalization")), None)
        if norm:
            weight, bias = (np.asarray(c.value) for c in folded_norm(model, norm).replace.inputs[1:])  # type: ignore[union-attr]
        assert source is not None and weight is not None
        bias = np.zeros(len(weight)) if bias is None else bias.astype(np.float64)
        step, groups = np.asarray(self._scale(x)[0].value), setting(node, "group", 1)
        in_pairs = not (groups > 1 and weight.shape[1] == 1)  # A depthwise Conv adds no pairs.
        scales = weight_scales(np.moveaxis(weight, 1, -1).reshape(len(weight), -1), in_pairs)
        scales = np.maximum(scales, np.abs(bias) / step / _LARGEST_BIAS).astype(np.float32)
        numbers = whole_numbers(weight, scales)
        if (seen := self._seen[name(x)]).positions:
            # Rounded weights shift each output by a constant, on an average input. The bias takes that back.
            flat = (*weight.shape[:2], -1)
            errors = numbers.reshape(flat).sum(2) * scales[:, None] - weight.reshape(flat).sum(2)
            means = np.reshape(seen.sums, (groups, -1)).repeat(len(weight) // groups, 0) / seen.positions
            bias = bias - (errors * means).sum(1)
        with np.errstate(invalid="ignore"):
            offsets = np.rint(bias / (step * scales)).astype(np.int32)
        shared = self._shared.setdefault(
            (source, norm, scales.tobytes()), _weight(name(source), numbers, scales)
        )
        return [shared, _weight(f"{source.name}_bias", offsets, step * scales)]

    def _product(self, node: ir.Node, scaled: dict[object, Operation]) -> Operation:
        smoothing, source = self._smoothing.get(node), node.inputs[0]
        how = bool(setting(node, "transB")), setting(node, "alpha", 1.0), None if smoothing is None else node
        weight = self._matrix(stored(self._model, node.inputs[1]), *how)
        read: Expression | None = source if smoothing is None else op("Mul", source, 1 / smoothing)
        read = op("Transpose", source) if setting(node, "transA") else read
        x = scaled.setdefault(
            (source, setting(node, "transA"), smoothing is None), op("DynamicQuantizeLinear", read, outputs=3)
        )
        sums = op("Cast", op("MatMulInteger", x, weight.numbers, x[2], weight.zeros), to=_FLOAT)
        result = op("Mul", sums, op("Mul", x[1], weight.scales))
        bias, beta = (*node.inputs, None)[2], setting(node, "beta", 1.0)
        if bias is None or not beta:
            return result
        return op("Add", result, bias if beta == 1 else op("Mul", bias, np.float32(beta)))

    def _matrix_of(
        self, source: ir.Value, is_transposed: bool, factor: float, smoothed: ir.Node | None
    ) -> _Weight:
        matrix = np.asarray(self._model.constant(source))
        rows = matrix if is_transposed else matrix.T
        rows = rows if smoothed is None else rows * self._smoothing[smoothed]
        scales = weight_scales(rows, in_pairs=True)
        return _weight(name(source), whole_numbers(rows, scales).T, scales * np.float32(factor))

    def _embedding(self, node: ir.Node) -> Operation:
        table, ids = self._table(stored(self._model, node.inputs[0])), node.inputs[1]
        return op(
            "Mul", op("Cast", op("Gather", table.numbers, ids), to=_FLOAT), op("Gather", table.scales, ids)
        )

    def _table_of(self, source: ir.Value) -> _Weight:
        rows = np.asarray(self._model.constant(source))
        scales = weight_scales(rows)
        return _weight(name(source), whole_numbers(rows, scales), scales[:, None])


def _activations(layer: Layer) -> list[ir.Value]:
    inputs = layer.head.inputs[:1] if is_op(layer.head, "Conv") else layer.head.inputs
    return [value for value in inputs if value is not None]
