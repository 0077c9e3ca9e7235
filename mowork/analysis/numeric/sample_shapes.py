"""The shapes that tensors have on the sample, for those whose sizes inference cannot tell."""

from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

import onnx_ir as ir

from mowork.analysis.numeric.evidence import Evidence
from mowork.analysis.numeric.trace import Trace
from mowork.graph import Names, Snapshot, name
from mowork.runtime import RunError

_Shapes = Mapping[str, tuple[int, ...]]
SampleShapes = Mapping[Snapshot, _Shapes]
_known: WeakKeyDictionary[Trace, _Shapes] = WeakKeyDictionary()


def sample_shapes(evidence: Evidence) -> SampleShapes | None:
    """For the first model and the last. None if inference knows every size, and then nothing runs."""
    traces = [] if evidence.failure else [evidence.start, evidence.end]
    for trace in traces:
        if trace not in _known:
            _known[trace] = _measure(trace)
    return {trace.model: _known[trace] for trace in traces if _known[trace]} or None


def _measure(trace: Trace) -> _Shapes:
    """One run that gives a Shape of each such tensor, so that no tensor itself is kept or copied."""
    model = trace.model
    made = (value for node in model.graph for value in node.outputs if value.name)
    wanted = [
        name(v) for v in made if ((shape := model.shape(v)) is None or None in shape) and model.dtype(v)
    ]
    if not wanted:
        return {}
    clone, names = Snapshot(model.model.clone(), model.source), Names([*model.values, *model.by_name])
    values = [clone.value(key) for key in wanted]
    nodes = [ir.Node("", "Shape", [value], name=names.fresh("shape")) for value in values]
    for node in nodes:
        node.outputs[0].name = node.name
    clone.graph.extend(nodes)
    clone.graph.outputs[:] = [node.outputs[0] for node in nodes]
    clone.model.opset_imports.setdefault("", 17)
    with suppress(RunError):
        found = Trace(
            trace.store, Snapshot(clone.model, model.source), trace.feeds, trace.runtime, trace.seeds
        ).outputs()
        return {key: tuple(found[name(node)].tolist()) for key, node in zip(wanted, nodes, strict=True)}
    return {}
