"""Why outputs differ although every promise was kept: a near-tie flipped, or a small error grew."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.analysis.error import Error, Output, is_float
from mowork.analysis.numeric.check import Check
from mowork.analysis.numeric.finding import Finding
from mowork.analysis.numeric.rounding import JITTERS, are_few, beyond_rounding, discontinuity, jitter
from mowork.errors import listed
from mowork.graph import name, reads, upstream
from mowork.graph.traits import RANKING
from mowork.runtime import RunError, Subgraph

CARRIED_ALLOWANCE = 10
"""Rounding piles up along a network, so an output may be off by this many times the tolerance."""
_GROWN = 100
"""Past this many times, a step's error is no longer called rounding, however small it began."""


def follow(step: Check, outputs: list[Output]) -> tuple[list[str], list[Finding]]:
    """Notes on what happened to this step's rounding downstream, and a finding if it spoils an output."""
    off = [output for output in outputs if output.error.excess() > CARRIED_ALLOWANCE]
    if not off:
        return [], []
    model = step.after.model
    flips, excused, are_many = _flips(step)
    notes = []
    if flipped := [output.name for output in off if output.name in excused]:
        notes.append(
            f"A near-tie falls the other way in {listed(flips, 2)}, so {listed(flipped)} "
            "differs by more than the rounding before it."
        )
    grown = max((o for o in off if o.name not in excused), key=lambda o: o.error.excess(), default=None)
    if grown is None:
        return notes, []
    allowance = _GROWN if step.commit.is_recorded else CARRIED_ALLOWANCE
    sources = {
        name(value) for node in upstream([model.value(grown.name)]) for value in (*node.outputs, *reads(node))
    }
    causes = [finding for finding in step.findings if finding.tensor in sources]
    fallback = Finding(
        step.commit.rewrite or None,
        None,
        name(model.value(grown.name).producer() or model.value(grown.name)),
        "",
        "",
        grown.error,
    )
    cause = max(causes, key=lambda finding: finding.error.excess(), default=fallback)
    if causes and not are_many:
        grown = replace(grown, error=_beyond_rounding(step, grown, [causes[0], cause]))
        if grown.error.excess() <= CARRIED_ALLOWANCE:
            return [*notes, f"{grown.name} {grown.error}, as it would from any rounding at {cause.node}."], []
    notes.append(
        f"A difference within rounding at {cause.node} grows on its way: {grown.name} {grown.error}."
    )
    error = replace(grown.error, needed=grown.error.needed / allowance)
    return notes, [
        replace(
            cause,
            tensor=grown.name,
            tensor_before=step.pairs.outputs.earlier.get(grown.name, grown.name),
            error=error,
        )
    ]


def _beyond_rounding(step: Check, output: Output, causes: list[Finding]) -> Error:
    """What is left of an output's error, once the original's own response to rounding at `causes` is allowed for."""
    before, old = step.before, step.pairs.outputs.earlier.get(output.name, output.name)

    def jittered(turn: int) -> tuple[Any, Any]:
        tensor = causes[turn // 2].tensor_before
        subgraph = Subgraph(before.model, [old], {tensor, *before.feeds})
        return output.before, before.run(subgraph, {**before.feeds, **jitter(before.fetch([tensor]), turn)})[
            old
        ]

    with suppress(RunError):
        jumps = isinstance(output.before, np.ndarray) and not is_float(output.before.dtype)
        return beyond_rounding(output.error, output.before, output.after, map(jittered, JITTERS), jumps)
    return output.error


def _flips(step: Check) -> tuple[list[str], set[str | None], bool]:
    """The first nodes that settle a near-tie otherwise, the tensors that follow, and whether one flips too much."""
    model, carried = step.after.model, step.carried
    flips, are_many = [], False
    excused: set[str | None] = set()

    def off(values: Iterable[ir.Value]) -> list[str]:
        return [
            key for key in map(name, values) if key in carried and carried[key].excess() > CARRIED_ALLOWANCE
        ]

    for node in model.graph:
        if not any(value.name in excused for value in reads(node)):
            if not off(node.outputs) or off(reads(node)) or not (kind := discontinuity(model.nested(node))):
                continue
            counted = off(node.outputs) if node.op_type == kind and kind not in RANKING else []
            if not all(
                are_few(carried[key].differing, np.size(step.after.fetch([key])[key])) for key in counted
            ):
                are_many = True
                continue
            flips.append(f"{node.name} ({kind})")
        excused.update(value.name for value in node.outputs)
    return flips, excused, are_many
