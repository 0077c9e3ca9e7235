from collections.abc import Iterator, Mapping
from itertools import filterfalse
from typing import Annotated, Any

import onnx_ir as ir

from mowork.engine import Cut, Edit, Option, Refusal, rewrite
from mowork.engine.interface import cut_shape
from mowork.errors import MoworkError, listed, unknown
from mowork.graph import Snapshot, name, reads, upstream
from mowork.graph.inputs import categories, valid_range
from mowork.samples.preprocessing import Preprocessing

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
cut (float[N, 4] x) => (float[N, 4] y) {
    scaled = Add(x, x)
    logits = Tanh(scaled)
    y = Softmax(logits)
}"""
SITE = "cut"


def read_tensors(names: Any) -> list[str] | None:
    """From a list, or from text like `a, b` or `["a", "b"]`."""
    if isinstance(names, str):
        text = names.strip()
        text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
        names = [part.strip().strip("\"'") for part in text.replace(";", ",").replace("\n", ",").split(",")]
    if not isinstance(names, list | tuple) or not all(isinstance(key, str) for key in names):
        raise MoworkError(f'Give tensors by name, as in ["a", "b"], not {names!r}.')
    return list(dict.fromkeys(filter(None, names))) or None


_INPUTS = Option("Tensors that become inputs", read_tensors)
_OUTPUTS = Option("Tensors that become the only outputs", read_tensors)
_ADDED = Option("Tensors that become further outputs", read_tensors)


@rewrite(purpose="surgery", example=EXAMPLE, example_parameters={"inputs": ["scaled"], "outputs": ["logits"]})
def cut(
    model: Snapshot,
    *,
    inputs: Annotated[Any, _INPUTS] = None,
    outputs: Annotated[Any, _OUTPUTS] = None,
    add_outputs: Annotated[Any, _ADDED] = None,
) -> Iterator[Edit | Refusal]:
    """outputs = f(inputs), for the part f of the graph between these tensors

    What the outputs no longer need goes, model inputs too. The cut model is fed the tensors that the whole
    model computes at the cut, and its outputs are compared with the whole model's tensors.
    """
    if not (inputs or outputs or add_outputs):
        yield Refusal([], "click an edge in the picture, or give `inputs`, `outputs` or `add_outputs`")
        return
    chosen, fed = _tensors(model, inputs), set(model.inputs)
    starts = [value for value in chosen if value not in fed]
    ends = _tensors(model, outputs) or list(model.graph.outputs)
    ends += filterfalse(set(ends).__contains__, _tensors(model, add_outputs))
    needed = _needed(starts, ends)
    if reason := _obstacle(model, starts, ends, needed):
        yield Refusal([], reason, site=SITE)
        return
    kept = list(map(name, filter(needed.difference(chosen).__contains__, model.inputs)))
    yield Edit(
        [],
        site=SITE,
        label="The inputs and outputs were chosen",
        cut=Cut(starts, ends),
        caller={name(value): _fed_as_it_is(model, value) for value in starts},
        note=f"the outputs still need {listed(kept)}" if starts and kept else "",
    )


def extended(model: Snapshot, parameters: Mapping[str, Any], role: str, tensor: str) -> dict[str, Any]:
    """The parameters with one more tensor, or with it as the only output; less the inputs that this makes needless."""
    chosen = {key: [other for other in names if other != tensor] for key, names in parameters.items()}
    chosen = {**chosen, "outputs": [], "add_outputs": []} if role == "outputs" else chosen
    chosen[role] = [*chosen.get(role, ()), tensor]
    ends = _tensors(model, chosen.get("outputs")) or list(model.graph.outputs)
    needed = _needed(_tensors(model, chosen.get("inputs")), ends + _tensors(model, chosen.get("add_outputs")))
    inputs = [
        key
        for key in chosen.get("inputs", ())
        if key == tensor or needed.intersection(_tensors(model, [key]))
    ]
    return chosen | {"inputs": inputs}


def _needed(starts: list[ir.Value], ends: list[ir.Value]) -> set[ir.Value]:
    return {value for node in upstream(ends, set(starts).__contains__) for value in reads(node)}


def _tensors(model: Snapshot, names: list[str] | None) -> list[ir.Value]:
    """A node's name stands for its outputs."""
    found: list[ir.Value] = []
    for key in names or ():
        if key not in model.values and key not in model.by_name:
            raise unknown("tensor or node", key, [*model.values, *model.by_name])
        found += [model.value(key)] if key in model.values else filter(name, model.node(key).outputs)
    return list(dict.fromkeys(found))


def _obstacle(model: Snapshot, starts: list[ir.Value], ends: list[ir.Value], needed: set[ir.Value]) -> str:
    if not starts and ends == list(model.graph.outputs):
        return "these are the model's inputs and outputs already"
    for value in [
        *starts,
        *(end for end in ends if not end.is_graph_output() or end.graph is not model.graph),
    ]:
        if value.graph is not model.graph:
            return f"{value.name!r} lies in a body or a function. Cut at a tensor of the main graph"
        if model.dtype(value) is None:
            return f"{value.name!r} is no tensor, or its type cannot be inferred. Cut at a tensor nearby"
    given = set(ends)
    for value in starts:
        if value in given:
            return f"{value.name!r} would be both an input and an output. Give other `outputs`"
        if value not in needed:
            return f"no output needs {value.name!r}, so it cannot be an input"
    return ""


def _fed_as_it_is(model: Snapshot, value: ir.Value) -> Preprocessing:
    """With no layout: however much it looks like a picture, the caller's steps do not make it."""
    dtype = model.dtype(value)
    assert dtype is not None
    return Preprocessing(
        dtype.numpy().name,
        cut_shape(model, value),
        could_normalize=dtype.is_floating_point(),
        valid_range=valid_range(model, value),
        choices=categories(model, value),
    )
