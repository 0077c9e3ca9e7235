"""Commit edits to a snapshot: the one place where a graph changes, and where that goes on record."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from mowork.engine.builder import Builder
from mowork.engine.edit import Edit, op
from mowork.errors import MoworkError
from mowork.graph import Snapshot, topology
from mowork.graph.names import Names
from mowork.graph.provenance import Origin
from mowork.graph.snapshot import building
from mowork.graph.topology import name
from mowork.samples.caller import Caller


@dataclass(frozen=True, eq=False)
class Applied:
    """One edit, as it turned out."""

    site: str
    edit: Edit
    removed: tuple[str, ...]
    """Nodes of the snapshot before."""
    added: tuple[str, ...]
    """Nodes of the snapshot after. One that has a removed node's name is that node, changed."""
    promises: tuple[tuple[str, str], ...]
    """Tensors that must be equal: the name before and the name after."""


@dataclass(frozen=True, eq=False)
class Commit:
    rewrite: str
    before: Snapshot
    after: Snapshot
    caller: Caller
    """What the caller does for `after`."""
    edits: tuple[Applied, ...] = ()
    """Empty if another program made `after`, so that nothing is known of what became what."""


@dataclass(eq=False)
class _Work:
    site: str
    edit: Edit
    builder: Builder
    swaps: dict[ir.Value, ir.Value | None] = field(default_factory=dict)
    removed: list[ir.Node] = field(default_factory=list)


def commit(before: Snapshot, caller: Caller, rewrite: str, edits: Mapping[str, Edit]) -> Commit:
    """Apply `edits`, by site. They must not overlap."""
    with building():
        draft = _Draft(before)
        works = [draft.build(Origin(rewrite, site, edit.label), edit) for site, edit in edits.items()]
        old_names = {old: name(old) for work in works for old in work.swaps}
        for step in (draft.declare_inputs, draft.rewire, draft.sweep, draft.hand_over_names):
            for work in works:
                step(work)
        after = draft.finish()
    applied = []
    for work in works:
        pairs = [(old_names[old], draft.current(old)) for old, new in work.swaps.items() if new is not None]
        promises = tuple((old, name(new)) for old, new in pairs if after.values.get(name(new)) is new)
        added = tuple(name(node) for node in work.builder.nodes if node.graph is not None)
        removed = tuple(name(node) for node in reversed(work.removed) if name(node) in before.by_name)
        applied.append(Applied(work.site, work.edit, removed, added, promises))
    return Commit(rewrite, before, after, _next_caller(caller, edits.values(), after), tuple(applied))


def _next_caller(caller: Caller, edits: Iterable[Edit], after: Snapshot) -> Caller:
    if changed := {key: steps for edit in edits for key, steps in {**edit.assumes, **edit.caller}.items()}:
        caller = caller.updated(changed)
    inputs = {name(value) for value in after.graph.inputs}
    if caller.optional.keys() <= inputs:
        return caller
    return replace(caller, optional={key: steps for key, steps in caller.optional.items() if key in inputs})


class _Draft:
    """A clone under edit. Each phase runs for every edit before the next begins."""

    def __init__(self, before: Snapshot) -> None:
        self.before = before
        self.model = before.model.clone()
        self.index = Snapshot(self.model, before.source)
        self.names = Names([*self.index.by_name, *self.index.values, *before.retired])
        self.moved: dict[ir.Value, ir.Value] = {}
        self.output_names: dict[ir.Value, str] = {}

    def current(self, value: ir.Value) -> ir.Value:
        """What readers of `value` read now."""
        while value in self.moved:
            value = self.moved[value]
        return value

    def build(self, origin: Origin, edit: Edit) -> _Work:
        work = _Work(origin.site, edit, Builder(self.before, self.index, self.names, origin))
        for declared in edit.inputs:
            work.builder.declare(declared)
        for old, expression in edit.replacements.items():
            new = None if expression is None else work.builder.replacement(old, expression)
            if new is not self.index.value(name(old)):
                work.swaps[self.index.value(name(old))] = new
        return work

    def declare_inputs(self, work: _Work) -> None:
        inputs = self.model.graph.inputs
        for new in work.builder.inputs:
            old = self.index.values.get(name(new))
            if old is None:
                inputs.append(new)
                continue
            if old.is_graph_output():
                raise MoworkError(f"the input {old.name!r} is also an output, so it cannot change")
            inputs[inputs.index(old)] = new
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)
            for reader, slot in old.uses():
                if old not in work.swaps or reader in work.builder.nodes:
                    reader.replace_input_with(slot, new)
        if work.builder.inputs and work.edit.change and work.edit.change.expect:
            for value in self.index.values.values():  # Sizes may be different all the way down.
                if value.producer() is not None and not value.is_graph_output():
                    value.shape = None

    def rewire(self, work: _Work) -> None:
        own = set(work.builder.nodes)
        for old, new in work.swaps.items():
            if new is None:
                continue
            new = self.current(new)
            if new is old:
                raise MoworkError(f"its edits replace the tensor {old.name!r} by itself, in a circle")
            for reader, slot in old.uses():
                if reader not in own:
                    reader.replace_input_with(slot, new)
            if old.is_graph_output():
                new = self._replace_output(work, old, new)
            self.moved[old] = new

    def _replace_output(self, work: _Work, old: ir.Value, new: ir.Value) -> ir.Value:
        graph = old.graph
        assert graph is not None
        output_name = self.output_names.pop(old, name(old))
        if old.producer() is None and old.is_graph_input() and not old.is_initializer():
            raise MoworkError(f"{old.name!r} is both an input and an output, which cannot part")
        if new.producer() is None or new.graph is not graph or new.is_graph_output():
            # An output needs a name of its own, given by a node of its own graph.
            placeholder = self.before.value(output_name)
            copy = work.builder.replacement(placeholder, op("Identity", placeholder))
            work.builder.nodes[-1].replace_input_with(0, new)
            new = copy
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        for slot, output in enumerate(graph.outputs):
            if output is old:
                graph.outputs[slot] = new
        self.output_names[new] = output_name
        return new

    def sweep(self, work: _Work) -> None:
        """Remove what the edit left unused, and nothing that was unused already."""
        matched = [self.index.node(name(node)) for node in work.edit.matched]
        waiting = [*(value for node in matched for value in node.outputs), *work.swaps]
        while waiting:
            value = waiting.pop()
            node, graph = value.producer(), value.graph
            if graph is None or _in_use(node.outputs if node else [value]):
                continue
            if node is not None:
                waiting += topology.reads(node)
                for member in topology.walk([node]):
                    for slot in range(len(member.inputs)):
                        member.replace_input_with(slot, None)
                graph.remove(node)
                work.removed.append(node)
            elif value.is_initializer() and (value in work.swaps or not self.index.is_overridable(value)):
                if value.is_graph_input():
                    graph.inputs.remove(value)
                del graph.initializers[name(value)]

    def hand_over_names(self, work: _Work) -> None:
        for old, new in work.swaps.items():
            if (
                new in work.builder.unnamed
                and new is not None
                and old.graph is None
                and new not in self.output_names
            ):
                work.builder.unnamed.remove(new)
                if (
                    not any(value.name == old.name for value in work.builder.inputs)
                    and old.name not in self.output_names.values()
                ):
                    new.name = old.name
        # A new node of a matched node's kind is that node, changed: a Conv that absorbed a BatchNorm.
        matched = {name(node) for node in work.edit.matched}
        vacant = [node for node in work.removed if name(node) in matched]
        for node in reversed(work.builder.nodes):
            predecessor = next((old for old in vacant if old.op_identifier() == node.op_identifier()), None)
            if predecessor is not None and node.graph is not None:
                vacant.remove(predecessor)
                node.name, node.doc_string = predecessor.name, predecessor.doc_string
                node.metadata_props.update(predecessor.metadata_props)

    def finish(self) -> Snapshot:
        for output_name in self.output_names.values():
            if (former := self.index.value(output_name)).graph is not None:
                former.name = self.names.fresh(output_name)
        for value, output_name in self.output_names.items():
            value.name = output_name
        for graph in (self.model.graph, *(function.graph for function in self.model.functions.values())):
            topology.sort(graph)
        return Snapshot(self.model, self.before.source, frozenset(self.names.taken))


def _in_use(values: Iterable[ir.Value]) -> bool:
    return any(value.is_graph_output() or value.uses() for value in values)
