"""What the verdict says of its own evidence must be true."""

import numpy as np
from support import noise, parse

import mowork


def test_a_saturated_softmax_gets_no_absurd_figure():
    model = parse(
        "g (float[1, 2] x) => (float[1, 2] y) { z = MatMul(x, w)  y = Softmax(z) }",
        w=np.float32([[30.1, -30.1], [0.3, 0.7]]),
    )
    samples = [{"x": np.float32([[first, 1]])} for first in (1, 9)]
    result = mowork.Workbench(model, samples).enable("float16").compare(search=False)
    assert 150 < result.quality.outputs["y"].sqnr < np.inf
    assert "SQNR over 150 dB, cosine 1 over all samples; on the worst, " in str(result)


def test_a_model_that_did_not_run_is_not_said_to_be_tried():
    model = parse("""<ir_version: 8, opset_import: ["": 17, "own": 1]>
    g (float[2] x) => (float[2] y) { a = Relu(x)  b = Identity(a)  y = own.Unknown(b) }""")
    result = mowork.Workbench(model).enable("cleanup").compare()
    assert result.verdict == "not run"
    assert result.tried.startswith("The whole model did not run on a made-up input.")
    several = mowork.Workbench(model, [{"x": noise(2)}] * 2).enable("cleanup").compare(search=False)
    assert several.tried == "The whole model did not run on any of 2 samples."


def test_outputs_saved_beside_their_inputs_get_no_note(tmp_path):
    x = noise(2)
    np.savez(tmp_path / "both.npz", x=x, y=-x)
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    result = mowork.Workbench(model, against=tmp_path / "both.npz").compare()
    assert result.verdict == "identical" and not result.notes
