from collections.abc import Iterator

from mowork.engine import Edit, Refusal, rewrite
from mowork.graph import Snapshot
from mowork.rewrites.batchnorm import folded_norm
from mowork.rewrites.reasons import condensed

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
fold_batchnorm (float[N, 1, 4, 4] x) => (float[N, 2, 3, 3] y)
<float[2, 1, 2, 2] W = {1, 0, 0, -1, 0.5, 0.5, 0.5, 0.5},
 float[2] gamma = {2, 0.5}, float[2] beta = {0.1, -0.3},
 float[2] mean = {0.2, 1}, float[2] variance = {4, 0.5}> {
    features = Conv(x, W)
    y = BatchNormalization(features, gamma, beta, mean, variance)
}"""


@rewrite(
    purpose="fusion",
    nothing="this model has no BatchNormalization",
    example=EXAMPLE,
    repeat=True,
    simplifies=True,
)
def fold_batchnorm(model: Snapshot) -> Iterator[Edit | Refusal]:
    """BatchNorm(W·x + b) = (k·W)·x + k·(b − mean) + β, where k = γ / √(variance + ε)

    Valid outside training, when the weights and statistics are constants and nothing else reads the result
    of the Conv, ConvTranspose or Gemm. The products are rounded in another order, so the last bits change.
    """
    return condensed(folded_norm(model, norm) for norm in model.nodes("BatchNormalization"))
