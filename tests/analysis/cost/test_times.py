"""Timing in the real runtime. No test depends on how long anything takes."""

import json
import tempfile

import numpy as np
import pytest
from onnx.helper import make_graph, make_node
from support import ENDLESS, parse
from tiny_models import model, noise

import mowork
from mowork import profiling
from mowork.analysis.cost import counts, times
from mowork.analysis.cost.kernels import map_kernels
from mowork.cli import main
from mowork.runtime import Cancelled, Stop

BLOCK = model(
    """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
        a = Conv(x, w) n = BatchNormalization(a, v, v, v, v) r = Relu(n)
        t = Transpose<perm=[1,0,2,3]>(w) b = Conv(r, t) s = Add(b, r) o = Relu(s) y = Conv(o, w)}""",
    w=noise(16, 16, 1, 1),
    v=np.ones(16, "f"),
)


def test_fused_kernels_are_traced_to_their_nodes_and_add_up():
    profile = mowork.Workbench(BLOCK).enable("fold-batchnorm").profile(seconds=0.01)
    nodes = profile.before.nodes
    assert nodes["n_a"].fused_with == ("n_n", "n_r") and profile.after.nodes["n_r"].fused_with
    assert nodes["n_t"].seconds == 0 and nodes["n_y"].fused_with == ()
    assert nodes["n_a"].seconds / nodes["n_r"].seconds == pytest.approx(32)
    for side in profile.sides:
        assert sum(node.seconds for node in side.nodes.values()) == pytest.approx(side.seconds)
        assert side.timing.low <= side.seconds <= side.timing.high
    assert profile.before.flops - profile.after.flops == 2 * 16 * 64


def test_blocked_kernels_are_traced_on_any_processor():
    def blocked(operator, inputs, output, name, **attributes):
        return make_node(operator, inputs, [output], name, domain="com.microsoft.nchwc", **attributes)

    kernels = [
        blocked("ReorderInput", ["x"], "t0", "in"),
        blocked("Conv", ["t0", "w0", "b0"], "t1", "r_nchwc", activation="Relu"),
        blocked("Conv", ["t1", "w1", "", "t1"], "t2", "b_nchwc", activation="Relu"),
        blocked("Conv", ["t2", "w2"], "t3", "y_nchwc"),
        blocked("ReorderOutput", ["t3"], "y", "out"),
    ]
    first, second = ["n_a", "n_n", "n_r"], ["n_b", "n_s", "n_o"]
    found = map_kernels(mowork.Workbench(BLOCK).state.original, make_graph(kernels, "g", [], []))
    assert found == {"in": first, "r_nchwc": first, "b_nchwc": second, "y_nchwc": ["n_y"], "out": ["n_y"]}


def test_a_loop_includes_its_body_and_a_call_its_function():
    built = model(
        """(float[4] x) => (y) {
            z = Loop(n, , x) <body = turn (int64 i, bool go, float[4] a) => (bool more, float[4] b) {
                more = Identity(go) [inner] b = Sin(a)}>
            y = l.Wave(z)}
        <domain: "l", opset_import: ["": 17]> Wave (p) => (q) {[first] c = Cos(p) q = HardSwish(c)}""",
        n=np.int64(5),
    )
    found = mowork.Workbench(built).profile(seconds=0.01).after
    assert 0 < found.nodes["inner"].seconds < found.nodes["n_z"].seconds
    assert found.nodes["n_z"].seconds + found.nodes["n_y"].seconds == pytest.approx(found.seconds)
    assert found.nodes["first"].seconds is None


def test_timing_an_endless_model_ends(monkeypatch):
    monkeypatch.setattr(counts, "BODY_SECONDS", 0.1)
    monkeypatch.setattr("mowork.runtime.control._LOOP_SECONDS", 0.5)
    monkeypatch.setattr(times, "time_limit_for", lambda _: 1)
    found = mowork.Workbench(parse(ENDLESS), {"x": noise(1)}).profile().after
    assert found.seconds is None and "did not end" in found.failure


def test_a_stopped_timing_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    state = mowork.Workbench(BLOCK).state
    with pytest.raises(Cancelled), Stop() as stop:
        profiling.timed(state, progress=lambda done: done and stop.request())
    assert profiling.latest(state) is None and not list(tmp_path.iterdir())


def test_a_report_times_a_large_model_only_if_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "SMALL_FLOPS", 10)
    bench = mowork.Workbench(BLOCK)
    page = bench.report(tmp_path / "a.html").read_text("utf-8")
    assert "Peak activations" in page and "Time, median" not in page
    bench.profile(seconds=0.01)
    assert "Time, median" in bench.report(tmp_path / "b.html").read_text("utf-8")


@pytest.mark.parametrize("options", [{"seconds": -1}, {"seconds": "3"}, {"threads": 0}, {"threads": 1.5}])
def test_bad_settings_are_named(options):
    with pytest.raises(mowork.MoworkError, match=next(iter(options))):
        mowork.Workbench(BLOCK).profile(**options)


def test_the_command_gives_text_and_json(tmp_path, capsys):
    (path := tmp_path / "block.onnx").write_bytes(BLOCK.SerializeToString())
    command = ["profile", str(path), "--apply", "fold-batchnorm", "--seconds", "0.01", "--threads", "1"]
    assert main([*command, "--json", str(tmp_path / "cost.json")]) == 0
    data = json.loads((tmp_path / "cost.json").read_text("utf-8"))
    assert data["before"]["nodes"]["n_a"]["flops"] == 2 * 16 * 16 * 64
    assert f"Time: {data['change']['verdict']}" in capsys.readouterr().out


def test_a_quantised_kernel_stands_for_the_quantisers_on_both_sides_of_its_node():
    built = model(
        """(uint8[1,4,8,8] x) => (uint8[1,4,8,8] y) {
            v = DequantizeLinear(w, s, z) d = DequantizeLinear(x, s, z) a = Conv(d, v) r = Relu(a)
            q = QuantizeLinear(r, s, z) e = DequantizeLinear(q, s, z) b = Conv(e, v) y = QuantizeLinear(b, s, z)}""",
        w=np.ones((4, 4, 1, 1), "B"),
        s=np.float32(0.5),
        z=np.uint8(0),
    )
    nodes = mowork.Workbench(built).profile(seconds=0.01).after.nodes
    assert (nodes["n_a"].fused_with, nodes["n_b"].fused_with) == (("n_d", "n_r", "n_q"), ("n_e", "n_y"))
