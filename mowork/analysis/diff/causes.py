"""A diff in a few lines: "Conv + BatchNormalization became Conv, 53 times"."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence
from mowork.engine.commit import AppliedEdit, Commit
from mowork.engine.matches import operators
from mowork.graph import is_op, name


@dataclass(frozen=True)
class Cause:
    rewrite: str
    """Empty between two models that mowork did not rewrite."""
    words: str
    count: int
    nodes: tuple[str, ...]
    """The names of the nodes concerned, after or else before."""

    def __str__(self) -> str:
        return self.words + (f", {self.count} times" if self.count > 1 else "")


class Substitution(NamedTuple):
    """One place where the graph changed."""

    olds: Sequence[ir.Node]
    news: Sequence[ir.Node]
    result: str
    """What to call that which stands there now; empty if nothing does."""

    def words(self) -> str:
        if not self.olds and not self.news:
            return self.result
        old = operators(list(self.olds))
        if self.olds and self.result:
            return f"{old} changed" if old == self.result else f"{old} became {self.result}"
        is_several = sum(not is_op(node, "Constant") for node in self.olds or self.news) > 1
        return f"{old or self.result} {'were' if is_several else 'was'} {'removed' if self.olds else 'added'}"


def as_causes(substitutions: Iterable[tuple[str, Substitution]]) -> list[Cause]:
    """Like changes by one rewrite are one cause, as are Min + Max and Max + Min."""
    groups: dict[tuple[str, str, str], list[Substitution]] = defaultdict(list)
    for rewrite, found in substitutions:
        unordered = sorted(found.olds, key=lambda node: node.op_type)
        groups[rewrite, operators(unordered), found.result].append(found)
    return [
        Cause(rewrite, sites[0].words(), len(sites), tuple(name(n) for s in sites for n in s.news or s.olds))
        for (rewrite, *_), sites in groups.items()
    ]


def substitution(commit: Commit, edit: AppliedEdit) -> Substitution:
    matched = [commit.before.node(name(node)) for node in edit.edit.matched]
    added = [commit.after.node(key) for key in edit.added]
    gone = [node for node in matched if node.name in edit.removed] or [*map(commit.before.node, edit.removed)]
    olds = matched if len(matched) <= 4 and edit.removed else gone
    constant = bool(edit.promises) and all(
        commit.after.tensor(commit.after.value(new)) for _, new in edit.promises
    )
    if not olds and not added:
        unlabelled = "A tensor became a constant" if constant else "An unused tensor was removed"
        return Substitution((), (), edit.edit.label or unlabelled)
    result = edit.edit.label or ("a constant" if constant else operators(added))
    return Substitution(olds, added, result if added or constant else "")


def guessed_substitutions(pairs: Correspondence, changed: Collection[str]) -> Iterator[Substitution]:
    """With no record of edits, nodes that changed together are taken to have one cause."""
    clusters: dict[object, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
    sides = [(pairs.before, pairs.nodes.later), (pairs.after, pairs.nodes.earlier)]
    for side, (model, partners) in enumerate(sides):
        roots: dict[ir.Node | None, object] = {}
        for key, node in model.by_name.items():
            partner = partners.get(key)
            if partner is not None and (key if side else partner) not in changed:
                continue
            source = next((v for v in node.inputs if v and model.tensor(v) is None), None)
            if partner is not None:
                roots[node] = "node", partner if side else key
            elif source is None:
                roots[node] = node
            elif source.producer() in roots and len(source.uses()) == 1:
                roots[node] = roots[source.producer()]
            else:
                roots[node] = pairs.tensors.earlier.get(name(source), node) if side else source.name
            clusters[roots[node]][side].append(node)
    return (Substitution(olds, news, operators(news)) for olds, news in clusters.values())
