"""Which of a model's nodes an execution provider takes, and which it leaves to the CPU."""

from dataclasses import dataclass

from mowork.graph import Snapshot, saving
from mowork.graph.traits import cached_per_snapshot
from mowork.runtime.session import DEFAULT, Runtime, Session


@dataclass(frozen=True)
class Placement:
    nodes: tuple[str, ...]
    """Those left to the CPU."""
    is_used: bool
    """Whether the first provider has any node."""


def left_to_cpu(model: Snapshot, runtime: Runtime) -> Placement | None:
    """None if this ONNX Runtime does not tell."""
    known = _placements(model)
    if runtime not in known:
        known[runtime] = _placement(model, runtime)
    return known[runtime]


@cached_per_snapshot
def _placements(_: Snapshot) -> dict[Runtime, Placement | None]:
    return {}


def _placement(model: Snapshot, runtime: Runtime) -> Placement | None:
    if (assigned := Session(saving.to_proto(model), runtime).assigned_nodes()) is None:
        return None
    nodes = [node for provider, node in assigned if provider == DEFAULT.providers[0]]
    order = {key: place for place, key in enumerate(model.by_name)}
    is_used = any(provider == runtime.providers[0] for provider, _ in assigned)
    return Placement(tuple(sorted(nodes, key=lambda key: order.get(key, len(order)))), is_used)
