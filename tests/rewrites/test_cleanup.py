import numpy as np
import pytest
from contract import count, hold, operators, reasons
from support import noise, parse, run

import mowork


def graph(body, outputs="float[N, 3, 4] y", inputs="", constants="", **settings):
    constants = f"<{constants}>" if constants else ""
    return parse(f"g (float[N, 3, 4] x{inputs}) => ({outputs}) {constants} {{ {body} }}", **settings)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Identity(x) b = Identity(a) y = Relu(b)", ["Relu"]),
        ("a = Relu(x) b = Identity(a) y = Identity(b)", ["Relu"]),
        ("a = Identity(x) y = Identity(a)", ["Identity"]),
        ("a = Cast <to = 1> (x) b = Concat <axis = 0> (a) y = Relu(b)", ["Relu"]),
        ("a = Cast <to = 10> (x) y = Cast <to = 1> (a)", ["Cast", "Cast"]),
        ("a = Transpose <perm = [0, 1, 2]> (x) y = Relu(a)", ["Relu"]),
        ("a = Transpose(x) b = Transpose(a) y = Relu(b)", ["Relu"]),
        ("a = Transpose(x) y = Transpose <perm = [2, 1, 0]> (a)", ["Identity"]),
        (
            "a = Transpose <perm = [1, 2, 0]> (x) b = Identity(a) y = Transpose <perm = [2, 0, 1]> (b)",
            ["Identity"],
        ),
        ("a = Transpose(x) b = Transpose(a) c = Transpose(b) d = Transpose(c) y = Neg(d)", ["Neg"]),
        ("a = Dropout(x) y = Relu(a)", ["Relu"]),
        ("a, mask = Dropout(x) y = Relu(a)", ["Relu"]),
        ("a = Neg(x) b = Abs(a) c = Exp(a) y = Relu(x)", ["Relu"]),
        ("a, b = Split <axis = 2> (x) y = Concat <axis = 2> (a, a)", ["Split", "Concat"]),
    ],
)
def test_what_is_left(body, expected):
    assert operators(hold(graph(body), "cleanup")) == expected


def test_transposes_that_do_not_cancel_become_one():
    body = "a = Transpose <perm = [1, 2, 0]> (x) y = Transpose <perm = [1, 2, 0]> (a)"
    assert operators(hold(graph(body, "float[4, N, 3] y"), "cleanup")) == ["Transpose"]
    assert count(hold(graph(body, "float[4, N, 3] y, float[3, 4, N] a"), "cleanup"), "cleanup") == 0


def test_a_transpose_with_another_reader_stays_for_it():
    model = graph("a = Transpose(x) b = Transpose(a) y = Neg(b)", "float[N, 3, 4] y, float[4, 3, N] a")
    assert operators(hold(model, "cleanup")) == ["Transpose", "Neg"]


def test_sizes_are_worked_out_once():
    def flatten(key, x, index):
        return f"""i{key} = Constant <value_ints = [{index}]> () s{key} = Shape({x}) n{key} = Gather(s{key}, i{key})
            t{key} = Concat <axis = 0> (n{key}, rest) {key} = Reshape({x}, t{key})"""

    body = " ".join([flatten("a", "x", 0), flatten("b", "x", 0), flatten("c", "x", 1)])
    bench = hold(
        graph(body, "float[?, ?] a, float[?, ?] b, float[?, ?] c", "", "int64[1] rest = {-1}"), "cleanup"
    )
    assert [operators(bench).count(kind) for kind in ("Shape", "Gather", "Concat", "Reshape")] == [1, 2, 2, 3]


def test_an_output_s_stale_shape_does_not_spread_to_other_readers():
    body = "r = Relu(x) y = Identity(r) z = Shape(r)"
    bench = hold(graph(body, "float[1, 3, 4] y, int64[3] z"), "cleanup")
    assert run(bench.proto(), {"x": noise(5, 3, 4)}, optimise=True)["z"][0] == 5
    assert count(hold(graph(body, "float[N, 3, 4] y, int64[3] z"), "cleanup"), "cleanup") == 1


def test_outputs_keep_their_names_and_order():
    body = "r = Relu(x) b = Identity(r) a = Identity(r) c = Identity(a) d = Neg(b)"
    bench = hold(graph(body, ", ".join(f"float[N, 3, 4] {key}" for key in "abcd")), "cleanup")
    assert operators(bench) == ["Relu", "Identity", "Identity", "Neg"]
    assert "an output needs a name of its own" in reasons(bench, "cleanup")


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        ("y = Dropout <seed = 3> (x, ratio, yes)", "", "training mode"),
        ("y = Dropout <seed = 3> (x, ratio, flag)", "", "training mode"),
        ("y, mask = Dropout(x, ratio)", ", bool[N, 3, 4] mask", "mask is needed"),
    ],
)
def test_dropout_that_does_something(body, outputs, reason):
    model = graph(body, "float[N, 3, 4] y" + outputs, ", bool flag", "float ratio = {0.5}, bool yes = {1}")
    bench = hold(model, "cleanup")
    assert operators(bench) == ["Dropout"]
    assert reason in reasons(bench, "cleanup")


BRANCHES = """
    captured = Neg(x)
    only_for_dead = Abs(x)
    same = Identity(captured)
    y = If(flag) <
      then_branch = a () => (float[N, 3, 4] t) <float spare = {1}> { dead = Exp(only_for_dead) t = Identity(same) },
      else_branch = b () => (float[N, 3, 4] e) { inner = Relu(x) e = Identity(inner) }>
    unread = If(flag) <
      then_branch = c () => (float[N, 3, 4] u) { v = Sin(x) w = Cos(x) u = Identity(v) },
      else_branch = d () => (float[N, 3, 4] z) { z = Identity(only_for_dead) }>"""


def test_bodies_are_cleaned_and_what_they_capture_stays():
    bench = hold(graph(BRANCHES, inputs=", bool flag"), "cleanup")
    assert operators(bench) == ["Neg", "If", "Identity", "Relu"]
    assert not any(body.initializers for body in bench.state.history.current.graphs)


def test_a_loop_keeps_its_interface():
    body = """y, stack = Loop(two, yes, x) <body = b (int64 i, bool go, float[N, 3, 4] v)
        => (bool on, float[N, 3, 4] next, float[N, 3, 4] each) {
        on = Identity(go) sum = Add(v, x) next = Identity(sum) each = Identity(sum) }>"""
    model = graph(body, "float[N, 3, 4] y, float[2, N, 3, 4] stack", "", "int64 two = {2}, bool yes = {1}")
    assert operators(hold(model, "cleanup")) == ["Loop", "Identity", "Add", "Identity"]


def test_functions_are_cleaned_and_uncalled_ones_go():
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    model = parse(f"""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[N] x) => (float[N] y) {{ y = local.Used(x) dead = local.Outer(x) }}
        {header} Used (a) => (b) {{ c = Identity(a) d = Neg(c) unread = Abs(c) b = local.Copy(d) }}
        {header} Copy (a) => (b) {{ b = Identity(a) }}
        {header} Outer (a) => (b) {{ b = local.Inner(a) }}
        {header} Inner (a) => (b) {{ unread = Abs(a) b = Exp(a) }}""")
    bench = hold(model, "cleanup")
    assert [function.name for function in bench.proto().functions] == ["Used", "Copy"]
    assert operators(bench) == ["Used", "Neg", "Copy", "Identity"]
    assert "Exp" in [node.op_type for node in bench.diff().removed]


DEFAULTS = {
    "inputs": ", float k, float spare",
    "constants": "float k = {2}, float spare = {3}, float old = {4}",
}


def test_defaults_stay_inputs_unless_frozen():
    model = graph("y = Mul(x, k)", **DEFAULTS)
    bench = hold(model, "cleanup", feeds=[{"x": noise(1, 3, 4), "k": np.array(5, np.float32)}])
    assert [tensor.name for tensor in bench.proto().graph.initializer] == ["k", "spare"]
    assert "freeze_inputs=True" in reasons(bench, "cleanup")
    frozen = hold(model, "cleanup", freeze_inputs=True).proto().graph
    assert ([value.name for value in frozen.input], [t.name for t in frozen.initializer]) == (["x"], ["k"])


def test_freezing_a_default_that_the_sample_overrides_is_a_change():
    sample = {"x": noise(1, 3, 4), "k": np.array(5, np.float32)}
    bench = mowork.Workbench(graph("y = Mul(x, k)", **DEFAULTS), sample).enable("cleanup", freeze_inputs=True)
    assert bench.compare().verdict == "changed"
    bench.disable_match("cleanup", "k")
    assert bench.compare().verdict == "identical"
    np.testing.assert_array_equal(run(bench.proto(), bench.feeds())["y"], sample["x"] * 5)


def test_in_ir_3_an_unused_initializer_takes_its_input_along():
    model = graph(
        "y = Mul(x, k)", "float[N, 3, 4] y", ", float k, float old", "float k = {2}, float old = {4}"
    )
    model.ir_version, model.opset_import[0].version = 3, 8
    assert [value.name for value in hold(model, "cleanup").proto().graph.input] == ["x", "k"]


def test_an_unused_input_is_part_of_the_interface():
    model = graph("dead = Neg(other) y = Relu(x)", inputs=", float[2] other")
    assert len(hold(model, "cleanup").proto().graph.input) == 2


def test_a_site_that_is_switched_off_stays():
    bench = mowork.Workbench(graph("[a] a = Identity(x) [b] b = Identity(a) [dead] d = Neg(b) y = Relu(b)"))
    bench.enable("cleanup").disable_match("cleanup", "a").disable_match("cleanup", "dead")
    assert operators(bench) == ["Identity", "Neg", "Relu"]
