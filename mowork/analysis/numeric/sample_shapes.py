"""The shapes that tensors have on the sample, for those whose sizes inference cannot tell."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial

import onnx_ir as ir

from mowork.analysis.numeric.evidence import Evidence, digests
from mowork.analysis.numeric.trace import Trace
from mowork.cache import Cache
from mowork.graph import Names, Snapshot, name
from mowork.graph.cloning import clone
from mowork.graph.traits import cached_per_snapshot
from mowork.runtime import RunError

_Shapes = Mapping[str, tuple[int, ...]]
SampleShapes = Mapping[Snapshot, _Shapes]


def sample_shapes(evidence: Evidence) -> SampleShapes | None:
    """For the first model and the last. None if inference knows every size, and then nothing runs."""
    found = {}
    for trace in [] if evidence.failure else [evidence.start, evidence.end]:
        if (wanted := _lacking_sizes(trace.model)) and (shapes := measured_shapes(trace)):
            found[trace.model] = {key: shapes[key] for key in wanted if key in shapes}
    return found or None


def measured_shapes(trace: Trace) -> _Shapes:
    """Of the tensors that the main graph computes; empty if it does not run."""
    return _by_feeds(trace.model).get(digests([dict(trace.feeds)])[0], partial(_measure, trace))


@cached_per_snapshot
def _by_feeds(_: Snapshot) -> Cache[object, _Shapes]:
    return Cache(4)


@cached_per_snapshot
def _computed(model: Snapshot) -> list[str]:
    made = (value for node in model.graph for value in node.outputs if value.name)
    return [name(value) for value in made if model.tensor(value) is None and model.dtype(value)]


@cached_per_snapshot
def _lacking_sizes(model: Snapshot) -> list[str]:
    shapes = ((key, model.shape(model.value(key))) for key in _computed(model))
    return [key for key, shape in shapes if shape is None or None in shape]


def _measure(trace: Trace) -> _Shapes:
    """Tensors that are bit-equal to an earlier model's have its shapes, so only the others need a run."""
    measured, known = cache(measured_shapes), {}
    for key in _computed(trace.model):
        source, old = trace.source(key)
        if source is not trace and old in measured(source):
            known[key] = measured(source)[old]
    return {**known, **_run_for_shapes(trace, [key for key in _computed(trace.model) if key not in known])}


def _run_for_shapes(trace: Trace, wanted: list[str]) -> _Shapes:
    """One run that gives a Shape of each tensor, so that no tensor itself is kept or copied."""
    if not wanted:
        return {}
    model = trace.model
    copy, names = Snapshot(clone(model.model), model.source), Names([*model.values, *model.by_name])
    nodes = [ir.Node("", "Shape", [copy.value(key)], name=names.fresh("shape")) for key in wanted]
    for node in nodes:
        node.outputs[0].name = node.name
    # The runtime works towards the last node first. In the other order it would keep every tensor until the end.
    copy.graph.extend(reversed(nodes))
    copy.graph.outputs[:] = [node.outputs[0] for node in nodes]
    copy.model.opset_imports.setdefault("", 17)
    with suppress(RunError):
        found = trace.within(Snapshot(copy.model, model.source), trace.feeds).outputs()
        return {key: tuple(found[name(node)].tolist()) for key, node in zip(wanted, nodes, strict=True)}
    return {}
