from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.engine.calibration import Calibration
from mowork.graph import Snapshot
from mowork.rewrites.float16.conversion import Conversion
from mowork.rewrites.float16.layers import find_layers, is_convertible
from mowork.rewrites.narrowing.choice import Format, IsOff, Quality, narrow
from mowork.rewrites.narrowing.layers import refuse_nested
from mowork.runtime import DEFAULT
from mowork.samples.caller import Caller

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
float16 (float[N, 2] x) => (float[N, 2] y) <float[2, 2] W = {190.1, -30, 20, 170.3}> {
    [layer] h = MatMul(x, W)
    [square] y = Mul(h, h)
}"""
_FORMAT = Format("float16", Conversion, DEFAULT, least=45, enough=45)


@rewrite(purpose="precision", nothing="this model computes nothing in float32", example=EXAMPLE, lossy=True)
def float16(
    model: Snapshot, caller: Caller, samples: Calibration, is_off: IsOff, quality: Quality = None
) -> Iterator[Edit | Refusal]:
    """f(x, W) ≈ float32(f(float16(x), float16(W)))

    Float16 has three digits, and holds sizes from 0.00006 to 65,504. A layer starts switched off if its values
    on the samples come near either end, or if the outputs would keep less than 45 dB. Inputs and outputs keep
    their types. Inputs that are far larger than the samples can still overflow.
    """
    if 0 < model.opset() < 7:
        yield Refusal([], f"it needs opset 7 or later, and the model has {model.opset()}")
        return
    yield from narrow(_FORMAT, model, caller, samples, is_off, find_layers(model), quality)
    yield from refuse_nested(model, lambda node: is_convertible(model, node))
