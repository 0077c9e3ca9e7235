"""The two models at a glance: size, interface and operators."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from mowork.draw import operators
from mowork.draw.wording import rounded
from mowork.graph import Snapshot
from mowork.graph.topology import name

if TYPE_CHECKING:
    from mowork.analysis.diff.diff import Diff

MOST_ROWS = 200


def summarise(diff: Diff) -> dict[str, Any]:
    """Tables whose rows hold a label and one value for each model."""
    models = [_tables(model) for model in dict.fromkeys([diff.before, diff.after])]
    tables = {}
    for title in models[0]:
        labels = list(dict.fromkeys(label for model in models for label in model[title]))
        tables[title] = [
            [label, *(model[title].get(label, "–") for model in models)] for label in labels[:MOST_ROWS]
        ]
        if len(labels) > MOST_ROWS:
            tables[title].append([f"and {len(labels) - MOST_ROWS:,} more"])
    return {"causes": [str(cause) for cause in diff.causes], "tables": tables}


def _tables(model: Snapshot) -> dict[str, dict[str, str]]:
    stored = [tensor for value in model.values.values() if (tensor := model.weight(value)) is not None]
    size = sum(tensor.nbytes for tensor in stored if tensor.dtype.name != "STRING")
    return {
        "Size": {
            "Nodes": f"{len(model.by_name):,}",
            "Parameters": f"{sum(tensor.size for tensor in stored):,}",
            "Weights": rounded(size, (" bytes", " kB", " MB", " GB")),
            "Opset": str(model.opset()),
        },
        "Inputs": {name(value): operators.type_text(model, value) for value in model.inputs},
        "Outputs": {name(value): operators.type_text(model, value) for value in model.graph.outputs},
        "Operators": {
            op: f"{n:,}" for op, n in Counter(node.op_type for node in model.nodes()).most_common()
        },
    }
