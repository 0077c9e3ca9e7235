import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run
from tiny_models import f32, model, noise

from mowork.analysis.search.intervals import Interval, Intervals
from mowork.graph import load

STEPS = [
    *(
        f"{kind}(a)"
        for kind in ("Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Floor", "Erf", "Softmax", "HardSwish")
    ),
    *(f"{kind}(a, b)" for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Mean")),
    *(
        "Mul(a, a)",
        "Pow(a, two)",
        "Clip(a, less, two)",
        "MatMul(a, w)",
        "LayerNormalization(a, row)",
        "Div(a, two)",
    ),
    *("Reciprocal(a)", "CumSum(a, axis)", "Transpose(a)", "Trilu(a)"),
]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=1, max_size=5), st.floats(-4, 4)
)
def test_no_run_leaves_the_intervals(steps, low):
    lines = [
        f"t{i + 1} = "
        + step.replace("(a", f"(t{i}").replace(" a)", f" t{i})").replace(" b)", f" t{other % (i + 1)})")
        for i, (step, other) in enumerate(steps)
    ]
    outputs = ", ".join(f"float[4,4] t{i + 1}" for i in range(len(steps)))
    weights = {"two": f32(2), "less": f32(-1), "w": noise(4, 4), "row": noise(4), "axis": np.int64(1)}
    built = model(f"(float[4,4] t0) => ({outputs}) {{{' '.join(lines)}}}", **weights)
    intervals = Intervals(load(built), {"t0": Interval(float(f32(low)), float(f32(low + 3)))})
    for key, values in run(
        built, {"t0": np.clip(noise(4, 4, scale=3) + f32(low), f32(low), f32(low + 3))}
    ).items():
        least, most = intervals[key]
        finite = values[np.isfinite(values)].astype(float)
        assert (finite >= least - 1e-3 * (1 + abs(least))).all() and (
            finite <= most + 1e-3 * (1 + abs(most))
        ).all()


def test_integers_that_wrap_may_be_anything():
    built = load(model("(uint8[4] x) => (int8[4] y) {y = Cast<to = 3>(x)}"))
    assert Intervals(built, {"x": Interval(0, 255)})["y"] == (-128, 127)
    assert Intervals(built, {"x": Interval(0, 100)})["y"] == (0, 100)
