"""What the engine gives a rewrite that is declared lossy."""

import numpy as np
import onnx

from mowork import Edit, Workbench, catalogue, op

MODEL = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) {[a] h = Abs(x) [b] y = Abs(h)}'
)


def sample(value):
    return {"x": np.full(4, value, np.float32)}


def clamping(seen):
    def clamp(model, samples):
        top = samples.once("top", lambda: seen.append(samples.made_up) or max(s["x"].max() for s in samples))
        for node in model.nodes("Abs"):
            yield Edit(node, op("Clip", op("Abs", node.inputs[0]), 0, float(top)), note=f"up to {top:g}")

    return catalogue.declare(clamp, {}, lossy=True)


def test_it_measures_once_for_each_set_of_samples():
    seen = []
    bench = Workbench(MODEL, [sample(1), sample(3)]).enable(clamping(seen))
    assert bench.state.history.commits[0].lossy
    assert bench.disable_match("clamp", "a").matches("clamp")[1].note == "up to 3" and seen == [()]
    bench.sample = sample(5)
    assert bench.matches("clamp")[1].note == "up to 5"
    bench.sample = None
    assert bench.matches("clamp") and seen == [(), (), ("x",)]


def test_a_switch_that_is_off_does_not_measure():
    def clamp(model, samples):
        yield Edit(model.node("a"), op("Clip", model.value("x"), 0, float(samples[0]["x"].max())))

    bench = Workbench(MODEL)
    bench.offer(catalogue.declare(clamp, {}, lossy=True))
    assert "once it is switched on" in bench.matches("clamp")[0].note
