"""How a model's inputs, outputs and opsets changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence, Pairs
from mowork.graph import name
from mowork.graph.protos import declared_shape
from mowork.shapes import show_shape


@dataclass(frozen=True)
class InterfaceChange:
    kind: str
    """ "input" or "output"."""
    before: ir.Value | None
    after: ir.Value | None
    moved: tuple[int, int] | None = None
    """Its positions before and after, if it changed places with another."""
    rewired: bool = False
    """Whether an output now comes from another of the nodes that both models have."""

    @property
    def renamed(self) -> bool:
        return self.before is not None and self.after is not None and self.before.name != self.after.name

    @property
    def retyped(self) -> bool:
        return self.before is not None and self.after is not None and _type(self.before) != _type(self.after)

    def __str__(self) -> str:
        kind, old, new = self.kind.capitalize(), self.before, self.after
        if old is None or new is None:
            only = new or old
            assert only is not None
            return f"{kind} {only.name}: {_signature(only)} is {'new' if new else 'gone'}"
        subject, changes = name(old), []
        if self.renamed or self.retyped:
            subject += f": {_signature(old)}"
            changes.append(f"became {f'{new.name}: ' * self.renamed}{_signature(new)}")
        if self.moved:
            changes.append("moved from position {} to {}".format(*self.moved))
        if self.rewired:
            changes.append("comes from another node")
        return f"{kind} {subject} {' and '.join(changes)}"


def interface_changes(pairs: Correspondence) -> list[InterfaceChange]:
    before, after = pairs.before, pairs.after
    return [
        *_changes(pairs, "input", before.inputs, after.inputs, pairs.inputs),
        *_changes(pairs, "output", before.graph.outputs, after.graph.outputs, pairs.outputs),
    ]


def opset_changes(pairs: Correspondence) -> dict[str, tuple[int, int]]:
    """The versions before and after, by domain. Tools import many domains that they never use."""
    olds, news = pairs.before.model.opset_imports, pairs.after.model.opset_imports
    changed = {key: (old, news[key]) for key, old in olds.items() if news.get(key, old) != old}
    used = {"", *(node.domain for node in pairs.after.nodes())} if changed else ()
    return {domain: versions for domain, versions in changed.items() if domain in used}


def _changes(
    pairs: Correspondence, kind: str, olds: Sequence[ir.Value], news: Sequence[ir.Value], names: Pairs
) -> Iterator[InterfaceChange]:
    old_places, new_places = ({name(v): i for i, v in enumerate(side)} for side in (olds, news))
    kept = [key for key in old_places if key in names.later]
    for key, key_in_order in zip(kept, (key for key in new_places if key in names.earlier), strict=False):
        places = old_places[key], new_places[names.later[key]]
        old, new = olds[places[0]], news[places[1]]
        maker, old_maker = pairs.old_node(new.producer()), old.producer()
        is_kept = old_maker is not None and old_maker.name in pairs.nodes.later
        rewired = is_kept and maker is not None and maker is not old_maker
        change = InterfaceChange(kind, old, new, places if new.name != key_in_order else None, rewired)
        if change.renamed or change.retyped or change.moved or change.rewired:
            yield change
    yield from (InterfaceChange(kind, value, None) for value in olds if value.name not in names.later)
    yield from (InterfaceChange(kind, None, value) for value in news if value.name not in names.earlier)


def _type(value: ir.Value) -> object:
    shape = declared_shape(value)
    return value.dtype, shape and [size if isinstance(size, int) else None for size in shape]


def _signature(value: ir.Value) -> str:
    shape = declared_shape(value)
    kind = value.dtype.numpy().name if value.dtype else "unknown type"
    return kind + (f" {show_shape(shape)}" if shape is not None else "")
