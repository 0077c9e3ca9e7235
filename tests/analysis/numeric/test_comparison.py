import _thread
import threading

import numpy as np
import onnx
import pytest
from support import ENDLESS, noise, parse, run

import mowork
from mowork import Edit, op
from mowork.analysis.numeric.compare import compare
from mowork.analysis.numeric.evidence import Checker
from mowork.examples import picture
from mowork.runtime import Cancelled, Stop, session

CHAIN = "g (float[N, 8] x) => (float[N, 8] y) { [a] p = Tanh(x)  [b] q = Tanh(p)  [c] r = Tanh(q)  [d] y = Neg(r) }"


def scaling(**factors):
    """A rewrite that multiplies the named nodes' results, claiming to change nothing."""

    def scale(model):
        for name, factor in factors.items():
            node = model.node(name)
            yield Edit(node, op("Mul", node.outputs[0], factor))

    return scale


@pytest.fixture
def runs(monkeypatch):
    """The node count of each graph that ONNX Runtime is given."""
    sizes, opened = [], session.Session.__init__

    def counting(self, model, *runtime, **options):
        sizes.append(len(model.graph.node))
        opened(self, model, *runtime, **options)

    monkeypatch.setattr(session.Session, "__init__", counting)
    return sizes


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "identical"), (1.000001, "close"), (1.01, "diverged")])
def test_verdicts(factor, verdict):
    comparison = mowork.Workbench(parse(CHAIN)).enable(scaling(b=factor)).compare()
    assert comparison.verdict == verdict
    assert (comparison.first_divergence is None) == (verdict != "diverged")


def test_it_tells_introduced_error_from_error_that_flows_through():
    bench = mowork.Workbench(parse(CHAIN)).enable(scaling(a=1.0, b=1.05, c=1.0))
    comparison = bench.compare()
    first, errors = comparison.first_divergence, comparison.node_errors()
    assert (first.rewrite, first.site, first.op_type) == ("scale", "b", "Mul")
    assert [name for name, error in errors.items() if error.introduced > 1] == [first.node]
    assert errors["a"].carried == 0 and errors["d"].carried > 1
    assert bench.disable_match("scale", "b").compare().verdict == "identical"


def test_a_fault_that_the_outputs_hide_is_still_a_broken_promise():
    model = parse("g (float[8] x) => (float[8] y) { [a] p = Abs(x)  [b] y = Sign(p) }")
    comparison = mowork.Workbench(model).enable(scaling(a=2.0)).compare()
    assert comparison.verdict == "diverged" and comparison.outputs[0].error.identical


def test_a_change_on_purpose_cannot_hide_a_broken_step():
    bench = mowork.Workbench().enable("remove-preprocessor")
    assert bench.compare().verdict == "changed"
    assert bench.enable(scaling(**{"Head/pool": 1.001})).compare().first_divergence.rewrite == "scale"


def test_the_tolerance_changes_without_a_run(runs):
    bench = mowork.Workbench(parse(CHAIN)).enable(scaling(b=1.01))
    smallest = bench.compare().smallest_tolerance
    runs.clear()
    assert bench.compare(tolerance=smallest, search=False).verdict == "close"
    bench.tolerance = smallest * 0.8
    assert bench.compare().verdict == "diverged" and not runs
    assert bench.compare(tolerance=smallest).verdict == "close"
    with pytest.raises(mowork.MoworkError, match="A tolerance is a number"):
        bench.tolerance = float("nan")


def test_a_bit_equal_edit_runs_nothing_downstream_and_a_toggle_back_runs_nothing(runs):
    bench = mowork.Workbench(parse(CHAIN.replace("N,", "1,")))
    bench.compare()
    runs.clear()
    step = scaling(a=1.0)
    assert bench.enable(step).compare(search=False).verdict == "identical"
    assert runs == [1, 1, 5]  # The edit's input, the edit, and whether the result loads.
    bench.compare()
    runs.clear()
    bench.disable("scale").compare()
    bench.undo().compare()  # Enabling it again would call an own rewrite anew, in case it has changed.
    assert not runs


def test_a_near_tie_that_flips_stays_close_and_is_reported():
    model = parse("g (float[2] x) => (int64[1] y) { [a] p = Identity(x)  [best] y = ArgMax(p) }")
    bench = mowork.Workbench(model, {"x": np.float32([1, 1])}).enable(scaling(a=[1, 1.0000002]))
    comparison = bench.compare()
    assert (comparison.verdict, comparison.outputs[0].after.tolist()) == ("close", [1])
    assert any("near-tie" in note and "best" in note for note in comparison.notes)


def test_a_tiny_error_that_spoils_an_output_is_not_called_rounding():
    model = parse(
        "g (float[2] x) => (float[2] y) <float big = {1000}> { [a] p = Identity(x)  y = Sub(p, big) }"
    )
    comparison = (
        mowork.Workbench(model, {"x": np.float32([1000.1, 1000.2])}).enable(scaling(a=1.0001)).compare()
    )
    assert (comparison.verdict, comparison.first_divergence.site) == ("diverged", "a")


def test_it_finds_the_guilty_edit_among_several_in_one_body():
    model = parse("""g (float[4] x) => (float[4] y) <int64 n = {2}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[4] v) => (bool k, float[4] w) {
            k = Identity(c)  [a] p = Sin(v)  [b] q = Cos(p)  [c] w = Sin(q) }> }""")
    first = mowork.Workbench(model).enable(scaling(a=1.0, b=1.1, c=1.0)).compare().first_divergence
    assert (first.site, first.op_type) == ("b", "Mul")


def test_weak_evidence_is_named():
    constant = mowork.Workbench(parse("g (float[4] x) => (float[4] y) { y = Sub(x, x) }"))
    assert "same value everywhere" in constant.compare().notes[0]

    random = parse("g (float[4] x) => (float[4] y) { r = RandomNormalLike(x)  [a] y = Add(x, r) }")
    comparison = mowork.Workbench(random).enable(scaling(a=1.000001)).compare()
    assert comparison.verdict == "close" and "random numbers" in comparison.notes[0]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (
            parse("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }"),
            "does not know the operator Frobnicate",
        ),
        (parse("g (double[1] x) => (double[1] y) { y = Erf(x) }"), "has no Erf"),
        (parse("g (float[1] x) => (float[1] y) { y = Relu(x) }", opset=99), "opset 99 is too new"),
        (parse("g (float[1] x) => (float[1] y) { y = Relu(x) }", ir_version=99), "IR version 99 is too new"),
        (
            parse("g (float[1] x) => (float[?] y) { y = Expand(x, n) }", n=np.int64([2**42])),
            "more memory than",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_run_says_why_and_still_draws(model, reason):
    bench = mowork.Workbench(model)
    comparison = bench.compare()
    assert comparison.verdict == "not run" and reason in comparison.reason
    assert model.graph.node[0].op_type in bench.svg()


def test_an_edit_that_cannot_run_is_blamed():
    def needs_erf(model):
        yield Edit(model.node("a"), op("Identity", model.value("p")))
        yield Edit(model.node("b"), op("Erf", model.value("p")))

    model = parse("g (double[2] x) => (double[2] y) { [a] p = Neg(x)  [b] y = Abs(p) }")
    first = mowork.Workbench(model).enable(needs_erf).compare().first_divergence
    assert first.site == "b" and "has no Erf" in first.error.fault


def test_an_endless_loop_can_be_stopped_or_interrupted():
    bench = mowork.Workbench(parse(ENDLESS)).enable("relu1")
    with pytest.raises(Cancelled), Stop() as stop:
        threading.Timer(0.2, stop.request).start()
        bench.compare()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        bench.compare()
    for thread in threading.enumerate():
        if thread.name == "mowork-run":
            thread.join(30)
            assert not thread.is_alive()
    assert "relu1" in bench.recipe


@pytest.mark.parametrize("dtype", ["FLOAT16", "BFLOAT16"])
def test_narrow_types_inside_a_float32_model_widen_the_tolerance(dtype):
    to = getattr(onnx.TensorProto, dtype)
    model = parse(
        f"g (float[4096] x) => (float[4096] y) {{ [a] p = Sin(x)  h = Cast<to={to}>(p)  y = Cast<to=1>(h) }}"
    )
    bench = mowork.Workbench(model, {"x": noise(4096)}).enable(scaling(a=1.0001))
    assert bench.compare().verdict == "close"
    assert bench.tensor("h").before.dtype.name == dtype.lower()
    np.testing.assert_array_equal(bench.compare().outputs[0].after, run(bench.proto(), bench.feeds())["y"])


def test_sequences_in_and_out_of_a_graph_compare():
    model = parse("""g (float[4] x) => (seq(float[2]) s, float[4] y) <int64 two = {2}> {
        [a] p = Sin(x)  s = SplitToSequence(p, two)  t = Identity(s)  [b] y = ConcatFromSequence<axis=0>(t) }""")

    def rebuild(model):
        yield Edit(model.node("b"), op("ConcatFromSequence", model.value("t"), axis=0))

    assert mowork.Workbench(model).enable(rebuild).compare().verdict == "identical"
    assert mowork.Workbench(model).enable(scaling(a=1.000001)).compare().verdict == "close"


def test_an_edit_before_a_scan_and_a_scalar_of_text():
    model = parse("""g (float[2] s, float[3, 2] x, string t) => (float[2] y, float[3, 2] z, string u) {
        [a] p = Sin(x)  u = Identity(t)
        y, z = Scan(s, p) <num_scan_inputs = 1, body = b (float[] v, float[] w) => (float[] k, float[] m) {
            k = Add(v, w)  [b] m = Neg(k) }> }""")
    sample = {"s": noise(2), "x": noise(3, 2), "t": np.array("text", object)}
    assert mowork.Workbench(model, sample).enable(scaling(a=1.0, b=1.0)).compare().verdict == "identical"


def test_many_samples_show_the_worst():
    def clamp_early(model):
        yield Edit(model.node("a"), op("Tanh", op("Min", model.value("x"), 1)))

    samples = [{"x": np.full((1, 8), value, np.float32)} for value in (0.5, 1.5, 3, 0.2)]
    comparison = mowork.Workbench(parse(CHAIN), samples).enable(clamp_early).compare()
    assert [sample.verdict() for sample in comparison.samples] == [
        "identical",
        "diverged",
        "diverged",
        "identical",
    ]
    assert comparison.sample.name == "arrays 3" and comparison.verdict == "diverged"


def test_activations_stay_within_the_budget_and_give_the_same_answer():
    bench = (
        mowork.Workbench(sample=picture("blue square")).enable("relu1").enable(scaling(**{"Head/pool": 1.1}))
    )
    checker = Checker(memory_budget=40_000)
    tight = compare(checker, bench.state.history, bench.state.inputs.samples)
    assert tight.node_errors() == bench.compare().node_errors()
    assert 0 < checker.store.tensors.weight <= 20_000


def test_a_model_that_runs_only_optimised_gets_a_verdict(corpus):
    bench = mowork.Workbench(corpus / "detectors/ssd_fpn_padded/model.onnx", corpus / "photos/chelsea.png")
    comparison = bench.enable("remove-preprocessor", dtype="float32").compare()
    assert comparison.verdict in ("identical", "close")
    assert "optimisation on" in " ".join(comparison.notes)


@pytest.mark.parametrize("as_second_model", [False, True])
def test_taking_the_batch_for_one_is_caught(as_second_model):
    def flatten_as_reshape(model):
        yield Edit(model.node("a"), op("Reshape", model.value("x"), [1, -1]))

    model = parse("g (float[N, 3, 4] x) => (float[N, 12] y) { [a] p = Flatten(x)  y = Relu(p) }")
    bench = mowork.Workbench(model).enable(flatten_as_reshape)
    comparison = (mowork.Workbench(model, against=bench.proto()) if as_second_model else bench).compare()
    assert comparison.first_divergence.error.fault == "has shape [1, 36] instead of [3, 12]"


def test_a_detectors_boxes_are_also_compared_as_a_set(corpus):
    bench = mowork.Workbench(
        corpus / "detectors/ssdlite_pedestrian/model.onnx", corpus / "photos/astronaut.png"
    )
    assert "the best boxes match in 1 of 1" in " ".join(bench.enable("remove-preprocessor").compare().notes)


def test_mixing_the_items_of_a_batch_is_caught():
    right, wrong = (
        parse(
            f"g (float[N, 4] x) => (float[N, 4] y) {{ m = ReduceMax<axes={axes}>(z)  z = Mul(x, w)  y = Sub(x, m) }}",
            w=noise(4),
        )
        for axes in ([1], [0, 1])
    )
    assert mowork.Workbench(right, against=wrong).compare().verdict == "diverged"


def test_an_edit_cannot_excuse_itself_by_computing_in_float16():
    def narrow(model):
        wrong = op("Mul", model.value("p"), 1.01)
        yield Edit(model.node("a"), op("Cast", op("Cast", wrong, to=10), to=1))

    bench = mowork.Workbench(parse(CHAIN)).enable(narrow)
    assert bench.compare().verdict == "diverged"
    assert "brings in float16" in mowork.Workbench(parse(CHAIN), against=bench.proto()).compare().notes[0]


def test_a_sample_that_no_camera_could_give_is_no_fault_of_the_rewrite():
    bench = mowork.Workbench("example:classifier", {"image": noise(1, 3, 32, 32)}).enable("mean-std")
    comparison = bench.enable("input-format", dtype="uint8").compare()
    assert comparison.verdict == "changed" and "outside 0 to 255 are clamped" in comparison.reason
