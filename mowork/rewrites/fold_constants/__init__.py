from collections.abc import Iterator
from typing import Annotated

import onnx_ir as ir

from mowork.engine import Constant, Edit, Option, Refusal, op, rewrite
from mowork.errors import MoworkError
from mowork.graph import Snapshot
from mowork.graph.topology import producers, take_upstream
from mowork.rewrites.fold_constants.branches import taken_branches
from mowork.rewrites.fold_constants.plan import Plan
from mowork.rewrites.reasons import condensed

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
fold_constants (float[N, 3] x) => (float[N, 2] y) <float[2, 3] W = {1, 2, 3, 4, 5, 6}, float half = {0.5}> {
    columns = Transpose(W)
    halved = Mul(columns, half)
    y = MatMul(x, halved)
}"""

_GROWTH = Option("How many bytes one folded node may add to the file; by default, all together a fifth")
_SMALL_GROWTH, _SHARE = 1024, 5


@rewrite(
    purpose="cleanup",
    nothing="no node in this model reads only constants",
    example=EXAMPLE,
    repeat=True,
    simplifies=True,
)
def fold_constants(
    model: Snapshot, max_growth: Annotated[int | None, _GROWTH] = None
) -> Iterator[Edit | Refusal]:
    """f(constants) = a constant, computed once and stored

    Valid when f gives the same result on every run, which random operators do not. The sizes of a tensor
    are constants where they follow from the fixed sizes of the inputs. Nothing is folded that would undo
    quantisation or make the file much larger. An If with a constant condition becomes the branch that it takes.
    """
    if max_growth is not None and max_growth < 0:
        raise MoworkError(f"max_growth is a number of bytes, 0 or more, not {max_growth}.")
    plan = _affordable_plan(model) if max_growth is None else Plan(model, max_growth)
    yield from taken_branches(model, model.constant)
    # A site ends where a result leaves the folded nodes. All that lies before it goes with it.
    ends = {node: needed for node in plan.folded if (needed := _needed(node, plan))}
    unclaimed = plan.folded.keys() - ends.keys()
    for last in filter(ends.__contains__, model.nodes()):
        constants = {value: Constant(plan.tensor(value)) for value in ends[last]}
        yield Edit(take_upstream(last, unclaimed), constants)
    yield from _constant_nodes(model, plan)
    yield from _casts_like(model, plan)
    yield from _listed_ranges(model, plan)
    yield from condensed(plan.refusals)


def _affordable_plan(model: Snapshot) -> Plan:
    """Large results, such as masks and position tables, are stored only if all of them are small beside the weights."""
    spare = max(model.weight_bytes // _SHARE, _SMALL_GROWTH)
    plan = Plan(model, spare)
    large = [growth for growth in plan.growth.values() if growth > _SMALL_GROWTH]
    return plan if sum(large) <= spare else Plan(model, _SMALL_GROWTH)


def _needed(node: ir.Node, plan: Plan) -> list[ir.Value]:
    return [v for v in node.outputs if v.is_graph_output() or any(n not in plan.folded for n, _ in v.uses())]


def _casts_like(model: Snapshot, plan: Plan) -> Iterator[Edit]:
    """CastLike reads only the type of its second input. As a Cast, it folds in the next round."""
    for node in model.nodes("CastLike"):
        x, like = (*node.inputs, None, None)[:2]
        if node in plan.folded or like is None or model.tensor(x) is None or model.function_of(node):
            continue
        if (dtype := model.dtype(like)) is not None:
            yield Edit(node, op("Cast", x, to=dtype, **node.attributes))  # type: ignore[arg-type]


def _listed_ranges(model: Snapshot, plan: Plan) -> Iterator[Edit]:
    """Runtimes take a list of one number for a Range's scalar. Checkers do not, once folding shows them the shape."""
    for node in model.nodes("Range"):
        arrays = [None if node in plan.folded else model.constant(value) for value in node.inputs]
        scalars = [a.reshape(()) if a is not None and a.shape == (1,) else None for a in arrays]
        if any(scalar is not None for scalar in scalars):
            operands = [old if new is None else new for old, new in zip(node.inputs, scalars, strict=True)]
            yield Edit(node, op("Range", *operands), note="its operands become scalars")


def _constant_nodes(model: Snapshot, plan: Plan) -> Iterator[Edit]:
    """Constant nodes become initializers, except where that needs a new input or is not allowed."""
    moved = {
        value: Constant(tensor)
        for node in (model.nodes("Constant") if model.model.ir_version >= 4 else ())
        for value in _needed(node, plan)
        if not value.is_graph_output() and model.function_of(node) is None
        if (tensor := model.tensor(value)) is not None
    }
    if moved:
        yield Edit(producers(moved), moved, site="Constant nodes", note="their values become initializers")
