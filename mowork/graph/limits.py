"""Refuse, before any work, a model that is too large or too deep."""

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from mowork.errors import MoworkError

MAX_NODES = 250_000
MAX_NESTING = 24

_Operator = tuple[str, str, str]


def check_size(proto: onnx.ModelProto, title: str) -> None:
    main = _operators(proto.graph.node, title)
    functions = {(f.domain, f.name, f.overload): _operators(f.node, title) for f in proto.functions}
    if main.total() + sum(counts.total() for counts in functions.values()) > MAX_NODES:
        raise _too_many(title)
    sizes: dict[_Operator, int] = {}

    def inlined(counts: Counter[_Operator]) -> int:
        return min(sum(count * sizes.get(key, 1) for key, count in counts.items()), MAX_NODES + 1)

    calls = {key: [other for other in counts if other in functions] for key, counts in functions.items()}
    try:
        for key in TopologicalSorter(calls).static_order():
            sizes[key] = 1 + inlined(functions[key])
    except CycleError as error:
        raise MoworkError(
            f"{title} is broken: its function {error.args[1][0][1]!r} calls itself. Export it again."
        ) from error
    if inlined(main) > MAX_NODES:
        raise _too_many(title, " once each call of a function is counted")


def _operators(nodes: Sequence[onnx.NodeProto], title: str) -> Counter[_Operator]:
    """How often each operator occurs, in bodies too."""
    counts: Counter[_Operator] = Counter()
    level = [nodes]
    for _ in range(MAX_NESTING + 1):
        if counts.total() + sum(map(len, level)) > MAX_NODES:
            raise _too_many(title)
        counts.update((node.domain, node.op_type, node.overload) for nodes in level for node in nodes)
        attributes = (a for nodes in level for node in nodes for a in node.attribute)
        level = [body.node for a in attributes for body in ([a.g] if a.HasField("g") else a.graphs)]
    if level:
        raise MoworkError(f"{title} nests bodies more than {MAX_NESTING} deep, the limit. Flatten it.")
    return counts


def _too_many(title: str, when: str = "") -> MoworkError:
    return MoworkError(f"{title} has more than {MAX_NODES:,} nodes{when}, the limit. Open a part of it.")
