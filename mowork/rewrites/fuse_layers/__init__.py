from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import ARITHMETIC, Snapshot
from mowork.rewrites.fuse_layers import gemm, padding, scaling
from mowork.rewrites.peepholes import Rule, apply_rules

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
fuse_layers (float[N, 1, 4, 4] x) => (float[N, 2, 5, 5] y)
<int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float[2, 1, 2, 2] W = {1, 0, 0, -1, 0.5, 0.5, 0.5, 0.5},
 float[2, 1, 1] scale = {2, 0.3}, float[2, 1, 1] shift = {0.1, -0.3}> {
    padded = Pad(x, pads)
    features = Conv(padded, W)
    scaled = Mul(features, scale)
    y = Add(scaled, shift)
}"""

_RULES: dict[str, tuple[Rule, ...]] = {
    **dict.fromkeys(ARITHMETIC, (scaling.after_layer,)),
    "Add": (scaling.after_layer, gemm.with_bias),
    "BatchNormalization": (scaling.before_norm,),
    "Conv": (padding.into_window, scaling.before_conv),
    **dict.fromkeys(("AveragePool", "MaxPool", "ConvInteger"), (padding.into_window,)),
    "Gemm": (gemm.with_transposes,),
}


@rewrite(
    purpose="fusion",
    nothing="no layer in this model can take in a neighbour",
    example=EXAMPLE,
    repeat=True,
    simplifies=True,
)
def fuse_layers(model: Snapshot) -> Iterator[Edit | Refusal]:
    """k·Conv(Pad(x), W) + c = Conv(x, k·W, c, pads), and MatMul(x, W) + b = Gemm(x, W, b)

    Valid when k and c are constants with one number for each channel, and nothing else reads the results in
    between. Scaling before a Conv folds too, and a shift if the Conv adds no zeros at the border. The
    products are rounded in another order, so the last bits change.
    """
    return apply_rules(model, _RULES)
