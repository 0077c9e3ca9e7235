"""Apply one rewrite to one snapshot. Widget, report and command line all read the resulting Step."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import onnx
import onnx_ir as ir

from mowork.engine.calibration import WITHHELD, Calibration, Withheld
from mowork.engine.callers import with_stated_sizes
from mowork.engine.commit import AppliedEdit, Commit, commit
from mowork.engine.edit import Edit, Refusal
from mowork.engine.matches import Match, Matches, Status
from mowork.engine.parameters import EXCLUDE
from mowork.engine.recipe import Entry
from mowork.engine.repetition import Rounds
from mowork.engine.rewrite import Rewrite
from mowork.engine.versions import refuse_newer
from mowork.errors import MoworkError
from mowork.graph import Names, Snapshot, load, name
from mowork.graph.saving import to_proto
from mowork.runtime.control import check_stop, stoppable_python
from mowork.samples.caller import Caller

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
    wants_snapshot: bool = False
    """Whether it failed because it gives edits, though it was taken for a function of a ModelProto."""
    warning: str = ""
    """What the user must know of the step as a whole, to follow the rewrite's name."""

    @property
    def pinned(self) -> Entry:
        """The entry with what a lossy rewrite chose, so that it gives the same sites on any samples."""
        off = [match.site for match in self.matches if match.status is Status.OFF]
        is_open = self.rewrite.lossy and self.rewrite.excluded(self.entry.parameters) is None
        if not is_open or not (off or self.commits):
            return self.entry
        chosen = [site for site in off if site not in self.entry.off]
        return replace(self.entry, parameters={**self.entry.parameters, EXCLUDE.name: chosen})

    def switched(self, site: str, on: bool) -> Entry:
        """The entry with one site on or off. Overruling a lossy rewrite's choice pins its other choices."""
        entry = self.entry
        if on and any(m.site == site and m.status is Status.OFF and m.reason for m in self.matches):
            entry = self.pinned
        if on and (excluded := self.rewrite.excluded(entry.parameters)):
            rest = [other for other in excluded if other != site]
            entry = replace(entry, parameters={**entry.parameters, EXCLUDE.name: rest})
        return replace(entry, off=entry.off - {site} if on else entry.off | {site})

    @property
    def idle_because(self) -> str:
        """Why nothing changed, unless that is because the user switched the matches off."""
        refused = self.matches.refused
        return refused[0].reason.rstrip(".") if len(refused) == len(self.matches) else ""

    @property
    def after(self) -> Snapshot:
        return self.commits[-1].after if self.commits else self.before

    def followed_by(self, turn: "Step") -> "Step":
        """This and a later turn of the same rewrite, as one."""
        return replace(turn, before=self.before, commits=self.commits + turn.commits)


def apply(
    rewrite: Rewrite,
    entry: Entry,
    before: Snapshot,
    caller: Caller,
    preview: bool = False,
    samples: Calibration = WITHHELD,
    earlier: Sequence[Match] = (),
) -> Step:
    """With `preview`, only find the sites. A rewrite that throws or breaks the graph gives a Step with an error.

    `earlier` are the matches of its earlier turns. Those that were applied keep their sites, and stay listed.
    """
    is_off = partial(_is_off, rewrite, entry)
    supplied = rewrite.named({"samples": samples, "is_off": is_off}) if rewrite.lossy else {}
    try:
        run = _apply_whole if rewrite.whole_model else partial(_apply_edits, earlier=earlier)
        matches, commits = run(
            rewrite, replace(entry, parameters={**entry.parameters, **supplied}), before, caller, preview
        )
    except Withheld:
        note = "it finds its matches on the samples, once it is switched on"
        matches, commits = [Match(rewrite.name, "whole model", Status.OFF, note=note)], []
    except (Exception, SystemExit) as error:  # Whatever a user's function raises, the workbench goes on.
        has_message = isinstance(error, MoworkError | _BadRewrite | _WantsSnapshot)
        bad_parameters = isinstance(error, MoworkError) and not rewrite.own
        reason = str(error) if has_message else f"{rewrite.name} failed with {_describe(error, rewrite)}"
        refusal = Match(rewrite.name, "", Status.REFUSED, reason=reason)
        return Step(
            rewrite,
            entry,
            before,
            Matches([refusal]),
            (),
            reason,
            bad_parameters,
            isinstance(error, _WantsSnapshot),
        )
    if not matches:
        reason = rewrite.nothing or "nothing in this model matches"
        matches = [Match(rewrite.name, "", Status.REFUSED, reason=reason)]
    return Step(rewrite, entry, before, Matches(matches), tuple(commits), warning=samples.warning)


def _is_off(rewrite: Rewrite, entry: Entry, site: str, harm: str = "") -> bool:
    excluded = rewrite.excluded(entry.parameters)
    return site in entry.off or (rewrite.lossy and bool(harm) if excluded is None else site in excluded)


def _apply_edits(
    rewrite: Rewrite, entry: Entry, model: Snapshot, caller: Caller, preview: bool, earlier: Sequence[Match]
) -> _Outcome:
    applied = [match for match in earlier if match.applied]
    order = {match.site: place for place, match in enumerate(earlier)}
    commits: list[Commit] = []
    rounds: Rounds | None = None
    while True:
        found = refuse_newer(model, rewrite.opset, _find(rewrite, entry, model, caller))
        is_off = partial(_is_off, rewrite, entry)
        matches, edits = _select_edits(rewrite.name, found, is_off, [match.site for match in applied])
        if preview:
            return [replace(m, status=Status.OFF) if m.applied else m for m in matches], []
        if edits and commits:
            rounds = rounds or Rounds(rewrite.name, commits[0].before)
            rounds.add(model)
            if rounds.is_endless:
                raise _BadRewrite(
                    f"{rewrite.name} still matches after {rounds.count} rounds, with {len(model.by_name)} nodes. "
                    "With repeat=True, it must not match its own result for ever"
                )
            if rounds.is_full:
                reason = f"it stopped after {rounds.count} rounds to save memory. Save the model, and run it on that"
                matches = [
                    replace(m, status=Status.REFUSED, reason=reason) if m.applied else m for m in matches
                ]
                edits = {}
        for match in matches:
            order.setdefault(match.site, len(order))
        if edits:
            commits.append(_commit(rewrite, model, caller, edits))
            model, caller = commits[-1].after, commits[-1].caller
        if edits and rewrite.then and not rewrite.repeat:
            rewrite = replace(rewrite, function=rewrite.then, then=None)
            entry = replace(entry, parameters={})
            applied += matches
            continue
        if not edits or not rewrite.repeat:
            return sorted(applied + matches, key=lambda match: order[match.site]), commits
        applied += [match for match in matches if match.applied]


def _commit(rewrite: Rewrite, model: Snapshot, caller: Caller, edits: dict[str, Edit]) -> Commit:
    try:
        made = commit(model, caller, rewrite.name, edits, rewrite.lossy)
    except MoworkError as error:
        raise _BadRewrite(f"{rewrite.name} would break the graph: {error}") from error
    if rewrite.simplifies and not rewrite.own:
        made.after.inherit_dtypes(model, (pair for applied in made.edits for pair in applied.promises))
    for applied in made.edits if rewrite.own else ():
        if reason := _why_void(applied, made.after):
            raise _BadRewrite(f"{rewrite.name}'s edit at {applied.site} {reason}")
    return made


def _why_void(applied: AppliedEdit, after: Snapshot) -> str:
    """Why an edit did not do what it said; empty if it did."""
    edit = applied.edit
    dropped = [name(old) for old, new in edit.replacements.items() if new is None]
    if kept := [key for key in dropped if key in after.values]:
        return f"gives None for {kept[0]!r}, which is still needed. Does a function lack its return?"
    replaces = any(new is not old for old, new in edit.replacements.items())
    removes = any(name(node) not in after.by_name for node in edit.matched)
    if replaces or removes or edit.inputs or edit.caller or edit.changes_interface:
        return ""
    return "changes nothing. Give the expression that replaces the last node's output"


class _WantsSnapshot(Exception):
    """A function that was given a ModelProto reads its model as a rewrite does."""


class _BadRewrite(Exception):
    """The rewrite did not keep to the rules for rewrites, or its edit could not be committed."""


def _find(rewrite: Rewrite, entry: Entry, model: Snapshot, caller: Caller) -> list[Edit | Refusal]:
    if not rewrite.own:
        found = []
        for item in rewrite.call(model, caller, entry.parameters):
            check_stop()
            found.append(item)
        return found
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
    rewrite: str, found: Iterable[Edit | Refusal], is_off: Callable[[str, str], bool], taken: list[str]
) -> tuple[list[Match], dict[str, Edit]]:
    """Name the sites, and pick the edits to apply. Edits may share nodes, but not one that either replaces."""
    sites = Names(taken)
    matches, edits = [], {}
    replaced: dict[object, str] = {}
    matched: dict[object, str] = {}
    for item in found:
        nodes = tuple(item.matched)
        tensors = list(item.replacements) if isinstance(item, Edit) else []
        site = item.site_name and sites.fresh(item.site_name)
        if isinstance(item, Refusal):
            matches.append(Match(rewrite, site, Status.REFUSED, nodes, item.reason, offer=item.offer))
            continue
        if is_off(site, item.harm):
            matches.append(Match(rewrite, site, Status.OFF, nodes, item.harm, item.note))
            continue
        targets = [tensor.producer() or tensor for tensor in tensors]
        overlapping = [*map(replaced.get, [*nodes, *targets]), *map(matched.get, targets)]
        if other := next(filter(None, overlapping), None):
            matches.append(Match(rewrite, site, Status.REFUSED, nodes, f"it overlaps the match at {other}"))
            continue
        replaced.update(dict.fromkeys(targets, site))
        matched.update(dict.fromkeys(nodes, site))
        edits[site] = item
        matches.append(Match(rewrite, site, Status.APPLIED, nodes, note=item.harm or item.note))
    return matches, edits


def _apply_whole(rewrite: Rewrite, entry: Entry, before: Snapshot, caller: Caller, preview: bool) -> _Outcome:
    site = "whole model"
    if preview or _is_off(rewrite, entry, site):
        return [Match(rewrite.name, site, Status.OFF)], []
    advice = f"{rewrite.name} is given a ModelProto. If it gives edits, declare it with @mowork.rewrite"
    try:
        with stoppable_python(rewrite.function):
            result = rewrite.call(to_proto(before), caller, entry.parameters)
    except (AttributeError, TypeError) as error:
        if _reads_as_snapshot(error, before):
            raise _WantsSnapshot(f"{advice} ({_describe(error, rewrite)})") from error
        raise
    result = result[0] if isinstance(result, tuple) and result else result  # onnxsim adds its own verdict.
    if isinstance(result, Edit | Refusal | list | Iterator):
        raise _WantsSnapshot(f"{advice} (it returned a {type(result).__name__})")
    if not isinstance(result, onnx.ModelProto):
        raise _BadRewrite(f"{rewrite.name} returned a {type(result).__name__}. It should return a ModelProto")
    after = Snapshot(load(result).model, before.source, before.retired.union(before.by_name, before.values))
    return [Match(rewrite.name, site, Status.APPLIED)], [
        Commit(rewrite.name, before, after, with_stated_sizes(caller, after), lossy=rewrite.lossy)
    ]


def _reads_as_snapshot(error: AttributeError | TypeError, model: Snapshot) -> bool:
    if isinstance(error, TypeError):
        return "'GraphProto' object is not iterable" in str(error)
    counterpart = {onnx.ModelProto: model, onnx.GraphProto: model.graph}.get(type(error.obj))
    return counterpart is not None and error.name in dir(counterpart)


def _describe(error: BaseException, rewrite: Rewrite) -> str:
    source = getattr(getattr(rewrite.function, "__code__", None), "co_filename", None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
    where = f" (line {frames[-1].lineno}: {frames[-1].line})" if frames and frames[-1].line else ""
    return f"{type(error).__name__}: {error}{where}"
