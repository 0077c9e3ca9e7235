"""Step into the body of an If, Loop, Scan or function, as a model of its own with a trace of its own."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.numeric.trace import Trace
from mowork.graph import Snapshot, is_op, name
from mowork.graph.extraction import extract_body, named_bodies


def body_runs(trace: Trace, node: ir.Node, key: str, force: bool = False) -> Iterator[Trace]:
    """Each time that the node's body `key` runs. With `force`, once at least, whatever its condition says."""
    body = body_model(trace, node, key)
    inputs = list(map(name, body.inputs))
    own = len(named_bodies(trace.model, node)[key].inputs)
    known = trace.fetch([*(name(value) for value in node.inputs if value is not None), *inputs[own:]])
    given: list[Any] = [None if value is None else known[name(value)] for value in node.inputs]
    captured = {key: known[key] for key in inputs[own:]}

    def run(*arguments: Any) -> Trace:
        return trace.within(body, captured | dict(zip(inputs, arguments, strict=False)))

    def results(inner: Trace) -> list[Any]:
        outputs = inner.outputs()
        return [outputs[name(value)] for value in body.graph.outputs]

    if is_op(node, "If"):
        if force or bool(np.all(given[0])) == (key == "then_branch"):
            yield run()
    elif is_op(node, "Loop"):
        most, going, *carried = [*given, None][: max(len(given), 2)]
        # The runtime gives the counter and the condition the rank that the body states.
        shapes = [(1,) * len(value.shape or ()) for value in named_bodies(trace.model, node)[key].inputs[:2]]
        for turn in count():
            has_ended = (most is not None and turn >= most.item()) or (going is not None and not going.all())
            if has_ended and (turn or not force):
                return
            yield (inner := run(np.full(shapes[0], turn), np.full(shapes[1], True), *carried))
            goes_on, *carried = results(inner)[: 1 + len(carried)]
            going = None if going is None else goes_on
    elif is_op(node, "Scan") and trace.model.opset(node) > 8:
        states = len(given) - (node.attributes.get_int("num_scan_inputs") or 0)
        carried, scanned = given[:states], given[states:]
        axes, backwards = (
            node.attributes.get_ints(f"scan_input_{k}", [0] * len(scanned)) for k in ("axes", "directions")
        )
        rows = [
            np.moveaxis(a, axis, 0)[:: -1 if b else 1]
            for a, axis, b in zip(scanned, axes, backwards, strict=True)
        ]
        for elements in zip(*rows, strict=True):
            yield (inner := run(*carried, *(np.array(element) for element in elements)))
            carried = results(inner)[:states]
    elif key == "function":
        yield run(*given)


def body_model(trace: Trace, node: ir.Node, key: str) -> Snapshot:
    return trace.store.bodies.get((node, key), lambda: extract_body(trace.model, node, key))


def runs_of(trace: Trace, tensor: str) -> Iterator[Trace]:
    """The trace of each run of the graph that holds `tensor`, in order, however deep that lies."""
    model = trace.model
    value = model.value(tensor)
    if value.graph is model.graph:
        yield trace
        return
    for node in model.graph:
        for key in named_bodies(model, node):
            if _holds(model, node, value.graph) and tensor in body_model(trace, node, key).values:
                for inner in body_runs(trace, node, key):
                    yield from runs_of(inner, tensor)


def _holds(model: Snapshot, node: ir.Node, graph: ir.Graph | None) -> bool:
    return any(graph in named_bodies(model, member).values() for member in model.nested(node))
