"""An operator's meaning can change in a new opset, so a rewrite edits only versions that it was written for."""

from collections.abc import Iterable, Iterator

from mowork.engine.edit import Edit, Refusal, operations
from mowork.graph import Snapshot, name
from mowork.graph.schemas import NEWEST_OPSET, find_schema

WRITTEN_FOR = 28
"""Raise it only after checking every rewrite against the operators that changed. Gemm did in opset 29."""


def refuse_newer(model: Snapshot, opset: int, found: Iterable[Edit | Refusal]) -> Iterator[Edit | Refusal]:
    """In place of each edit that matches or makes an operator changed after `opset`, a refusal."""
    imported = [model.opset(), *(f.opset_imports.get("", 0) for f in model.model.functions.values())]
    for item in found:
        is_newer = max(imported) > opset and isinstance(item, Edit) and not item.opset
        edits = [item, *item.parts] if is_newer and isinstance(item, Edit) else []
        if reason := next(filter(None, (_why_newer(model, opset, edit) for edit in edits)), ""):
            item = Refusal(item.nodes, reason, site=item.site_name)
        yield item


def _why_newer(model: Snapshot, known: int, edit: Edit) -> str:
    if edit.changes_interface and model.opset() > max(known, NEWEST_OPSET):
        return f"shapes may have changed by opset {model.opset()}, and this rewrite is written for {known} at most"
    touched = [*edit.matched, *filter(None, (value.producer() for value in edit.replacements))]
    nodes = [model.by_name[name(node)] for node in touched if name(node) in model.by_name]
    used = [(n.op_type, model.opset(n)) for node in nodes for n in model.nested(node) if not n.domain]
    here = model.opset(nodes[-1] if nodes else None)
    made = operations(edit.replacements.values())
    used += [(operation.op_type, here) for operation in made if not operation.domain]
    for op_type, opset in used:
        if opset > max(known, NEWEST_OPSET):
            return f"{op_type} may have changed by opset {opset}, and this rewrite is written for {known} at most"
        if (schema := find_schema(op_type, opset)) and schema.since_version > known:
            return f"{op_type} changed in opset {schema.since_version}, and this rewrite is written for {known} at most"
    return ""
