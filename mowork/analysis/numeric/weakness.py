"""Reasons why an agreement may mean less than it seems."""

import numpy as np

from mowork.analysis.numeric.evidence import Evidence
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
    # Beside outputs that vary, it is normal for all detections to be of one class.
    if len(flaws) < len(arrays):
        flaws = {key: flaw for key, flaw in flaws.items() if not _is_class_number(arrays[key])}
    found += [
        f"The output {key} {flaw}, so its agreement shows little. Try another sample."
        for key, flaw in flaws.items()
    ]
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
