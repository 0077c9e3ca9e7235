import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TRAPS, noise, parse, run

from mowork import Workbench

CONSTANTS = {
    "mean": np.float32([120, 110, 95]).reshape(3, 1, 1),
    "std": np.float32([60, 55, -50]).reshape(1, 3, 1, 1),
    "half": np.float32(0.5),
    "image": noise(1, 3, 6, 6) * 50,
    "w": noise(6, 3, 3, 3),
    "b": noise(6),
    "dot": noise(6, 3, 1, 1),
    "depthwise": noise(6, 1, 3, 3),
    "transposed": noise(3, 2, 3, 3),
    "bgr": np.array([2, 1, 0]),
    "rotate": np.array([1, -1, 0]),
    "border": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    "last": np.array([-1]),
    "beyond": np.array([-99]),
    "one": np.array([1]),
}
NORMALISE = "c = Sub(x, mean)  n = Div(c, std) "


def model(body, inputs="float[N, 3, 6, 6] x", outputs="float[?, ?, ?, ?] y", dtype=np.float32, **more):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {k: a.astype(dtype) if a.dtype.kind == "f" else a for k, a in CONSTANTS.items() if k in words}
    return parse(f"m ({inputs}) => ({outputs}) {{ {body} }}", **used | more)


def fold(source, tolerance=1e-5):
    """The operators left and the matches, after holding the result to the original."""
    bench = Workbench(source).enable("fold-preprocessing")
    assert not bench.state.history.steps[0].error
    after = bench.proto()
    onnx.checker.check_model(after, full_check=True)
    for batch in (1, 2) if bench.caller["x"].shape[0] == "N" else (1,):
        feeds = bench.feeds()
        x = np.random.default_rng(batch).integers(0, 256, (batch, *feeds["x"].shape[1:]))
        feeds["x"] = x.astype(feeds["x"].dtype)
        for old, new in zip(run(source, feeds).values(), run(after, feeds).values(), strict=True):
            np.testing.assert_allclose(new, old, atol=tolerance * np.abs(old).max(), rtol=0, strict=True)
    assert bench.set_sample(feeds).compare().verdict in ("identical", "close"), bench.compare()
    assert not Workbench(after).enable("fold-preprocessing").matches("fold-preprocessing").applied
    return " ".join(node.op_type for node in after.graph.node), repr(bench.matches("fold-preprocessing"))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (NORMALISE + "y = Conv(n, w)", "Conv"),
        (NORMALISE + "y = Conv<strides = [2, 1], dilations = [1, 2]>(n, w, b)", "Conv"),
        (NORMALISE + "y = Conv<pads = [0, 0, 0, 1]>(n, w, b)", "Sub Conv"),
        (NORMALISE + 'y = Conv<auto_pad = "SAME_LOWER">(n, w)', "Sub Conv"),
        (NORMALISE + 'y = Conv<auto_pad = "SAME_UPPER">(n, dot)', "Conv"),
        (NORMALISE + 'y = Conv<auto_pad = "SAME_UPPER", strides = [3, 3]>(n, w)', "Conv"),
        (NORMALISE + 'y = Conv<auto_pad = "VALID">(n, w)', "Conv"),
        (NORMALISE + "y = Conv<group = 3>(n, depthwise, b)", "Conv"),
        (NORMALISE + "r = Gather<axis = 1>(n, bgr)  y = Conv<group = 3>(r, depthwise)", "Gather Conv"),
        (
            NORMALISE + "r = Gather<axis = 1>(n, rotate)  y = ConvTranspose(r, transposed)",
            "Sub ConvTranspose",
        ),
        (NORMALISE + "y = ConvTranspose<group = 3>(n, transposed, b)", "Sub ConvTranspose"),
        (NORMALISE + "p = Pad(n, border)  y = Conv(p, w)", "Sub Pad Conv"),
        (NORMALISE + 'p = Pad<mode = "reflect">(n, border)  y = Conv(p, w)', "Pad Conv"),
        (NORMALISE + "p = Pad(n, border, half)  y = Conv(p, w)", "Sub Div Pad Conv"),
        (NORMALISE + "r = Relu(n)  y = Conv(r, w)", "Sub Div Relu Conv"),
        ("p = Pad(x, border)  c = Sub(p, mean)  y = Conv(c, w)", "Pad Conv"),
        ("c = Sub(x, image)  n = Mul(half, c)  y = Conv(n, w)", "Sub Conv"),
        ("n = Mul(x, image)  y = Conv(n, w)", "Mul Conv"),
        ("n = Sub(mean, x)  y = Conv(n, w)", "Conv"),
        ("p = Add(x, half)  n = Div(half, p)  y = Conv(n, w)", "Add Div Conv"),
        ("r = Slice(x, last, beyond, one, last)  y = Conv(r, w)", "Conv"),
        ("r, g, l = Split<axis = 1>(x)  k = Concat<axis = 1>(l, g, r)  y = Conv(k, w)", "Conv"),
        ("r = Gather<axis = 2>(x, bgr)  y = Conv(r, w)", "Gather Conv"),
        (NORMALISE + "p = Conv(n, w, b)  q = Conv(x, w, b)  y = Add(p, q)", "Conv Conv Add"),
        (
            NORMALISE + "s = Shape(n)  p = Conv(n, dot)  z = ConstantOfShape(s)  y = Concat<axis = 1>(p, z)",
            None,
        ),
    ],
)
def test_folds_what_is_exact(body, left):
    operators, _ = fold(model(body))
    assert operators == left or (left is None and not {"Sub", "Div"} & set(operators.split()))


def test_the_mean_folds_only_into_the_unpadded_conv():
    path = TRAPS / "preprocess_mean_before_padded_conv.onnx"
    operators, matches = fold(path)
    assert operators == "Sub Conv Conv Conv"
    assert "pads with zeros" in matches
    nodes = Workbench(path).enable("fold-preprocessing").proto().graph.node
    assert [node.output[0] for node in nodes if node.input[0] == "x"] == ["centred", "y_valid"]


def test_a_skip_connection_keeps_the_normalisation():
    operators, matches = fold(TRAPS / "preprocess_nhwc_with_skip.onnx")
    assert operators == "Sub Div Transpose Conv Add"
    assert "Add 'Add_y' also reads" in matches


def test_an_intermediate_output_keeps_what_makes_it():
    outputs = "float[?, ?, ?, ?] y, float[N, 3, 6, 6] c"
    assert fold(model(NORMALISE + "y = Conv(n, w)", outputs=outputs))[0] == "Sub Conv"


def test_bodies():
    inputs = "float[N, 3, 6, 6] x, bool k"
    branches = """If(k) <then_branch = t () => (float[?, ?, ?, ?] u) {{ {} }},
                         else_branch = e () => (float[?, ?, ?, ?] v) {{ v = Neg(x) }}>"""
    captured = (
        NORMALISE + "p = Conv(n, dot)  q = " + branches.format("u = Neg(n)") + " y = Concat<axis = 1>(p, q)"
    )
    assert "also reads" in fold(model(captured, inputs))[1]
    assert "applied" in fold(model("y = " + branches.format(NORMALISE + "u = Conv(n, w)"), inputs))[1]
    assert "in a body" in fold(model(NORMALISE + "y = " + branches.format("u = Conv(n, w)"), inputs))[1]


@pytest.mark.parametrize("inputs", ["float[N, 1, 6, 6] x", "float[N, 1, 1, 1] x"])
def test_a_constant_that_broadcasts_the_picture_stays(inputs):
    assert fold(model("c = Sub(x, image)  n = Div(c, std)  y = Conv(n, w)", inputs))[0] == "Sub Conv"
    assert fold(model(NORMALISE + "y = Conv(n, dot)", inputs))[0] == "Sub Conv"


def test_dropping_alpha_is_no_reversal():
    assert (
        fold(model("r = Gather<axis = 1>(x, bgr)  y = Conv(r, w)", "float[N, 4, 6, 6] x"))[0] == "Gather Conv"
    )


@pytest.mark.parametrize("overridable", ["float[6, 3, 3, 3] w", "float[1, 3, 1, 1] std"])
def test_overridable_initializers_stay(overridable):
    operators, matches = fold(model(NORMALISE + "y = Conv(n, w)", f"float[N, 3, 6, 6] x, {overridable}"))
    assert operators == "Sub Div Conv"
    assert "freeze_inputs" in matches


def test_ir3_and_old_pads():
    inputs = "float[N, 3, 6, 6] x, float[6, 3, 3, 3] w, float[1, 3, 1, 1] std, float[3, 1, 1] mean"
    body = NORMALISE + "p = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(n)  y = Conv(p, w)"
    assert fold(model(body, inputs, opset=8, ir_version=3))[0] == "Sub Pad Conv"


def test_float16_keeps_its_precision():
    def half(body, **weights):
        return model(body, "float16[N, 3, 6, 6] x", "float16[?, ?, ?, ?] y", np.float16, **weights)

    assert fold(half(NORMALISE + "y = Conv(n, w)"), 4e-3)[0] == "Sub Conv"
    tiny = (CONSTANTS["w"] * 1e-4).astype(np.float16)
    assert "range of float16" in fold(half(NORMALISE + "y = Conv(n, w)", w=tiny))[1]


def test_arithmetic_does_not_cross_a_cast():
    body = NORMALISE + "i = Cast<to = 6>(n)  f = Cast<to = 1>(i)  y = Conv(f, w)"
    assert "cannot move past" in fold(model(body))[1]


@pytest.mark.parametrize(("pads", "left"), [(1, "Cast Transpose Sub Conv"), (0, "Cast Transpose Conv")])
def test_the_camera_job(pads, left, tmp_path):
    source = model(f"y = Conv<pads = {[pads] * 4}>(x, w)")
    bench = Workbench(source, preprocessing="imagenet").enable("mean-std").enable("fold-preprocessing")
    bench.enable("input-format", dtype="uint8", layout="NHWC", reverse_channels=True).save(
        tmp_path / "m.onnx"
    )
    assert " ".join(node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node) == left
    frames = np.random.default_rng(0).integers(0, 256, (2, 6, 6, 3), np.uint8)
    x = (frames[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = run(source, {"x": x.transpose(0, 3, 1, 2).astype(np.float32)})["y"]
    np.testing.assert_allclose(run(tmp_path / "m.onnx", {"x": frames})["y"], expected, atol=2e-5)
    assert bench.compare().verdict == "close"


LINKS = [
    "Sub({}, mean)",
    "Sub(mean, {})",
    "Add(half, {})",
    "Div({}, std)",
    "Mul(half, {})",
    "Gather<axis = 1>({}, rotate)",
    "Gather<axis = -3>({}, bgr)",
    "Pad({}, border)",
    "Pad({}, border, half)",
    'Pad<mode = "edge">({}, border)',
    "Transpose<perm = [0, 1, 3, 2]>({})",
    "Cast<to = 1>({})",
]
CONVS = [
    "Conv({}, w)",
    "Conv<pads = [1, 1, 1, 1]>({}, w, b)",
    "Conv<group = 3>({}, depthwise)",
    "ConvTranspose({}, transposed)",
]


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from(LINKS), max_size=6), st.sampled_from(CONVS), st.sampled_from(CONVS), st.data()
)
def test_any_row_of_links_keeps_its_values(links, first, second, data):
    names = ["x", *(f"t{index}" for index in range(len(links)))]
    body = "  ".join(
        f"{new} = {link.format(old)}" for link, old, new in zip(links, names, names[1:], strict=False)
    )
    body += f"  y = {first.format(names[-1])}  z = {second.format(data.draw(st.sampled_from(names)))}"
    operators, _ = fold(model(body, outputs="float[?, ?, ?, ?] y, float[?, ?, ?, ?] z"), 1e-4)
    assert len(operators.split()) <= len(links) + 2
