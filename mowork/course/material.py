"""Models, pictures and one wrong rewrite, made for the lessons."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir

from mowork.api import Workbench
from mowork.engine import Edit, op, rewrite
from mowork.examples import EXAMPLES, picture
from mowork.graph import Snapshot, is_op

Perm = Sequence[int]


def classifier(size: int) -> Workbench:
    """The built-in classifier for pictures of another size, which its global average allows."""
    example = EXAMPLES["classifier"]
    model = example.model()
    for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = size
    return Workbench(model, example.picture(), preprocessing=example.preprocessing, labels=example.labels)


def disguised(looks_like: str, hides: str) -> np.ndarray:
    """A 128 × 128 picture in which every fourth pixel of every fourth row comes from another."""
    pixels = picture(looks_like, height=128, width=128)
    pixels[::4, ::4] = picture(hides, height=32, width=32)
    return pixels


def transposes(**pairs: tuple[Perm, Perm]) -> onnx.ModelProto:
    """For each keyword, an output of that name: a 4 × 4 × 4 input through two Transposes."""
    outputs = ", ".join(f"float[4, 4, 4] {key}" for key in pairs)
    nodes = "".join(
        f'["{key}/first"] {key}_half = Transpose <perm = {list(first)}> (x)\n'
        f'["{key}/second"] {key} = Transpose <perm = {list(second)}> ({key}_half)\n'
        for key, (first, second) in pairs.items()
    )
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return onnx.parser.parse_model(f"{header} transposes (float[4, 4, 4] x) => ({outputs}) {{ {nodes} }}")


@rewrite(own=True, nothing="no Conv without a bias follows a Sub and a Div: switch mean-std on first")
def naive_fold(model: Snapshot) -> Iterator[Edit]:
    """Conv((x − mean) / std, W) = Conv(x, W / std) − ΣW · mean / std

    Wrong on purpose, for teaching: it does not ask whether the Conv pads its input.
    """
    for conv in model.nodes("Conv"):
        if not (div := _before(conv, "Div")) or not (sub := _before(div, "Sub")):
            continue
        mean, std, weights = (model.constant(node.inputs[1]) for node in (sub, div, conv))
        if mean is None or std is None or weights is None or len(conv.inputs) > 2:
            continue
        weights = weights / std
        bias = -(weights * mean).sum(axis=(1, 2, 3))
        settings = {key: attribute.value for key, attribute in conv.attributes.items()}
        yield Edit([sub, div, conv], op("Conv", sub.inputs[0], weights, bias, **settings))


def _before(node: ir.Node, op_type: str) -> ir.Node | None:
    producer = node.inputs[0].producer() if node.inputs[0] else None
    return producer if is_op(producer, op_type) else None
