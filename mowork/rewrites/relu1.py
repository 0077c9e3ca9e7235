from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import Snapshot
from mowork.rewrites.clamps import NO_PAIR, find_clamps, show

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
relu1 (float[N, 8] x) => (float[N, 8] y) <float one = {1}, float minus_one = {-1}> {
    capped = Min(x, one)
    y = Max(capped, minus_one)
}"""


@rewrite(purpose="fusion", nothing=NO_PAIR, example=EXAMPLE, simplifies=True)
def relu1(model: Snapshot) -> Iterator[Edit | Refusal]:
    """max(min(x, 1), −1) = min(max(x, −1), 1) = Relu1(x)

    Valid when both bounds are constants, exactly 1 and −1.
    ONNX has no Relu1 operator, so the pair becomes Clip(x, −1, 1), which runtimes can fuse into a Conv.
    """
    for clamp in find_clamps(model):
        if isinstance(clamp, Refusal):
            yield clamp
        elif clamp.upper != 1:
            yield Refusal(clamp.nodes, f"the upper bound is {show(clamp.upper)}, not 1")
        elif clamp.lower != -1:
            yield Refusal(clamp.nodes, f"the lower bound is {show(clamp.lower)}, not -1")
        else:
            yield Edit(clamp.nodes, clamp.clip, label="Relu1", note=clamp.note)
