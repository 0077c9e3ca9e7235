from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import Snapshot
from mowork.graph.traits import PERMUTING
from mowork.rewrites.merge_reshapes import pieces, views
from mowork.rewrites.peepholes import Rule, apply_rules
from mowork.rewrites.transposes import cancel_across

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
merge_reshapes (float[N, 2, 3, 4] x) => (float[N, 2, 4, 3] y)
<int64[3] stacked = {-1, 3, 4}, int64[4] apart = {-1, 2, 4, 3}> {
    matrices = Reshape(x, stacked)
    turned = Transpose<perm = [0, 2, 1]>(matrices)
    y = Reshape(turned, apart)
}"""

_RULES: dict[str, tuple[Rule, ...]] = {
    **dict.fromkeys(PERMUTING, (views.merge_chain,)),
    "Transpose": (views.merge_chain, cancel_across),
    "Unsqueeze": (views.merge_chain, views.keep_reduced_axes),
    "Squeeze": (views.merge_chain, views.drop_reduced_axes, pieces.slice_of_one),
    "Gather": (views.merge_chain, pieces.whole_gather),
    "Slice": (pieces.whole, pieces.merge_slices),
    "Concat": (pieces.rejoined, pieces.merge_concats),
    **dict.fromkeys(("Expand", "Tile", "Pad"), (pieces.whole,)),
    "Split": (pieces.whole, pieces.parted_again),
    "ScatterND": (pieces.whole_scatter,),
    "SequenceAt": (pieces.sequence_element,),
    "ConcatFromSequence": (pieces.joined_sequence,),
}


@rewrite(
    purpose="cleanup",
    nothing="no data in this model is moved needlessly",
    example=EXAMPLE,
    repeat=True,
    simplifies=True,
)
def merge_reshapes(model: Snapshot) -> Iterator[Edit | Refusal]:
    """Reshape(Reshape(x, a), b) = Reshape(x, b), and likewise for other nodes that only move data

    A chain of Reshape, Flatten, Squeeze, Unsqueeze and Transpose becomes the fewest nodes that put each
    element in the same place. Slices of Slices and Concats of Concats become one, and a Slice, Pad, Expand or
    Tile that changes nothing goes. Always exact, since no number is computed.
    """
    return apply_rules(model, _RULES)
