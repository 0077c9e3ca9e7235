"""Cut out the fewest nodes that show the first divergence, and check that they do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mowork.analysis.diff.correspondence import correspond
from mowork.analysis.error import Error, are_identical, measure
from mowork.analysis.numeric.comparison import Comparison, Divergence
from mowork.analysis.numeric.evidence import feeds_along
from mowork.analysis.numeric.finding import Witness
from mowork.analysis.numeric.precision.narrow_types import deployed
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.reference import ReferenceDivergence
from mowork.engine.commit import Commit
from mowork.errors import MoworkError
from mowork.graph import PLAIN_TYPES, Snapshot, name, protos, reads, saving, upstream
from mowork.graph.extraction import extract
from mowork.runtime import RunError, Runtime, Session, time_limit
from mowork.runtime.float16 import float16_tensors, force_rounding
from mowork.samples.sample import Sample


@dataclass(frozen=True)
class Side:
    model: onnx.ModelProto
    runtime: Runtime

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """As the script does."""
        weights = {tensor.name for tensor in self.model.graph.initializer}
        names = [i.name for i in self.model.graph.input if i.name in inputs or i.name not in weights]
        with time_limit():
            return Session(self.model, self.runtime).run({key: inputs[key] for key in names if key in inputs})


@dataclass(frozen=True)
class Case:
    before: Side | None
    """None for a reference that is no model. Its result is `expected`."""
    after: Side
    inputs: Mapping[str, Any]
    expected: Mapping[str, Any] = field(default_factory=dict)
    is_whole: bool = False
    """Otherwise a failure or another type may come from the cut, and not from the fault."""
    rtol: float = 0.0
    atol: float = 0.0


class _TooLarge(Exception):
    pass


def _proto(model: Snapshot) -> onnx.ModelProto:
    if not saving.fits_in_proto(model):
        raise _TooLarge
    return saving.to_proto(model)


def smallest_case(comparison: Comparison) -> Case:
    if (found := comparison.first_divergence) is None:
        raise MoworkError(f"There is no divergence to reproduce: the verdict is {comparison.verdict}.")
    why = "it does not show in plain ONNX Runtime"
    for make in _candidates(comparison, found):
        try:
            case = make()
            if not all(map(_fits_npz, [*case.inputs.values(), *case.expected.values()])):
                why = "it needs a sequence, a map or a type that an .npz file cannot hold"
            elif shown := _shown(case, comparison.tolerance, found.error):
                return shown
        except RunError:
            continue
        except _TooLarge:
            why = "the nodes that it needs hold more than 2 GB of weights, the limit"
            break
    raise MoworkError(f"No reproducer was written for the divergence at {found.node}: {why}.")


def _candidates(comparison: Comparison, found: Divergence) -> Iterator[Callable[[], Case]]:
    """The smallest first."""
    if isinstance(found, ReferenceDivergence):
        yield from (partial(_against_reference, found, is_cut) for is_cut in (True, False))
        return
    if found.witness:
        yield from _pairs(found.witness, found)
    history, start = comparison.history, comparison.evidence.start
    given = comparison.counterexample
    feeds = feeds_along(history, Sample("", arrays=given) if given else comparison.sample)
    models = history.models
    steps = [i for i, commit in enumerate(history.commits) if commit.rewrite == (found.rewrite or "")]
    for first, last in dict.fromkeys([*((i, i + 1) for i in steps), (0, len(models) - 1)]):
        before, after = (Trace(start.store, models[i], feeds[i], start.runtime) for i in (first, last))
        if last == first + 1 and not found.witness:
            yield from _pairs(_by_wiring(history.commits[first], found, before, after), found)
        yield partial(_whole, before, after)
        yield partial(_whole, deployed(before), deployed(after))


def _pairs(witness: Witness | None, found: Divergence) -> Iterator[Callable[[], Case]]:
    for is_cut in (True, False) if witness else ():
        assert witness
        yield partial(_pair, witness, is_cut, rounds=False, widens=found.is_loss)
        if float16_tensors(witness.before.model) or float16_tensors(witness.after.model):
            # Left alone, the CPU provider would skip the rounding.
            yield partial(_pair, witness, is_cut, rounds=True, widens=found.is_loss)


def _by_wiring(commit: Commit, found: Divergence, before: Trace, after: Trace) -> Witness | None:
    """For a node that fails, or a layer that loses precision. The wiring proposes partners, and the values confirm."""
    earlier, new = correspond(commit).tensors.earlier, after.model.values.get(found.tensor)
    old = before.model.values.get(found.tensor_before if found.is_loss else earlier.get(found.tensor, ""))
    if not old or not new or old.graph is not before.model.graph or new.graph is not after.model.graph:
        return None
    partners: dict[str, str] = {}

    def is_shared(value: ir.Value) -> bool:
        if (key := name(value)) != found.tensor and key in earlier and key not in partners:
            with suppress(RunError):
                if measure(before.fetch([earlier[key]])[earlier[key]], after.fetch([key])[key]).excess() <= 1:
                    partners[key] = earlier[key]
        return key in partners

    upstream([new], is_shared)
    for key in after.feeds:
        is_shared(after.model.value(key))
    return Witness(before, after, partners, (name(old), name(new)))


def _pair(witness: Witness, is_cut: bool, rounds: bool, widens: bool) -> Case:
    """Both sides from the tensors that they share; or else from the inputs on."""
    before, after, (old, new) = witness.before, witness.after, witness.tensors
    partners = {k: was for k, was in witness.partners.items() if is_cut or k in after.feeds}
    shared = {*partners.values(), *before.feeds}
    olds = _inputs_of(before, old, lambda key: key in shared)
    news = _inputs_of(
        after, new, lambda key: key in partners and _is_array(before, partners[key]), fetch=False
    )
    inputs, renamed = dict(olds), dict[str, str]()
    for key in news:
        if key in partners:
            inputs |= before.fetch([renamed.setdefault(key, partners[key])])
    for key in news.keys() - partners.keys():
        inputs[renamed.setdefault(key, _unused(key, {*inputs, *before.model.values}))] = after.feeds[key]
    sides = (before, old, {key: key for key in olds}), (after, new, renamed)
    first, second = (Side(_part(t.model, end, names, inputs, rounds), t.runtime) for t, end, names in sides)
    types = [trace.model.dtype(trace.model.value(end)) for trace, end, _ in sides]
    are_floats = all(dtype and dtype.is_floating_point() for dtype in types)
    if widens and are_floats and types[0] != types[1]:
        graph, widened = second.model.graph, _unused("compared", {*after.model.values, *inputs})
        graph.node.append(onnx.helper.make_node("Cast", [graph.output[0].name], [widened], to=types[0]))
        graph.output[0].name = widened
    return Case(first, second, inputs)


def _against_reference(found: ReferenceDivergence, is_cut: bool) -> Case:
    trace = found.trace
    assert trace is not None
    group, model = set(found.group), trace.model
    fed = set(trace.feeds).union(
        *(map(name, n.outputs) for n in model.graph if is_cut and n.name not in group)
    )
    inputs = _inputs_of(trace, found.tensor, fed.__contains__)
    part = _part(model, found.tensor, {key: key for key in inputs}, inputs, False)
    if found.runtime:
        return Case(Side(part, trace.runtime), Side(part, found.runtime), inputs)
    expected = {} if found.before is None else {found.tensor: found.before}
    if not expected and not is_cut:  # It may fail for the sizes that it declares.
        return Case(None, Side(_proto(model), trace.runtime), trace.feeds)
    return Case(None, Side(part, trace.runtime), inputs, expected)


def _whole(before: Trace, after: Trace) -> Case:
    first, second = (_proto(trace.model) for trace in (before, after))
    inputs = dict(before.feeds)
    for key, feed in after.feeds.items():
        if key in inputs and not are_identical(inputs[key], feed):
            _rename(second.graph, {key: (key := _unused(key, {*inputs, *after.model.values}))})
        inputs[key] = feed
    return Case(Side(first, before.runtime), Side(second, after.runtime), inputs, is_whole=True)


def _inputs_of(trace: Trace, end: str, is_known: Callable[[str], bool], fetch: bool = True) -> dict[str, Any]:
    """The known tensors that `end` is computed from. Constants stay in the model."""
    model = trace.model

    def stops(value: ir.Value) -> bool:
        if value.name in trace.feeds:
            return True
        is_data = value.name != end and model.tensor(value) is None and value.producer() is not None
        return is_data and is_known(name(value)) and (not fetch or _is_array(trace, name(value)))

    last = model.value(end)
    members = set() if end in trace.feeds else upstream([last], stops)
    read = [value for node in model.in_order(members) for value in reads(node)] or [last]
    keys = list(dict.fromkeys(name(value) for value in read if stops(value)))
    return trace.fetch(keys) if fetch else dict.fromkeys(keys)


def _is_array(trace: Trace, tensor: str) -> bool:
    return _fits_npz(trace.fetch([tensor])[tensor])


def _fits_npz(array: Any) -> bool:
    return isinstance(array, np.ndarray) and (
        array.dtype.kind in "OUSc" or ir.DataType.from_numpy(array.dtype) in PLAIN_TYPES
    )


def _part(
    model: Snapshot, end: str, names: Mapping[str, str], inputs: Mapping[str, Any], rounds: bool
) -> onnx.ModelProto:
    """The nodes from the tensors in `names` to `end`. It takes all of `inputs`, so that one file feeds both sides."""
    last = model.value(end)
    members = set() if end in names else upstream([last], lambda value: value.name in names)
    part = extract(
        model, [n for n in model.graph if n in members], [last], [model.value(key) for key in names]
    )
    proto = _proto(part)
    graph = proto.graph
    taken = {*part.values, *inputs}
    clashes = {key: _unused(key, taken) for key in inputs if key in part.values and key not in names}
    _rename(graph, {**clashes, **names})
    for stale in (
        graph.input,
        graph.value_info,
        *(body.value_info for body in protos.body_protos(graph.node)),
    ):
        del stale[:]
    for key, array in inputs.items():
        if isinstance(array, np.ndarray):
            dtype = ir.DataType.from_numpy(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(key, dtype, array.shape))
    graph.output[0].ClearField("type")
    if rounds:
        force_rounding(proto, float16_tensors(model))
    return proto


def _unused(key: str, taken: set[str]) -> str:
    while key in taken:
        key += "_after"
    return key


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for scope in (graph, *protos.body_protos(graph.node)):
        for item in (*scope.input, *scope.output, *scope.value_info, *scope.initializer):
            item.name = names.get(item.name, item.name)
        for node in scope.node:
            node.input[:] = [names.get(key, key) for key in node.input]
            node.output[:] = [names.get(key, key) for key in node.output]


def _shown(case: Case, tolerance: float | None, found: Error) -> Case | None:
    """With the script's tolerance, if the sides differ as `found` says. Raises RunError if the side before fails."""
    olds = case.before.run(case.inputs) if case.before else list(case.expected.values())
    try:
        news = case.after.run(case.inputs)
    except RunError:
        news = None
    for side, results in ((case.before, olds), (case.after, news or olds)):
        _state_types(side, results, is_known=results is not olds or side is case.before)
    if news is None or len(news) < len(olds):
        return case if case.is_whole or not (found.differing or found.mismatch) else None
    errors = [measure(old, new) for old, new in zip(olds, news, strict=False)]
    allowed = [max(error.tolerance, found.tolerance) if tolerance is None else tolerance for error in errors]
    for old, new, error, rtol in zip(olds, news, errors, allowed, strict=False):
        if error.excess(rtol) > 1 and (case.is_whole or found.mismatch or not error.mismatch):
            return replace(case, rtol=rtol, atol=rtol * _typical(old, new, error))
    return None


def _typical(old: Any, new: Any, error: Error) -> float:
    """The magnitude that `measure` added at the worst element."""
    if error.fault or error.where is None or not isinstance(old, np.ndarray):
        return 0.0
    was, now = (complex(array[error.where]) for array in (old, new))
    return max(abs(now - was) / error.needed - abs(was), 0.0)


def _state_types(side: Side | None, results: Sequence[Any], is_known: bool) -> None:
    """onnx's checker wants a type and a rank for each output. For a side that fails, they are the other's."""
    for info, array in zip(side.model.graph.output if side else (), results, strict=False):
        if isinstance(array, np.ndarray) and not info.HasField("type"):
            shape = array.shape if is_known else [None] * array.ndim
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(array.dtype), shape))
