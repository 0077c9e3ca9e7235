"""The edits that make layers compute in float16, with a Cast only where they meet float32."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mowork.engine import Constant, Edit, Expression, op
from mowork.engine.calibration import Calibration
from mowork.graph import Snapshot, is_op
from mowork.graph.traits import MEASURING, data_tensors
from mowork.rewrites.float16.layers import WEIGHTED, operands
from mowork.rewrites.float16.risks import find_risks
from mowork.rewrites.narrowing.layers import Layer, edit_of, same_node, stored
from mowork.rewrites.narrowing.ranges import Range, observe
from mowork.rewrites.reasons import why_variable


class Conversion:
    def __init__(self, model: Snapshot, samples: Calibration, layers: Sequence[Layer]) -> None:
        self._model, self._data = model, data_tensors(model)
        self._operands = {node: operands(model, node) for layer in layers for node in layer.nodes}
        self._weights: dict[ir.Value, Constant] = {}
        heads = [layer.head for layer in layers]
        tensors = [v for node in heads for v in (*self._operands[node].values(), *node.outputs) if v.name]
        self.risks = find_risks(model, layers, observe(model, samples, tensors, Range), bool(samples.made_up))

    def edits(self, layers: Sequence[Layer]) -> dict[str, Edit]:
        narrow: dict[ir.Value, Expression] = {}
        on = {node for layer in layers for node in layer.nodes}

        def needs_float32(value: ir.Value) -> bool:
            return value.is_graph_output() or not all(
                slot in self._operands[node] if node in on else is_op(node, *MEASURING)
                for node, slot in value.uses()
            )

        edits = {}
        for layer in layers:
            for node in layer.nodes:
                inputs: list[Expression | None] = list(node.inputs)
                for slot, value in self._operands[node].items():
                    inputs[slot] = narrow[value] = (
                        narrow[value] if value in narrow else self._converted(value)
                    )
                made = same_node(node, inputs)
                narrow |= {value: made[index] for index, value in enumerate(node.outputs)}
            results = {
                v: op("Cast", narrow[v], to=ir.DataType.FLOAT) if needs_float32(v) else narrow[v]
                for v in layer.results
            }
            edits[layer.site] = edit_of(layer, results, self._note(layer.head))
        return edits

    def _note(self, node: ir.Node) -> str:
        for weight in node.inputs[1:2] if is_op(node, *WEIGHTED) else ():
            if weight is not None and weight.name not in self._data and not stored(self._model, weight):
                return f"its weight is stored in float32, as it is {why_variable(self._model, weight)}"
        return ""

    def _converted(self, value: ir.Value) -> Expression:
        if (weight := stored(self._model, value)) is None:
            return op("Cast", value, to=ir.DataType.FLOAT16)
        if weight not in self._weights:
            with np.errstate(over="ignore"):  # The user may tick a layer against advice.
                halved = np.asarray(self._model.constant(weight)).astype(np.float16)
            self._weights[weight] = Constant(halved, f"{weight.name}_float16")
        return self._weights[weight]
