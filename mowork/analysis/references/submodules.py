"""Find the first submodule whose output an exported graph gets wrong.

Exporters fold and rename, so a submodule's output may be in no tensor of a sound graph. Values settle what is right:
the search goes back from the output, as far as tensors that equal the module's.
Names only choose among the tensors on the way.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import TOLERANCES, Output, is_float
from mowork.analysis.numeric.promises import precision
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.module_calls import Call, Sketch
from mowork.graph import name, upstream
from mowork.graph.traits import data_tensors

_ALIKE = 0.5
"""Without names, the least correlation at which a tensor is taken for a faulty copy of another."""
_NOTHING = Sketch.of(np.empty(0))


@dataclass(frozen=True)
class Found:
    group: tuple[str, ...]
    """The nodes since the last tensors that are right."""
    call: Call | None = None
    tensor: str = ""
    expected: Sketch = _NOTHING
    remark: str = ""


class SubmoduleSearch:
    def __init__(self, trace: Trace, calls: Sequence[Call], output: Output, tolerance: float | None) -> None:
        """`output` is the model's output that differs."""
        self._model = model = trace.model
        self._calls, self._output = sorted(calls, key=lambda call: call.end), output.name
        data, members = data_tensors(model, trace.feeds), upstream([model.value(output.name)])
        computed = [name(v) for node in model.in_order(members) for v in node.outputs if v.name in data]
        self._sketches = {
            key: Sketch.of(array)
            for _, tensors in trace.batches([*trace.feeds, *computed] if calls else [])
            for key, array in tensors.items()
            if isinstance(array, np.ndarray) and is_float(array.dtype) and array.dtype.kind != "c"
        }
        limit = max(TOLERANCES["float32"], precision(model)(output.name)) if tolerance is None else tolerance
        self._matched, right = self._equal_tensors(limit, by_shape=output.error.mismatch)
        # A right tensor clears only the paths through it: a LayerNorm hides a wrong scale that a skip carries on.
        right.discard(output.name)
        self._is_right = lambda value: value.name in right or value.name not in data
        suspects = upstream([model.value(output.name)], self._is_right)
        makers = {key: model.value(key).producer() for key in self._sketches if key not in right}
        self._makers = {key: node for key, node in makers.items() if node and node in suspects}
        """Of the tensors that may be wrong."""
        self._has_names = any(self._has_nodes(call) for call in calls if not call.parent)

    def first(self) -> Found:
        for place, call in enumerate(self._calls):
            if pair := self._wrong_output(call):
                return self._explained(place, *pair)
        return Found(self._since_right(self._output))

    def _equal_tensors(self, limit: float, by_shape: bool) -> tuple[set[Sketch], set[str]]:
        """Those of the module that the graph has too, and those of the graph that this proves right.

        Exporters flatten as they like, so shapes count only if the fault is one of shape.
        """
        alike, matched, right = defaultdict(list), set[Sketch](), set[str]()
        for key, sketch in self._sketches.items():
            alike[sketch.shape if by_shape else sketch.size].append(key)
        for wanted in (sketch for call in self._calls for sketch in (*call.inputs, *call.outputs)):
            keys = alike[wanted.shape if by_shape else wanted.size]
            if equal := [key for key in keys if wanted.distance(self._sketches[key]) <= limit]:
                matched.add(wanted)
                right.update(() if wanted.is_plain else equal)
        return matched, right

    def _wrong_output(self, call: Call) -> tuple[Sketch, str] | None:
        """An output of the call, and the tensor that should equal it but does not."""
        if self._matched.issuperset(call.outputs):
            return None
        if not self._has_names:
            return self._closest(call.outputs, self._makers, _ALIKE)
        inside = [key for key, maker in self._makers.items() if _is_inside(maker, call)]
        leaving = [key for key in inside if self._leaves(key, call)] or inside[-1:]
        leaving = leaving[: len(call.outputs)]  # The rest belong to its later calls.
        resized = (call.outputs[0], leaving[0]) if leaving and len(call.outputs) == 1 else None
        return self._closest(call.outputs, leaving) or resized

    def _explained(self, place: int, expected: Sketch, tensor: str) -> Found:
        call, distance = self._calls[place], self._sketches[tensor].distance
        # A BatchNorm is folded into its Conv, and the node then bears the name of either.
        later = [c for c in self._calls[place + 1 :] if _feeds(call, c) and self._is_folded(c)]
        closest = min([expected, *(each for c in later for each in c.outputs)], key=distance)
        folded, remark = next((c for c in later if closest in c.outputs), None), ""
        if folded:
            expected = closest
        elif not (folded := self._folded_into(call)) and (fed := self._wrong_input(call, tensor)):
            expected, tensor = fed
            owner = innermost_call(self._calls, self._makers[tensor])
            if owner and (folded := self._folded_into(owner)):  # A BatchNorm with its activation inside.
                call = owner
            else:
                remark = (
                    f" Its input differs already, so look at the forward of {call.parent or 'the module'}."
                )
        if folded:
            remark = f" The export folds it and {folded} together, so the fault may be in either."
        remark = f"The first submodule whose output differs is {call}.{remark}"
        return Found(self._since_right(tensor), call, tensor, expected, remark)

    def _folded_into(self, call: Call) -> Call | None:
        return next(
            (c for c in self._calls if c.end < call.end and _feeds(c, call) and self._is_folded(c)), None
        )

    def _wrong_input(self, call: Call, output: str) -> tuple[Sketch, str] | None:
        """The nodes between two submodules belong to neither."""
        model, group, shapes = self._model, self._since_right(output), {each.shape for each in call.inputs}
        outside = [
            k for k, n in self._makers.items() if k != output and n.name in group and not _is_inside(n, call)
        ]
        read = [
            key
            for key in outside
            if self._sketches[key].shape in shapes
            and any(_is_inside(n, call) for n in model.readers(model.value(key)))
        ]
        return self._closest(call.inputs, read) or self._closest(call.inputs, outside, _ALIKE)

    def _closest(
        self, wanted: Sequence[Sketch], keys: Iterable[str], least: float = -np.inf
    ) -> tuple[Sketch, str] | None:
        own = self._sketches
        pairs = [
            (w, key) for key in keys for w in wanted if w not in self._matched and w.size == own[key].size
        ]
        pairs = [(w, key) for w, key in pairs if w.correlation(own[key]) >= least]
        return min(pairs, key=lambda pair: pair[0].distance(own[pair[1]]), default=None)

    def _is_folded(self, call: Call) -> bool:
        return not (self._matched.issuperset(call.outputs) or _feeds(call, call) or self._has_nodes(call))

    def _has_nodes(self, call: Call) -> bool:
        return any(_is_inside(node, call) for node in self._model.graph)

    def _leaves(self, tensor: str, call: Call) -> bool:
        readers = self._model.readers(self._model.value(tensor))
        return tensor == self._output or any(not _is_inside(reader, call) for reader in readers)

    def _since_right(self, tensor: str) -> tuple[str, ...]:
        model = self._model
        nodes = upstream([model.value(tensor)], self._is_right)
        return tuple(name(node) for node in model.in_order(nodes))


def innermost_call(calls: Sequence[Call], node: ir.Node) -> Call | None:
    return max((call for call in calls if _is_inside(node, call)), key=lambda c: len(c.scope), default=None)


def _feeds(first: Call, second: Call) -> bool:
    return any(made.distance(read) == 0 for made in first.outputs for read in second.inputs)


def _is_inside(node: ir.Node, call: Call) -> bool:
    if (scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes")) is not None:
        return f"{call.path!r}," in scopes
    parts, scope = name(node).split("/")[1:-1], call.scope
    # The TorchScript exporter numbers a submodule's later calls.
    return len(parts) >= len(scope) and all(
        wanted in (part, re.sub(r"_\d+$", "", part)) for part, wanted in zip(parts, scope, strict=False)
    )
