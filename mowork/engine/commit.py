"""Commit edits to a snapshot: the one place where a graph changes, and where that goes on record."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from mowork.engine.annotations import refresh_shapes, rename_sizes
from mowork.engine.builder import Builder, Built
from mowork.engine.callers import with_stated_sizes
from mowork.engine.edit import Edit
from mowork.engine.image_metadata import copy_denotations
from mowork.engine.interface import set_ends, set_opset, set_sizes
from mowork.errors import MoworkError
from mowork.graph import Names, Snapshot, name, tensor_notes, topology
from mowork.graph.cloning import clone
from mowork.graph.protos import declared_shape
from mowork.graph.provenance import Origin
from mowork.graph.scopes import inherit_scope
from mowork.runtime.control import check_stop
from mowork.samples.caller import Caller


@dataclass(frozen=True, eq=False)
class AppliedEdit:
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
    edits: tuple[AppliedEdit, ...] = ()
    lossy: bool = False
    """Whether it gives up precision on purpose, so that its promises hold only roughly."""

    @property
    def is_recorded(self) -> bool:
        """False if another program made `after`, so that what became what has to be worked out."""
        return bool(self.edits)

    @property
    def is_cut(self) -> bool:
        return any(applied.edit.cut for applied in self.edits)

    @property
    def cut_inputs(self) -> list[str]:
        """The tensors of `before` that `after` takes as inputs."""
        return [
            name(value) for applied in self.edits if applied.edit.cut for value in applied.edit.cut.inputs
        ]


@dataclass(eq=False)
class _Work:
    site: str
    edit: Edit
    builder: Builder
    swaps: dict[ir.Value, ir.Value | None] = field(default_factory=dict)
    removed: list[ir.Node] = field(default_factory=list)


def commit(
    before: Snapshot, caller: Caller, rewrite: str, edits: Mapping[str, Edit], lossy: bool = False
) -> Commit:
    """Apply `edits`, by site. They must not overlap. Lossy ones may share expressions, such as a narrowed weight."""
    draft = _Draft(before, caller)
    for version in filter(None, (edit.opset for edit in edits.values())):
        set_opset(draft.model, version)
    sites = [
        pair
        for site, edit in edits.items()
        for pair in (*((p.site_name, p) for p in edit.parts), (site, edit))
    ]
    shared = Built() if lossy else None
    works = [draft.build(Origin(rewrite, site, edit.label), edit, shared or Built()) for site, edit in sites]
    old_names = {old: name(old) for work in works for old in work.swaps}
    for phase in (draft.declare_inputs, draft.rewire, draft.sweep, draft.hand_over_names, draft.cut):
        check_stop()
        for work in works:
            phase(work)
        draft.remove_disconnected()
    after = draft.finish(works)
    applied = []
    for work in works:
        pairs = [(old_names[old], draft.current(old)) for old, new in work.swaps.items() if new]
        promises = tuple((old, name(new)) for old, new in pairs if after.values.get(name(new)) is new)
        added = tuple(name(node) for node in work.builder.nodes if after.by_name.get(name(node)) is node)
        removed = tuple(name(node) for node in reversed(work.removed) if name(node) in before.by_name)
        applied.append(AppliedEdit(work.site, work.edit, removed, added, promises))
    return Commit(rewrite, before, after, _next_caller(caller, edits.values(), after), tuple(applied), lossy)


def _next_caller(caller: Caller, edits: Iterable[Edit], after: Snapshot) -> Caller:
    if changed := {key: prep for edit in edits for key, prep in {**edit.assumes, **edit.caller}.items()}:
        caller = caller.updated(changed)
    caller = with_stated_sizes(caller, after)
    inputs = {name(value) for value in after.graph.inputs}
    if any(edit.cut for edit in edits):
        caller = replace(caller, inputs={key: prep for key, prep in caller.items() if key in inputs})
    if caller.optional.keys() <= inputs:
        return caller
    return replace(caller, optional={key: prep for key, prep in caller.optional.items() if key in inputs})


class _Draft:
    """A clone under edit. Each phase runs for every edit before the next begins."""

    def __init__(self, before: Snapshot, caller: Caller) -> None:
        self.before, self.caller = before, caller
        self.model = clone(before.model)
        self.index = Snapshot(self.model, before.source)
        self.names = Names([*self.index.by_name, *self.index.values, *before.retired])
        self.moved: dict[ir.Value, ir.Value] = {}
        self.outputs: dict[ir.Value, ir.Value] = {}
        """For each tensor that became an output, the output whose place and name it takes."""
        self.slots: dict[ir.Value, list[int]] = {}
        """Where each output stands among those of its graph."""
        self.disconnected: set[ir.Node] = set()
        self.reshaped: list[ir.Value] = []
        self.readers: dict[ir.Value, int] = {}
        """Counted once: asking a much-shared constant for its uses takes as long as it has them."""
        self.dropped: set[ir.Value] = set()
        self.parameters = tensor_notes.quantization_parameters(before.values.values())

    def current(self, value: ir.Value) -> ir.Value:
        """What readers of `value` read now."""
        while value in self.moved:
            value = self.moved[value]
        return value

    def build(self, origin: Origin, edit: Edit, built: Built) -> _Work:
        work = _Work(origin.site, edit, Builder(self.before, self.index, self.names, origin, built))
        for declared in edit.inputs:
            work.builder.declare(declared)
        for old, expression in edit.replacements.items():
            new = None if expression is None else work.builder.replacement(old, expression)
            if new is not self.index.value(name(old)):
                work.swaps[self.index.value(name(old))] = new
        return work

    def declare_inputs(self, work: _Work) -> None:
        inputs, own = self.model.graph.inputs, set(work.builder.nodes)
        for new in work.builder.inputs.values():
            old = self.index.values.get(name(new))
            if old is None:
                inputs.append(new)
                continue
            if old.is_graph_output():
                raise MoworkError(f"the input {old.name!r} is also an output, so it cannot change")
            inputs[inputs.index(old)] = new
            new.doc_string = old.doc_string
            was, now = self.caller.get(name(new)), work.edit.caller.get(name(new))
            copy_denotations(old, new, was.layout if was else None, now.layout if now else None)
            new.metadata_props.update(old.metadata_props)
            for reader, slot in old.uses():
                if old not in work.swaps or reader in own:
                    tensor_notes.redirect(reader, slot, new)
            if old not in work.swaps:
                tensor_notes.inherit(new, old)
            if declared_shape(new) != declared_shape(old):
                self.reshaped.append(new)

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
                    tensor_notes.redirect(reader, slot, new)
            self.moved[old] = self._replace_output(work, old, new) if old.is_graph_output() else new
            if not self.moved[old].is_graph_input():
                tensor_notes.inherit(self.moved[old], old)

    def _replace_output(self, work: _Work, old: ir.Value, new: ir.Value) -> ir.Value:
        graph = old.graph
        assert graph is not None
        if graph is self.model.graph and old.is_graph_input() and not old.is_initializer():
            raise MoworkError(f"{old.name!r} is both an input and an output, which cannot part")
        if new.producer() is None or new.graph is not graph or new.is_graph_output():
            # An output needs a name of its own, given by a node of its own graph.
            new = work.builder.identity(new, beside=old)
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        for slot, output in enumerate(graph.outputs) if old not in self.slots else ():
            self.slots.setdefault(output, []).append(slot)
        self.slots[new] = self.slots.pop(old)
        for slot in self.slots[new]:
            graph.outputs[slot] = new
        self.outputs[new] = self.outputs.pop(old, old)
        return new

    def sweep(self, work: _Work) -> None:
        """Remove what the edit left unused, and nothing that was unused already."""
        self._drop_functions(work)
        matched = [self.index.node(name(node)) for node in work.edit.matched]
        waiting = [*(value for node in matched for value in node.outputs), *work.swaps]
        while waiting:
            value = waiting.pop()
            node, graph = value.producer(), value.graph
            if graph is None or node in self.disconnected:
                continue
            if any(map(self._in_use, node.outputs if node else [value])):
                continue
            if node is not None:
                waiting += topology.reads(node)
                self._disconnect(node, work)
            elif value.is_initializer() and self._may_drop(value, work):
                del graph.initializers[name(value)]
                self.dropped.add(value)

    def _may_drop(self, initializer: ir.Value, work: _Work) -> bool:
        if initializer.is_graph_input() and initializer.graph is not self.model.graph:
            return False  # A body's inputs go by position.
        if initializer.name in self.parameters and work.swaps.get(initializer) is None:
            return False
        return initializer in work.swaps or not self.index.is_overridable(initializer)

    def _drop_functions(self, work: _Work) -> None:
        for old, new in work.swaps.items():
            node = old.producer() if new is None and old.is_graph_output() else None
            if node is not None and (function := self.index.function_of(node)) is not None:
                if any(other.op_identifier() == function.identifier() for other in self.index.nodes()):
                    raise MoworkError(f"it removes the function {function.name!r}, which is still called")
                function.outputs.clear()
                del self.model.functions[function.identifier()]

    def _in_use(self, value: ir.Value) -> bool:
        if value not in self.readers:
            self.readers[value] = len(value.uses())
        return value.is_graph_output() or self.readers[value] > 0

    def _disconnect(self, node: ir.Node, work: _Work) -> None:
        self.disconnected.add(node)
        work.removed.append(node)
        for member in topology.walk([node]):
            for slot, value in enumerate(member.inputs):
                if value in self.readers:
                    self.readers[value] -= 1
                member.replace_input_with(slot, None)

    def remove_disconnected(self) -> None:
        """All at once, since onnx-ir goes through the graph's outputs for each call."""
        by_graph: dict[ir.Graph | None, list[ir.Node]] = {}
        while self.disconnected:
            node = self.disconnected.pop()
            by_graph.setdefault(node.graph, []).append(node)
        for graph, nodes in by_graph.items():
            assert graph is not None
            graph.remove(nodes)

    def hand_over_names(self, work: _Work) -> None:
        new_inputs = {value.name for value in work.builder.inputs.values()}
        for old, new in work.swaps.items():
            is_free = (old.graph is None or old in self.dropped) and old.name not in new_inputs
            was_output = name(old) in self.before.values and self.before.value(name(old)).is_graph_output()
            if new and new in work.builder.unnamed and is_free and not was_output and new not in self.outputs:
                work.builder.unnamed.remove(new)
                new.name = old.name
        # A new node of a matched node's kind is that node, changed: a Conv that absorbed a BatchNorm.
        matched = {name(node) for node in work.edit.matched} if work.builder.nodes else ()
        vacant: dict[ir.OperatorIdentifier, dict[str, ir.Node]] = {}
        for node in reversed(work.removed):
            if name(node) in matched:
                vacant.setdefault(node.op_identifier(), {})[name(node)] = node
        first = next(iter(work.edit.matched), None)
        for node in reversed(work.builder.nodes):
            predecessor = None
            if node.graph is not None and (alike := vacant.get(node.op_identifier())):
                chosen = work.builder.succeeds.get(node)
                predecessor = alike.pop(chosen, None) if chosen else alike.popitem()[1]
            if predecessor is not None:
                node.name, node.doc_string = predecessor.name, predecessor.doc_string
                node.metadata_props.update(predecessor.metadata_props)
            if replaced := predecessor or first:
                inherit_scope(node, replaced)
                tensor_notes.inherit_devices(node, self.before.by_name.get(name(replaced), replaced))

    def cut(self, work: _Work) -> None:
        for node in set_ends(self.before, self.index, work.edit.cut, self.names) if work.edit.cut else ():
            self._disconnect(node, work)

    def finish(self, works: list[_Work]) -> Snapshot:
        inputs = self.model.graph.inputs
        if not self.dropped.isdisjoint(inputs):
            inputs[:] = [value for value in inputs if value not in self.dropped]
        names = {new: name(old) for new, old in self.outputs.items()}
        for old in self.outputs.values():
            if old.graph is not None:
                old.name = self.names.fresh(name(old))
        for new, output_name in names.items():
            new.name = output_name
        for graph in (self.model.graph, *(function.graph for function in self.model.functions.values())):
            topology.sort(graph)
        sizes = {key: shape for work in works for key, shape in work.edit.sizes.items()}
        renamed = set_sizes(self.index, sizes)
        after = Snapshot(self.model, self.before.source, frozenset(self.names.taken))
        if sizes:
            refresh_shapes(after, map(after.value, sizes), ())
            rename_sizes(after, renamed)
        if known := self.parameters & self.index.values.keys():
            moved = {key: self.current(self.index.value(key)) for key in known}
            tensor_notes.follow_moves(after.values.values(), moved)
        if self.reshaped:
            held = [work for work in works if not (work.edit.change and work.edit.change.expect)]
            refresh_shapes(after, self.reshaped, {self.current(old) for work in held for old in work.swaps})
        return after
