from collections.abc import Iterator
from typing import Annotated

import onnx_ir as ir

from mowork.engine import Change, Constant, Edit, Option, Refusal, rewrite
from mowork.graph import Snapshot, name
from mowork.graph.tensor_notes import quantization_parameters
from mowork.rewrites.cleanup.dead import dead_ends, live_nodes, uncalled_functions
from mowork.rewrites.cleanup.no_ops import no_ops
from mowork.rewrites.cleanup.repeats import repeated_sizes
from mowork.rewrites.reasons import OVERRIDABLE, condensed

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
cleanup (float[N, 3, 4] x) => (float[N, 3, 4] y) {
    turned = Transpose<perm = [0, 2, 1]>(x)
    back = Transpose<perm = [0, 2, 1]>(turned)
    same = Identity(back)
    unread = Neg(x)
    y = Relu(same)
}"""

_FREEZE = Option("Make constants of the initializers that are also inputs. Callers can no longer feed them.")


@rewrite(
    purpose="cleanup",
    nothing="every node and weight in this model is needed",
    example=EXAMPLE,
    repeat=True,
    simplifies=True,
)
def cleanup(model: Snapshot, freeze_inputs: Annotated[bool, _FREEZE] = False) -> Iterator[Edit | Refusal]:
    """Identity(x) = x, Transpose⁻¹(Transpose(x)) = x, and what reaches no output can go

    Always valid, and exact. Dropout outside training, a Cast to the type that x already has and a Concat
    of one tensor are identities too. An Identity stays where it gives an output a name of its own.
    Where a tensor's sizes are worked out twice in the same way, once is enough.
    """
    uncalled = uncalled_functions(model)
    for function in uncalled:
        yield Edit(list(function), dict.fromkeys(function.outputs), site=f"function {function.name}")
    live = live_nodes(model, uncalled)
    yield from dead_ends(model, live, uncalled)
    found = [*_initializers(model, freeze_inputs), *no_ops(model, live)]
    found += repeated_sizes(model, live.difference(*(item.matched for item in found)))
    yield from condensed(found)


def _initializers(model: Snapshot, freeze: bool) -> Iterator[Edit | Refusal]:
    unused = []
    annotated = quantization_parameters(model.values.values())
    for value in (value for graph in model.graphs for value in graph.initializers.values()):
        used = value.is_graph_output() or bool(value.uses()) or value.name in annotated
        if not model.is_overridable(value):
            unused += [] if used else [value]
        elif value.graph is not model.graph or value.const_value is None:
            continue  # A body's inputs go by position.
        elif freeze:
            yield _frozen(value, value.const_value) if used else Edit([], {value: None})
        else:
            yield Refusal([], f"this initializer is {OVERRIDABLE}", site=name(value))
    if unused := [value for value in unused if value.graph is model.graph or not value.is_graph_input()]:
        yield Edit([], dict.fromkeys(unused), site="unused initializers", note=f"{len(unused)} in all")


def _frozen(value: ir.Value, default: ir.TensorProtocol) -> Edit:
    key = name(value)
    reason = f"{key} is frozen, so the value fed for it is not used"
    return Edit(
        [], {value: Constant(default)}, change=Change(reason, expect=lambda _: {key: default.numpy()})
    )
