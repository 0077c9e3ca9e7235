import numpy as np
import pytest
from support import noise, parse, run

from mowork import MoworkError, Runtime, Workbench
from mowork.graph import saving
from mowork.runtime import Session, subgraph
from mowork.runtime.session import installed_providers

OPTIMISED = Runtime(optimize=True)


def chain(length, at):
    """The optimiser turns (1 / x) * y into y / x, which does not overflow."""
    lines = [f"t{i + 1} = Neg(t{i})" for i in range(length)]
    lines[at] = f"r = Div(one, t{at}) t{at + 1} = Mul(r, small)"
    text = f"g (float[4] t0) => (float[4] t{length}) {{{' '.join(lines)}}}"
    return parse(text, one=np.float32(1), small=np.full(4, 1e-10, np.float32))


TINY = {"t0": np.array([1e-39, 1, 2, 3], np.float32)}


@pytest.mark.parametrize("at", [0, 17, 39])
def test_a_fusion_is_found_in_few_runs_that_leave_it_whole(at, monkeypatch):
    model, asked = chain(40, at), []
    assert run(model, TINY)["t40"][0] != run(model, TINY, optimise=True)["t40"][0]

    def counting(proto, runtime, **options):
        asked.extend([len(proto.graph.output)] * runtime.optimize)
        return Session(proto, runtime, **options)

    monkeypatch.setattr(subgraph, "Session", counting)
    bench = Workbench(model, TINY, against=OPTIMISED)
    found = bench.compare().first_divergence
    assert (found.tensor, found.op_type, len(found.group)) == (f"t{at + 1}", "Mul", 2)
    assert len(asked) <= 12 and max(asked) == 1
    assert np.isinf(bench.tensor(found.tensor).before[0]) and np.isfinite(bench.tensor(found.tensor).after[0])


def test_rounding_is_close_and_a_tolerance_of_zero_finds_where_it_begins():
    model = parse(
        "g (float[1,3,8,8] x) => (float[1,4,8,8] y) {a = Neg(x) c = Conv(a, w) b = BatchNormalization(c, p, p, p, p)"
        " y = Neg(b)}",
        w=noise(4, 3, 1, 1),
        p=np.abs(noise(4)),
    )
    bench = Workbench(model, against="Runtime: optimised")
    assert bench.compare().verdict == "close" and bench.compare().cpu_nodes is None
    assert bench.compare(tolerance=0).first_divergence.tensor in ("c", "b")
    assert bench.enable("fold-batchnorm").compare().verdict == "close"


def test_a_near_tie_is_no_fault():
    model = parse(
        "g (float[400] x) => (float[400] y) {r = Div(one, x) m = Mul(r, k) f = Floor(m) y = Neg(f)}",
        one=np.float32(1),
        k=np.full(400, 41, np.float32),
    )
    feeds = {"x": np.concatenate([[41], np.abs(noise(399)) + 1]).astype(np.float32)}
    assert run(model, feeds)["y"][0] != run(model, feeds, optimise=True)["y"][0]
    result = Workbench(model, feeds, against=OPTIMISED).compare()
    assert result.verdict == "close" and "near-tie" in result.notes[0]


@pytest.mark.parametrize(
    ("against", "words"),
    [
        (Runtime(["NoSuchExecutionProvider"]), "NoSuch"),
        ("runtime:nosuch", "nosuch"),
        (Runtime(), "Both sides"),
    ],
)
def test_a_missing_provider_or_the_same_runtime_is_an_error(against, words):
    with pytest.raises(MoworkError, match=words):
        Workbench(chain(2, 0), against=against)


@pytest.mark.parametrize(("taken", "verdict"), [(0, "not run"), (1, "identical")])
def test_the_nodes_left_to_the_cpu_are_named(taken, verdict, monkeypatch):
    # It is in ONNX Runtime's standard build, and takes no standard operator.
    provider = next(name for name in installed_providers() if name != "CPUExecutionProvider")
    model = parse("g (float[4] x) => (float[4] y) {[a] t = Neg(x) [b] y = Abs(t)}")
    assigned = [(provider if taken else "CPUExecutionProvider", "a"), ("CPUExecutionProvider", "b")]
    monkeypatch.setattr(Session, "assigned_nodes", lambda _: assigned)
    result = Workbench(model, against=Runtime([provider])).compare()
    assert result.verdict == verdict and result.cpu_nodes == (("b",) if taken else None)
    assert ("left to the CPU: b." if taken else "took none of the nodes") in repr(result)


def test_another_provider_refuses_a_model_that_is_too_large_and_raises_no_alarm(monkeypatch):
    monkeypatch.setattr(saving, "_PROTOBUF_LIMIT", 1)
    monkeypatch.setattr(Runtime, "check_installed", lambda _: None)
    result = Workbench(chain(3, 1), TINY, against=Runtime(["CUDAExecutionProvider"])).compare()
    assert result.verdict == "not run" and "the limit for CUDAExecutionProvider" in result.reason


def test_the_optimiser_gets_large_weights_from_memory_and_gives_what_it_would_from_a_file(monkeypatch):
    text = "g (float[1,64] x) => (float[1,64] y, float[64,64] u) {h = MatMul(x, w) y = Add(h, b)}"
    model, feeds = parse(text, w=noise(64, 64), b=noise(64), u=noise(64, 64, seed=1)), {"x": noise(1, 64)}
    sent = []

    def recording(proto, runtime, **options):
        sent.extend(tensor.name for tensor in proto.graph.initializer if tensor.raw_data and runtime.optimize)
        return Session(proto, runtime, **options)

    monkeypatch.setattr(subgraph, "Session", recording)
    outputs = Workbench(model, feeds, against=OPTIMISED).compare(search=False).outputs
    assert "b" in sent and "w" not in sent
    np.testing.assert_array_equal(outputs[0].after, run(model, feeds, optimise=True)["y"])
