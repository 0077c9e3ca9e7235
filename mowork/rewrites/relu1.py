from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import Snapshot
from mowork.rewrites.clamps import find_clamps

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
relu1 (float[1, 8] x) => (float[1, 8] y) <float one = {1}, float minus_one = {-1}> {
    capped = Min(x, one)
    y = Max(capped, minus_one)
}"""


@rewrite(nothing="no Min feeds a Max in this model, and no Max feeds a Min", example=EXAMPLE)
def relu1(model: Snapshot) -> Iterator[Edit | Refusal]:
    """max(min(x, 1), −1) = min(max(x, −1), 1) = Relu1(x)

    Valid when both bounds are constants, exactly 1 and −1, and neither changes the shape of x.
    ONNX has no Relu1 operator, so the pair becomes Clip(x, −1, 1), which runtimes can fuse into a Conv.
    """
    for clamp in find_clamps(model):
        if isinstance(clamp, Refusal):
            yield clamp
        elif clamp.upper != 1:
            yield Refusal(clamp.nodes, f"the upper bound is {clamp.upper}, not 1")
        elif clamp.lower != -1:
            yield Refusal(clamp.nodes, f"the lower bound is {clamp.lower}, not -1")
        else:
            yield Edit(clamp.nodes, clamp.clip(), label="Relu1")
