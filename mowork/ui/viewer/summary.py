"""The two models at a glance: size, interface and operators."""

from collections import Counter
from typing import Any

from mowork.analysis.diff.diff import Diff
from mowork.draw import operators
from mowork.graph import Snapshot, name
from mowork.units import bytes_text

MOST_ROWS = 200


def summarise(diff: Diff) -> dict[str, Any]:
    """Tables whose rows hold a label and one value for each model."""
    models = [_tables(model, diff) for model in dict.fromkeys([diff.before, diff.after])]
    tables = {}
    for title in models[0]:
        labels = list(dict.fromkeys(label for model in models for label in model[title]))
        shown = labels[:MOST_ROWS]
        tables[title] = [[label, *(model[title].get(label, "–") for model in models)] for label in shown]
        if len(labels) > MOST_ROWS:
            tables[title].append([f"and {len(labels) - MOST_ROWS:,} more"])
    return {"causes": [*map(str, diff.causes), *diff.interface[:MOST_ROWS]], "tables": tables}


def _tables(model: Snapshot, diff: Diff) -> dict[str, dict[str, str]]:
    stored = [tensor for value in model.values.values() if (tensor := model.weight(value)) is not None]
    size = sum(tensor.nbytes for tensor in stored if tensor.dtype.name != "STRING")
    renamed = [(change.before, change.after) for change in diff.interface_changes if change.renamed]
    labels = {v: f"{old.name} → {new.name}" for old, new in renamed if old and new for v in (old, new)}
    counts = Counter(node.op_type for node in model.nodes())
    return {
        "Size": {
            "Nodes": f"{len(model.by_name):,}",
            "Parameters": f"{sum(tensor.size for tensor in stored):,}",
            "Weights": bytes_text(size),
            "Opset": str(model.opset()),
        },
        "Inputs": {labels.get(v, name(v)): operators.type_text(model, v) for v in model.inputs},
        "Outputs": {labels.get(v, name(v)): operators.type_text(model, v) for v in model.graph.outputs},
        "Operators": {op: f"{count:,}" for op, count in counts.most_common()},
    }
