from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import Snapshot
from mowork.rewrites.fold_preprocessing.chains import first_convs, private_parts, trace
from mowork.rewrites.fold_preprocessing.convolution import Convolution, unfoldable
from mowork.rewrites.fold_preprocessing.folding import Folder
from mowork.rewrites.fold_preprocessing.links import Link

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
fold_preprocessing (float[1, 3, 8, 8] x) => (float[1, 1, 6, 6] y)
<float mean = {120}, float std = {60}, float[1, 3, 3, 3] w = {
    1, 0, -1, 2, 0, -2, 1, 0, -1, 1, 2, 1, 0, 0, 0, -1, -2, -1, 1, 1, 1, 1, 1, 1, 1, 1, 1}> {
    centred = Sub(x, mean)
    scaled = Div(centred, std)
    y = Conv(scaled, w)
}"""


@rewrite(nothing="no Conv reads an input of this model", example=EXAMPLE)
def fold_preprocessing(model: Snapshot) -> Iterator[Edit | Refusal]:
    """Conv((x − mean) / std, W, b) = Conv(x, W / std, b − ΣW · mean / std)

    Scaling and channel reversal always fold into the first Conv's weights. The mean folds into its bias only
    if the Conv adds no zeros at the border: a zero after the Sub stands for the mean, and a zero before it
    for black. Before a padded Conv the Sub stays, and the rest folds past it: the mean is rescaled and
    reordered.
    """
    chains: dict[ir.Node, list[Link]] = {}
    for conv in first_convs(model):
        links, stop = trace(model, conv)
        if not any(link.can_fold for link in links):
            yield Refusal(conv, stop or "no scaling, mean or channel reversal comes just before it")
        elif reason := unfoldable(model, conv):
            yield Refusal(conv, reason)
        else:
            chains[conv] = links

    # Convs with one source make one match, since the nodes that they share go only if all of them fold.
    groups: dict[ir.Value, dict[ir.Node, list[Link]]] = defaultdict(dict)
    for conv, links, reason in private_parts(chains):
        if any(link.can_fold for link in links):
            groups[links[0].source][conv] = links
        else:
            yield Refusal(conv, reason)
    for group in groups.values():
        folder = Folder()
        for conv, links in group.items():
            if reason := folder.fold(Convolution(model, conv), links):
                yield Refusal(conv, reason)
        if folder.replacements:
            yield Edit(list(folder.matched), folder.replacements, note=" ".join(folder.notes))
