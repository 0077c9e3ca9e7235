from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.engine.calibration import Calibration
from mowork.graph import Snapshot, is_op
from mowork.rewrites.int8.layers import NEWER_OPSET, find_layers
from mowork.rewrites.int8.quantisation import Quantisation
from mowork.rewrites.narrowing.choice import Format, IsOff, Quality, narrow
from mowork.rewrites.narrowing.layers import refuse_nested
from mowork.rewrites.reasons import condensed
from mowork.runtime import Runtime
from mowork.samples.caller import Caller

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
int8 (float[N, 1, 4, 4] x) => (float[N, 2, 3, 3] y)
<float[2, 1, 2, 2] W = {1, 0.1, 0, -1, 0.5, 0.3, 0.5, 0.4}> {
    [layer] features = Conv(x, W)
    y = Relu(features)
}"""
_FORMAT = Format("int8", Quantisation, Runtime(optimize=True), least=20, enough=30)


@rewrite(
    purpose="precision",
    nothing="this model has no Conv, MatMul, Gemm or embedding with float32 weights",
    example=EXAMPLE,
    lossy=True,
)
def int8(
    model: Snapshot, caller: Caller, samples: Calibration, is_off: IsOff, quality: Quality = None
) -> Iterator[Edit | Refusal]:
    """x ≈ scale · (q − zero), where q is one of 256 whole numbers

    Weights get a scale for each output channel, and embeddings one for each row. Around a Conv, tensors get
    a fixed scale from their range on the samples, and values beyond it are clipped; a MatMul or Gemm scales
    its input as it runs. A layer starts switched off if it makes much of the outputs' error, or if they would
    keep less than 20 dB. Inputs and outputs keep their types.
    """
    layers, refusals = find_layers(model)
    if layers and model.opset() < 11:
        reason = f"it needs opset 11 or later, and the model has {model.opset()}. Switch on {NEWER_OPSET}"
        yield Refusal([], reason, offer=NEWER_OPSET)
        return
    yield from narrow(_FORMAT, model, caller, samples, is_off, layers, quality)
    yield from condensed(refusals)
    yield from refuse_nested(model, lambda node: is_op(node, "Conv", "Gemm", "MatMul"))
