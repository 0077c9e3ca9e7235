"""Cut a narrow model into stages, each the nodes that give one paired tensor, and run each alone."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx_ir as ir

from mowork.analysis.diff.correspondence import Correspondence
from mowork.analysis.numeric.precision.encoding import encoding, is_scaled, real_values
from mowork.analysis.numeric.precision.narrow_types import (
    deployed,
    formats,
    forms,
    is_conversion,
)
from mowork.analysis.numeric.precision.pairing import TensorLink
from mowork.analysis.numeric.trace import Trace
from mowork.engine.commit import Commit
from mowork.graph import Snapshot, is_op, name, reads, upstream
from mowork.graph.traits import data_tensors
from mowork.runtime import Subgraph
from mowork.runtime.effect import is_real
from mowork.runtime.loss import after_choices, targets

APPROXIMATE = "an approximation"
"""The format of a lossy edit that brings in no narrow type."""


@dataclass(frozen=True, eq=False)
class Stage:
    link: TensorLink
    sources: tuple[TensorLink, ...]
    nodes: Sequence[ir.Node]
    node: str
    """The one of the first model's nodes that users would call the layer."""
    node_after: str
    formats: frozenset[str]
    """Empty if it loses nothing of its own."""
    is_exact: bool
    """Whether it computes in full precision, once its inputs are converted."""
    has_weights: bool
    site: str | None


class Stages:
    """Of one commit, on any sample."""

    def __init__(
        self, commit: Commit, pairs: Correspondence, links: Sequence[TensorLink], inputs: dict[str, str]
    ) -> None:
        """`inputs` pairs the inputs that stand for the same numbers."""
        self.pairs, self.links, self.inputs = pairs, {link.computed: link for link in links}, inputs
        before, after = commit.before, commit.after
        self.forms = {
            name(form): old
            for key, old in [*inputs.items(), *((link.computed, link.old) for link in links)]
            for form in forms(after, after.value(key))
        }
        """For each form of each paired tensor, its name before."""
        self.alike = {
            new: old for new, old in self.forms.items() if self._is_alike(after.value(new), before.value(old))
        }
        """Of those, the ones that can take the value before as it is."""
        self.olds = set(self.forms.values())
        self._formats = cache(formats)
        self._places = before.positions | after.positions
        self._sites = {old: edit.site for edit in commit.edits for old, _ in edit.promises}
        self._is_declared = commit.lossy
        self.weights: list[tuple[str, str]] = []
        """Each layer's largest weight, before and after."""
        self.all = [self._stage(link) for link in links]
        self.exact = {stage.link.stored for stage in self.all if stage.is_exact}
        self.data, self.chosen = data_tensors(before), after_choices(before)
        scaled = [name(value) for value in before.graph.outputs if is_scaled(before, value)]
        self.targets = targets(before, {link.old for link in links}, scaled)

    def narrowest_form(self, stage: Stage, old: str) -> str | None:
        """The form in which the stage takes in the first model's tensor `old`."""
        after = self.pairs.after
        read = [value for node in stage.nodes for value in reads(node) if self.forms.get(name(value)) == old]
        known = [(dtype.itemsize, name(value)) for value in read if (dtype := after.dtype(value))]
        return min(known)[1] if known else None

    def _is_alike(self, new: ir.Value, old: ir.Value) -> bool:
        ours, theirs = self.pairs.after.dtype(new), self.pairs.before.dtype(old)
        maker = new.producer()
        is_dequantised = maker is not None and maker.op_type == "DequantizeLinear"
        if ours is None or theirs is None:
            return is_dequantised or not (maker and formats(self.pairs.after, maker))
        return ours == theirs and not is_scaled(self.pairs.after, new)

    def _nodes(
        self, model: Snapshot, tensor: str, stop: Container[str], own: Container[str]
    ) -> list[ir.Node]:
        members = upstream([model.value(tensor)], lambda value: value.name in stop and value.name not in own)
        return sorted(members, key=self._places.__getitem__)

    def _stage(self, link: TensorLink) -> Stage:
        before, after = self.pairs.before, self.pairs.after
        own = set(map(name, forms(after, after.value(link.computed))))
        nodes = self._nodes(after, link.stored, self.links, own)
        read = dict.fromkeys(name(value) for node in nodes for value in reads(node))
        sources = tuple(self.links[key] for key in read if key in self.links and key != link.computed)
        theirs = {source.stored for source in sources}
        olds = self._nodes(before, link.old, self.olds, ())
        earlier = {kind for node in olds for kind in self._formats(before, node)}

        def kinds(stop: Container[str]) -> set[str]:
            members = self._nodes(after, link.stored, stop, own)
            return {kind for node in members for kind in self._formats(after, node)}

        lost = kinds(theirs)
        touched = [v for node in reversed(olds) for v in (*node.outputs, *reads(node))]
        own_olds = [key for key in map(name, touched) if key == link.old or key not in self.olds]
        site = next(filter(None, map(self._sites.get, own_olds)), None)
        if self._is_declared:
            lost = lost - earlier or ({APPROXIMATE} if site else set())
        else:
            lost |= earlier
        main, main_after = _main(before, olds), _main(after, nodes)
        weights = [_largest_weight(*side) for side in ((before, olds), (after, nodes))]
        if lost and all(weights):
            self.weights.append((weights[0], weights[1]))
        return Stage(
            link,
            sources,
            nodes,
            name(main) if main else link.old,
            name(main_after) if main_after else link.stored,
            frozenset(lost),
            link.stored in self.alike and not (earlier or site or kinds(self.alike)),
            bool(main and _weight(before, main) > 1),
            site,
        )

    def run(self, stages: Sequence[Stage], before: Trace, after: Trace) -> Iterator[tuple[Stage, Any, Any]]:
        """Each with its real values before, and those that it computes from the first model's tensors."""
        start, before = 0, deployed(before)
        for batch, olds in before.batches([stage.link.old for stage in stages]):
            window, start = stages[start : start + len(batch)], start + len(batch)
            olds |= before.fetch(
                [link.old for stage in window for link in stage.sources if link.old not in olds]
            )
            reals = {key: real_values(before, key, values) for key, values in olds.items()}
            news: dict[str, Any] = {}
            for group in _independent(window):
                given = dict(after.feeds)
                for link in {link for stage in group for link in stage.sources}:
                    given[link.computed] = held_as(after, link.computed, reals[link.old])
                subgraph = Subgraph(after.model, [stage.link.stored for stage in group], given)
                news |= deployed(after).run(subgraph, given)
            for stage in window:
                key = stage.link.stored
                yield stage, reals[stage.link.old], real_values(after, key, news[key])


def held_as(trace: Trace, tensor: str, real: Any) -> Any:
    """Real values, in the type and scale of this tensor."""
    if not is_real(real) or real.dtype.kind != "f":
        return real
    found = encoding(trace, tensor) or encoding(trace, tensor, trace.fetch([tensor])[tensor].dtype)
    return found.encode(real) if found else real


def _independent(stages: Sequence[Stage]) -> list[list[Stage]]:
    """Groups in which no stage reads another's result, so that one session can run them all."""
    groups: list[dict[TensorLink, Stage]] = []
    for stage in stages:
        if (group := next((g for g in groups if g.keys().isdisjoint(stage.sources)), None)) is None:
            groups.append(group := {})
        group[stage.link] = stage
    return [list(group.values()) for group in groups]


def _weight(model: Snapshot, node: ir.Node) -> int:
    """The size of its largest weight."""
    through = ("Identity", "Cast", "DequantizeLinear", "Transpose")
    weights = [model.weight(value, through) for value in node.inputs]
    return max((w.size for w in weights if w is not None and w.dtype != ir.DataType.INT64), default=0)


def _largest_weight(model: Snapshot, nodes: Sequence[ir.Node]) -> str:
    sizes = {name(v): w.size for node in nodes for v in reads(node) if (w := model.weight(v)) is not None}
    largest = max(sizes, key=sizes.__getitem__, default="")
    return largest if sizes.get(largest, 0) > 8 else ""


def _main(model: Snapshot, nodes: Sequence[ir.Node]) -> ir.Node | None:
    """The one with the most weights, or else the last that is more than an activation."""

    def rank(node: ir.Node) -> tuple[bool, bool, int]:
        is_work = not is_conversion(model, node) and not is_op(node, "Constant")
        return is_work and not is_op(node, "Identity"), not is_op(node, "Relu", "Clip"), _weight(model, node)

    return max(reversed(nodes), key=rank, default=None)
