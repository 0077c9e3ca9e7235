"""Why outputs differ although every promise was kept: a near-tie flipped, or a small error grew."""

from dataclasses import replace

import onnx_ir as ir

from mowork.analysis.error import Output
from mowork.analysis.numeric.check import Check, Finding
from mowork.errors import listed
from mowork.graph import Snapshot, is_op, name, reads, upstream

CARRIED_ALLOWANCE = 10
"""Rounding piles up along a network, so an output may be off by this many times the tolerance."""
_GROWN = 100
"""Past this many times, a step's error is no longer called rounding, however small it began."""

_DECIDING = (
    *("TopK", "NonMaxSuppression", "ArgMax", "ArgMin", "Hardmax", "NonZero", "Unique", "Mod"),
    *(
        "Round",
        "Floor",
        "Ceil",
        "Sign",
        "ThresholdedRelu",
        "Shrink",
        "QuantizeLinear",
        "DynamicQuantizeLinear",
    ),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"),
)


def follow(step: Check, outputs: list[Output]) -> tuple[list[str], list[Finding]]:
    """Notes on what happened to this step's rounding downstream, and a finding if it spoils an output."""
    off = [output for output in outputs if output.error.excess() > CARRIED_ALLOWANCE]
    if not off:
        return [], []
    model = step.after.model
    flips, excused = _flips(step)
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


def _flips(step: Check) -> tuple[list[str], set[str | None]]:
    """The first nodes that decide differently, and the tensors that follow from them."""
    model = step.after.model
    flips = []
    excused: set[str | None] = set()
    for node in model.graph:
        if not any(value.name in excused for value in reads(node)):
            errors = [step.carried[name(value)] for value in node.outputs if value.name in step.carried]
            if all(error.excess() <= CARRIED_ALLOWANCE for error in errors) or not (
                kind := _decision(model, node)
            ):
                continue
            flips.append(f"{node.name} ({kind})")
        excused.update(value.name for value in node.outputs)
    return flips, excused


def _decision(model: Snapshot, node: ir.Node) -> str | None:
    """The operator by which `node` turns a tiny difference into a jump, if it has one."""
    members = model.nested(node)
    for op_type in _DECIDING:
        if any(is_op(member, op_type) for member in members):
            return op_type
    if is_op(node, "Cast") and not ir.DataType(node.attributes.get_int("to") or 1).is_floating_point():
        return "Cast"
    return None
