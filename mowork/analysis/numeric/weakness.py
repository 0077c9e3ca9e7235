"""Reasons why an agreement may mean less than it seems."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.check import Check
from mowork.analysis.numeric.evidence import Evidence
from mowork.graph import bodies, is_op, name
from mowork.graph.topology import walk
from mowork.graph.traits import is_random


def weaknesses(evidence: Evidence) -> list[str]:
    """One sample's. A weakness of a whole comparison is one that every sample has."""
    if not evidence.outputs:
        return []
    found = []
    if is_random(evidence.start.model):
        found.append(
            "The model draws random numbers. Both sides drew the same ones, which tests just one draw."
        )
    arrays = {
        o.name: o.before for o in evidence.outputs if isinstance(o.before, np.ndarray) and o.before.size != 1
    }
    flaws = {key: flaw for key, values in arrays.items() if (flaw := _flaw(values))}
    if len(flaws) < len(
        arrays
    ):  # Beside outputs that vary, it is normal for all detections to be of one class.
        flaws = {key: flaw for key, flaw in flaws.items() if not _is_class_number(arrays[key])}
    found += [
        f"The output {key} {flaw}, so its agreement shows little. Try another sample."
        for key, flaw in flaws.items()
    ]
    for step in evidence.checks:
        found += _unvisited(step)
    return list(dict.fromkeys(found))


def _flaw(values: np.ndarray) -> str:
    if not values.size:
        return "is empty"
    if (values != values).all():
        return "is all NaN"
    return "has the same value everywhere" if (values == values.flat[0]).all() else ""


def _is_class_number(values: np.ndarray) -> bool:
    first = values.flat[0] if values.size else None
    return isinstance(first, np.integer) or (
        isinstance(first, np.floating) and float(first) > 0 and float(first).is_integer()
    )


def _unvisited(step: Check) -> Iterator[str]:
    model = step.before.model
    diff = Diff(step.commit.before, step.commit.after, [step.commit])
    edited = set[str]()
    if model.owners:
        edited = {*map(name, diff.removed), *(diff.pairs.nodes.earlier[key] for key in diff.details)}
        edited |= {name(node) for edit in step.commit.edits for node in edit.edit.matched}

    def matters(body: ir.Graph) -> bool:
        return any(n.name in edited for top in body for n in model.nested(top))

    for node in model.nodes("If", "Loop"):
        for body in filter(matters, bodies(node)):
            if node.graph is model.graph and not _ran(step, node, body):
                part = "body" if is_op(node, "Loop") else _branch(node, body)
                yield f"The {part} of {node.name} never ran, so nothing in it was tested. Add a sample that reaches it."
            elif (
                node.graph is not model.graph
                and is_op(node, "If")
                and any(n.name in edited for n in walk(body))
            ):
                yield f"An edit lies in a branch of {node.name}, too deep to tell whether it ran."


def _branch(node: ir.Node, body: ir.Graph) -> str:
    return "then branch" if node.attributes["then_branch"].value is body else "else branch"


def _ran(step: Check, node: ir.Node, body: ir.Graph) -> bool:
    gates = [name(value) for value in node.inputs[: 1 if is_op(node, "If") else 2] if value is not None]
    opened = all(np.all(value > 0) for value in step.before.fetch(gates).values())
    return opened != (is_op(node, "If") and _branch(node, body) == "else branch")
