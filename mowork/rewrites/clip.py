from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import Snapshot
from mowork.rewrites.clamps import NO_PAIR, find_clamps

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
clip (float[N, 8] x) => (float[N, 8] y) <float zero = {0}, float six = {6}> {
    positive = Max(x, zero)
    y = Min(positive, six)
}"""

_LABELS = {(-1, 1): "Relu1", (0, 6): "Relu6"}


@rewrite(purpose="fusion", nothing=NO_PAIR, example=EXAMPLE, simplifies=True)
def clip(model: Snapshot) -> Iterator[Edit | Refusal]:
    """max(min(x, b), a) = min(max(x, a), b) = Clip(x, a, b)

    Valid when a and b are constants, each the same number everywhere, and a ≤ b.
    With a = 0 and b = 6 this is Relu6. Runtimes fuse one Clip into the Conv before it, but not two nodes.
    """
    for clamp in find_clamps(model):
        if isinstance(clamp, Refusal):
            yield clamp
        else:
            label = _LABELS.get((clamp.lower.item(), clamp.upper.item()), "")
            yield Edit(clamp.nodes, clamp.clip, label=label, note=clamp.note)
