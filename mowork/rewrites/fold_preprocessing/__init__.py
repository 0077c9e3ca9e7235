from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import Snapshot
from mowork.rewrites.fold_preprocessing.chains import chain_before, first_convs, unshared_tails
from mowork.rewrites.fold_preprocessing.convolution import Convolution, why_unfoldable
from mowork.rewrites.fold_preprocessing.folding import EditBuilder
from mowork.rewrites.fold_preprocessing.operations import ChainOp, can_fold

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
fold_preprocessing (float[1, 3, 8, 8] x) => (float[1, 1, 6, 6] y)
<float mean = {120}, float std = {60}, float[1, 3, 3, 3] w = {
    1, 0, -1, 2, 0, -2, 1, 0, -1, 1, 2, 1, 0, 0, 0, -1, -2, -1, 1, 1, 1, 1, 1, 1, 1, 1, 1}> {
    centred = Sub(x, mean)
    scaled = Div(centred, std)
    y = Conv(scaled, w)
}"""


@rewrite(
    purpose="preprocessing", nothing="no Conv reads an input of this model", example=EXAMPLE, simplifies=True
)
def fold_preprocessing(model: Snapshot) -> Iterator[Edit | Refusal]:
    """Conv((x − mean) / std, W, b) = Conv(x, W / std, b − ΣW · mean / std)

    Scaling and channel reversal always fold into the first Conv's weights. The mean folds into its bias only
    if the Conv adds no zeros at the border: a zero after the Sub stands for the mean, and a zero before it
    for black. Before a padded Conv the Sub stays, and the rest folds past it: the mean is rescaled and
    reordered.
    """
    chains: dict[ir.Node, list[ChainOp]] = {}
    for conv in first_convs(model):
        chain, stop = chain_before(model, conv)
        if not can_fold(chain):
            yield Refusal(conv, stop or "no scaling, mean or channel reversal comes just before it")
        elif reason := why_unfoldable(model, conv):
            yield Refusal(conv, reason)
        else:
            chains[conv] = chain

    # Convs with one source make one match, since the nodes that they share go only if all of them fold.
    groups: dict[ir.Value, dict[ir.Node, list[ChainOp]]] = defaultdict(dict)
    for conv, chain, reason in unshared_tails(chains):
        if can_fold(chain):
            groups[chain[0].source][conv] = chain
        else:
            yield Refusal(conv, reason)
    for group in groups.values():
        builder = EditBuilder()
        for conv, chain in group.items():
            if reason := builder.fold(Convolution(model, conv), chain):
                yield Refusal(conv, reason)
        if builder.replacements:
            yield Edit(list(builder.matched), builder.replacements, note=" ".join(builder.notes))
