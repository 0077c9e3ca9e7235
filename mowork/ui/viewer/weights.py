"""A weight's statistics, for the inspector."""

from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.draw.wording import counted

BINS = 32


def statistics(tensor: ir.TensorProtocol, most: int) -> dict[str, Any]:
    """Of `most` values at most, so that a huge mapped weight is not read whole."""
    if tensor.dtype.name in ("STRING", "COMPLEX64", "COMPLEX128"):
        return {"facts": [["values", f"{tensor.size:,}"]]}
    values = tensor.numpy().reshape(-1)
    note = ""
    if values.size > most:
        picks = np.sort(np.random.default_rng(0).integers(values.size, size=min(most, 2**16)))
        values, note = values[picks], f"From a random sample of {counted(picks.size, 'value')}."
    finite = values.astype(np.float64)
    finite = finite[np.isfinite(finite)]
    facts = [["NaN or infinite", f"{values.size - finite.size:,}"]] * (finite.size < values.size)
    if not finite.size:
        return {"facts": facts or [["values", "none"]], "note": note}
    low, high = finite.min(), finite.max()
    with np.errstate(all="ignore"):
        figures = {"min": low, "max": high, "mean": finite.mean(), "std": finite.std()}
        bins = np.nan_to_num((finite - low) / (high - low) * BINS).astype(np.intp).clip(0, BINS - 1)
    facts += [[label, f"{figure:.4g}"] for label, figure in figures.items()]
    facts.append(["zeros", f"{100 * np.count_nonzero(finite == 0) / values.size:.3g}%"])
    counts = np.bincount(bins, minlength=BINS)
    # Heights on a square-root scale, or one tall bar would hide the outliers that ruin quantisation.
    return {
        "facts": facts,
        "note": note,
        "bars": np.ceil(20 * np.sqrt(counts / counts.max())).astype(int).tolist(),
    }
