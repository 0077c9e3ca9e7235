"""Models, pictures and two wrong rewrites, made for the lessons."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from mowork.api import Workbench
from mowork.engine import Edit, op, rewrite
from mowork.examples import EXAMPLES, picture
from mowork.examples.models import parse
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
    return parse(f"transposes (float[4, 4, 4] x) => ({outputs}) {{ {nodes} }}")


def dusk(label: str) -> np.ndarray:
    """A picture with a quarter of the usual contrast."""
    return picture(label) // 4 + 86


def rms_norm(x: Sequence[float], epsilon: float = 1e-5) -> Workbench:
    """x / √(mean(x²) + epsilon), with these eight numbers as the sample."""
    model = parse(f"""rms_norm (float[1, 8] x) => (float[1, 8] y) <float epsilon = {{{epsilon:f}}}> {{
        ["square"] squares = Mul (x, x)
        ["mean"] power = ReduceMean <axes = [1]> (squares)
        ["add"] padded = Add (power, epsilon)
        ["root"] rms = Sqrt (padded)
        ["divide"] y = Div (x, rms)
    }}""")
    return Workbench(model, np.array([x], np.float32))


def activations() -> onnx.ModelProto:
    """Softsign in `a` and `b` and Softplus in `e` and `f`, beside near misses."""
    outputs = ", ".join(f"float[1, 8] {key}" for key in "abcdefg")
    return parse(f"""activations (float[1, 8] x, float[1, 8] z) => ({outputs})
        <float one = {{1}}, float two = {{2}}> {{
        ["a/Abs"] a1 = Abs (x)  ["a/Add"] a2 = Add (one, a1)  ["a/Div"] a = Div (x, a2)
        ["b/Abs"] b1 = Abs (x)  ["b/Add"] b2 = Add (b1, one)  ["b/Reciprocal"] b3 = Reciprocal (b2)
        ["b/Mul"] b = Mul (b3, x)
        ["c/Abs"] c1 = Abs (x)  ["c/Add"] c2 = Add (two, c1)  ["c/Div"] c = Div (x, c2)
        ["d/Abs"] d1 = Abs (z)  ["d/Add"] d2 = Add (one, d1)  ["d/Div"] d = Div (x, d2)
        ["e/Exp"] e1 = Exp (x)  ["e/Add"] e2 = Add (one, e1)  ["e/Log"] e = Log (e2)
        ["f/Exp"] f1 = Exp (z)  ["f/Add"] f2 = Add (f1, one)  ["f/Log"] f = Log (f2)
        ["g/Exp"] g1 = Exp (x)  ["g/Add"] g2 = Add (two, g1)  ["g/Log"] g = Log (g2)
    }}""")


@rewrite(own=True)
def naive_relu1(model: Snapshot) -> Iterator[Edit]:
    """Any Min with any Max is Relu1

    Wrong on purpose, for teaching: it does not look at the bounds.
    """
    for second in model.nodes("Min", "Max"):
        for first in second.predecessors():
            x = next(value for value in first.inputs if model.constant(value) is None)
            yield Edit([first, second], op("Clip", x, -1, 1), label="Relu1")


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
