"""Apply one rewrite to one snapshot. Widget, report and command line all read the resulting Step."""

import traceback
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

import onnx
import onnx_ir as ir

from mowork.engine.callers import with_stated_sizes
from mowork.engine.commit import Commit, commit
from mowork.engine.edit import Edit, Refusal
from mowork.engine.matches import Match, Matches, Status
from mowork.engine.recipe import Entry
from mowork.engine.rewrite import Rewrite
from mowork.errors import MoworkError
from mowork.graph import Names, Snapshot, load, name
from mowork.graph.saving import to_proto
from mowork.runtime.control import stoppable_python
from mowork.samples.caller import Caller

_MOST_ROUNDS = 50
_Outcome = tuple[list[Match], list[Commit]]


@dataclass(frozen=True, eq=False)
class Step:
    rewrite: Rewrite
    entry: Entry
    before: Snapshot
    matches: Matches
    commits: tuple[Commit, ...] = ()
    """One for each round that changed something."""
    error: str = ""
    """Why the rewrite failed, if it did. The model is then as it was."""
    bad_parameters: bool = False

    @property
    def idle_because(self) -> str:
        """Why nothing changed, unless that is because the user switched the matches off."""
        refused = self.matches.refused
        return refused[0].reason.rstrip(".") if len(refused) == len(self.matches) else ""

    @property
    def after(self) -> Snapshot:
        return self.commits[-1].after if self.commits else self.before


def apply(rewrite: Rewrite, entry: Entry, before: Snapshot, caller: Caller, preview: bool = False) -> Step:
    """With `preview`, only find the sites. A rewrite that throws or breaks the graph gives a Step with an error."""
    try:
        run = _apply_whole if rewrite.whole_model else _apply_edits
        matches, commits = run(rewrite, entry, before, caller, preview)
    except Exception as error:  # Whatever a user's function raises, the workbench goes on.
        has_message = isinstance(error, MoworkError | _BadRewrite)
        bad_parameters = isinstance(error, MoworkError) and not rewrite.own
        reason = str(error) if has_message else f"{rewrite.name} failed with {_describe(error, rewrite)}"
        refusal = Match(rewrite.name, "", Status.REFUSED, reason=reason)
        return Step(rewrite, entry, before, Matches([refusal]), (), reason, bad_parameters)
    if not matches:
        reason = rewrite.nothing or "nothing in this model matches"
        matches = [Match(rewrite.name, "", Status.REFUSED, reason=reason)]
    return Step(rewrite, entry, before, Matches(matches), tuple(commits))


def _apply_edits(rewrite: Rewrite, entry: Entry, model: Snapshot, caller: Caller, preview: bool) -> _Outcome:
    applied: list[Match] = []
    order: dict[str, int] = {}
    commits: list[Commit] = []
    while True:
        found = _find(rewrite, entry, model, caller)
        matches, edits = _select_edits(rewrite.name, found, entry.off, [match.site for match in applied])
        for match in matches:
            order.setdefault(match.site, len(order))
        if preview:
            return [replace(m, status=Status.OFF) if m.applied else m for m in matches], []
        if edits:
            try:
                commits.append(commit(model, caller, rewrite.name, edits))
            except MoworkError as error:
                raise _BadRewrite(f"{rewrite.name} would break the graph: {error}") from error
            model, caller = commits[-1].after, commits[-1].caller
        if not edits or not rewrite.repeat or len(commits) == _MOST_ROUNDS:
            return sorted(applied + matches, key=lambda match: order[match.site]), commits
        applied += [match for match in matches if match.applied]


class _BadRewrite(Exception):
    """The rewrite did not keep to the rules for rewrites, or its edit could not be committed."""


def _find(rewrite: Rewrite, entry: Entry, model: Snapshot, caller: Caller) -> list[Edit | Refusal]:
    if not rewrite.own:
        return list(rewrite.call(model, caller, entry.parameters))
    # A user's function gets a copy, in case it edits in place.
    copy = Snapshot(model.model.clone(), model.source, model.retired)
    most = 1000 + 100 * len(model.by_name)
    with stoppable_python(rewrite.function):
        result = rewrite.call(copy, caller, entry.parameters)
        found = [result] if isinstance(result, Edit | Refusal) else list(islice(result or (), most))
    if len(found) == most:
        raise _BadRewrite(f"{rewrite.name} does not stop yielding. Look for a loop with no end")
    if _structure(Snapshot(copy.model, copy.source)) != _structure(model):
        raise _BadRewrite(
            f"{rewrite.name} changed the model in place. It should only read it, and yield mowork.Edit(...)"
        )
    if wrong := [item for item in found if not isinstance(item, Edit | Refusal)]:
        raise _BadRewrite(
            f"{rewrite.name} yielded a {type(wrong[0]).__name__}. It should yield an Edit or a Refusal"
        )
    return found


def _structure(model: Snapshot) -> list[object]:
    """All that an edit in place would change."""

    def attributes(node: ir.Node) -> list[object]:
        return [(key, a.type.name.startswith("GRAPH") or id(a)) for key, a in node.attributes.items()]

    nodes = [(n.name, n.op_type, [v and v.name for v in n.inputs], attributes(n)) for n in model.nodes()]
    interfaces = [[value.name for value in (*graph.inputs, *graph.outputs)] for graph in model.graphs]
    return [nodes, interfaces, [(key, id(value.const_value)) for key, value in model.values.items()]]


def _select_edits(
    rewrite: str, found: Iterable[Edit | Refusal], off: frozenset[str], taken: list[str]
) -> tuple[list[Match], dict[str, Edit]]:
    """Name the sites, and pick the edits to apply. Edits may share nodes, but not one that either replaces."""
    sites = Names(taken)
    matches, edits = [], {}
    replaced: dict[object, str] = {}
    matched: dict[object, str] = {}
    for item in found:
        nodes = tuple(item.matched)
        tensors = list(item.replacements) if isinstance(item, Edit) else []
        site = item.site or next(iter([*map(name, nodes[-1:]), *map(name, tensors)]), "")
        site = site and sites.fresh(site)
        if isinstance(item, Refusal):
            matches.append(Match(rewrite, site, Status.REFUSED, nodes, item.reason))
            continue
        if site in off:
            matches.append(Match(rewrite, site, Status.OFF, nodes, note=item.note))
            continue
        targets = [tensor.producer() or tensor for tensor in tensors]
        overlapping = [*map(replaced.get, [*nodes, *targets]), *map(matched.get, targets)]
        if other := next(filter(None, overlapping), None):
            matches.append(Match(rewrite, site, Status.REFUSED, nodes, f"it overlaps the match at {other}"))
            continue
        replaced.update(dict.fromkeys(targets, site))
        matched.update(dict.fromkeys(nodes, site))
        edits[site] = item
        matches.append(Match(rewrite, site, Status.APPLIED, nodes, note=item.note))
    return matches, edits


def _apply_whole(rewrite: Rewrite, entry: Entry, before: Snapshot, caller: Caller, preview: bool) -> _Outcome:
    site = "whole model"
    if preview or site in entry.off:
        return [Match(rewrite.name, site, Status.OFF)], []
    with stoppable_python(rewrite.function):
        result = rewrite.call(to_proto(before), caller, entry.parameters)
    result = result[0] if isinstance(result, tuple) and result else result  # onnxsim adds its own verdict.
    if not isinstance(result, onnx.ModelProto):
        raise _BadRewrite(f"{rewrite.name} returned a {type(result).__name__}. It should return a ModelProto")
    after = Snapshot(load(result).model, before.source, before.retired.union(before.by_name, before.values))
    return [Match(rewrite.name, site, Status.APPLIED)], [
        Commit(rewrite.name, before, after, with_stated_sizes(caller, after))
    ]


def _describe(error: Exception, rewrite: Rewrite) -> str:
    source = getattr(getattr(rewrite.function, "__code__", None), "co_filename", None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
    where = f" (line {frames[-1].lineno}: {frames[-1].line})" if frames and frames[-1].line else ""
    return f"{type(error).__name__}: {error}{where}"
