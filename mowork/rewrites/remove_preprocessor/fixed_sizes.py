"""Whether the rest of the model runs at another size. Exporters hard-code it in anchors and Reshapes."""

from itertools import pairwise

import numpy as np
import onnx_ir as ir

from mowork import runtime
from mowork.graph import Snapshot, name
from mowork.rewrites.reasons import title
from mowork.rewrites.remove_preprocessor.proof import SQUARE, Probe, Proof


def hard_coded_size(probe: Probe, proof: Proof, removed: set[ir.Node]) -> str:
    """A node that has the old height and width as a constant: it would still run, but give wrong results."""
    model, constant = probe.model, proof.constant_sizes
    for node in model.nodes() if constant else ():
        for tensor in map(model.tensor, node.inputs if model.outermost(node) not in removed else ()):
            if tensor is not None and tensor.size <= 4 * probe.batch:
                for height, width in constant.intersection(pairwise(tensor.numpy().ravel().tolist())):
                    return f"the {title(node)} has {height:g} × {width:g} as a constant"
    return ""


def failure_at(probe: Probe, given: dict[str, np.ndarray]) -> str:
    """Why the rest fails when the block gives it `given`, though it runs on what the block gives it now."""
    model = probe.model
    if len(model.inputs) > 1 or not (failure := _failure(model, given)):
        return ""
    present = probe.run([model.value(key) for key in given], SQUARE)
    return "" if _failure(model, dict(zip(given, present, strict=True))) else failure


def _failure(model: Snapshot, given: dict[str, np.ndarray]) -> str:
    outputs = [name(value) for value in model.graph.outputs if value.name not in given]
    piece, failure = runtime.Subgraph(model, outputs, given), ""
    for optimise in (False, True):  # Some models run only when optimised.
        try:
            piece.run(given, runtime.Runtime(optimize=optimise))
            return ""
        except runtime.RunError as error:
            failure = str(error)
    return failure
