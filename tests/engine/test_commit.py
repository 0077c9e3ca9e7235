"""What the engine does for every edit, whichever rewrite made it."""

import numpy as np
import onnx
import pytest
from support import noise, parse, run

from mowork import graph
from mowork.engine import Change, Constant, Edit, Input, op
from mowork.engine.callers import original_caller
from mowork.engine.commit import commit
from mowork.errors import MoworkError
from mowork.graph.saving import to_proto

PLAIN = "g (float[2, 4] x) => (float[2, 4] y) { [first] a = Neg(x) [last] y = Abs(a) }"


def apply(model, *makers):
    before = graph.load(model)
    edits = {f"site{index}": make(before) for index, make in enumerate(makers)}
    done = commit(before, original_caller(before), "test", edits)
    onnx.checker.check_model(proto := to_proto(done.after), full_check=True)
    return done, proto


def replacing(tensor, expression, **options):
    def make(model):
        old = model.value(tensor)
        return Edit([old.producer()] if old.producer() else [], {old: expression(model.value)}, **options)

    return make


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 7), (4, 9), (6, 11), (7, 13), (8, 18)])
def test_one_spelling_serves_every_opset(ir_version, opset):
    def expression(value):
        widened = op("Unsqueeze", op("Clip", value("x"), None, 0.5), [0])
        return op("Mul", op("ReduceMax", widened, [0], keepdims=0), 2)

    _, proto = apply(parse(PLAIN, opset, ir_version), replacing("y", expression))
    x = noise(2, 4)
    np.testing.assert_array_equal(run(proto, {"x": x})["y"], np.minimum(x, 0.5) * 2)


def test_plain_numbers_take_the_type_beside_them():
    def expression(value):
        whole = op("Add", op("Cast", value("x"), to=onnx.TensorProto.INT32), 3)
        nested = op("Mul", op("Relu", op("Cast", whole, to=onnx.TensorProto.DOUBLE)), 2)
        return op("Cast", op("Reshape", nested, [2, 4]), to=onnx.TensorProto.FLOAT)

    _, proto = apply(parse(PLAIN), replacing("y", expression))
    assert run(proto, {"x": np.ones((2, 4), np.float32)})["y"].max() == 8


def test_a_replacement_may_read_the_output_that_it_replaces():
    done, proto = apply(parse(PLAIN), replacing("y", lambda value: op("Neg", value("y"))))
    assert [node.op_type for node in proto.graph.node] == ["Neg", "Abs", "Neg"]
    assert done.edits[0].promises == (("y", "y"),)
    assert run(proto, {"x": noise(2, 4)})["y"].max() < 0


@pytest.mark.parametrize("order", [1, -1])
def test_edits_that_build_on_each_other(order):
    makers = [replacing("y", lambda value: value("a")), replacing("a", lambda value: op("Exp", value("x")))]
    done, proto = apply(parse(PLAIN), *makers[::order])
    assert [(node.op_type, *node.output) for node in proto.graph.node] == [("Exp", "y")]
    assert {promise for edit in done.edits for promise in edit.promises} == {("y", "y"), ("a", "y")}


def test_a_shared_part_of_an_expression_is_built_once():
    def expression(value):
        halves = op("Split", value("x"), axis=1, outputs=2)
        return op("Concat", halves[1], halves[0], axis=1)

    _, proto = apply(parse(PLAIN), replacing("y", expression))
    assert [node.op_type for node in proto.graph.node] == ["Split", "Concat"]


def test_chosen_names_never_collide():
    twin = Constant(np.ones(4, np.float32), "x")
    _, proto = apply(parse(PLAIN), replacing("a", lambda value: op("Add", value("x"), twin, name="last")))
    names = [node.name for node in proto.graph.node] + [tensor.name for tensor in proto.graph.initializer]
    assert len({*names, "x"}) == 4


def test_what_was_dead_before_is_not_this_edit_s_business():
    model = parse("g (float[2] x) => (float[2] y) <float k = {1}> { dead = Exp(x) y = Abs(x) }")
    _, proto = apply(model, replacing("y", lambda value: op("Relu", value("x"))))
    assert ([node.op_type for node in proto.graph.node], len(proto.graph.initializer)) == (["Exp", "Relu"], 1)


def test_a_new_size_of_input_reaches_the_stated_shapes_of_bodies_and_outputs():
    model = parse("""g (float[2, 4] x) => (float[2, 4] z, float[2, 4] y)
        <int64 n = {2}, bool yes = {1}, float[2, 4] a> {
        a = Neg(x) z = Abs(a)
        y = Loop(n, yes, a) <body = b (int64 i, bool go, float[2, 4] v) => (bool on, float[2, 4] w) {
            on = Identity(go) w = Add(v, a) }> }""")
    change = Change("another size", expect=lambda feeds: {"x": feeds["x"]})
    _, proto = apply(model, replacing("x", lambda _: Input("x", "float32", [2, 6]), change=change))
    assert [size.dim_value for size in proto.graph.output[0].type.tensor_type.shape.dim] == [2, 6]
    assert run(proto, {"x": noise(2, 6)}, optimise=True)["y"].shape == (2, 6)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (lambda value: op("Gelu", value("x")), "opset 17 has no operator 'Gelu'"),
        (lambda value: op("Relu", value("x"), value("x")), "cannot take 2 inputs"),
        (lambda value: op("Relu", value("x"), alpha=1), "no attribute 'alpha'"),
        (lambda value: op("ReduceMax", value("x"), value("a")), "needs a constant"),
        (lambda value: value("a").producer(), r"node.outputs\[0\]"),
        (lambda value: op("Neg", value("y")), "cycle"),
        (lambda value: Input("y", "float32", [2, 4]), "is taken"),
    ],
)
def test_a_faulty_edit_says_what_is_wrong(expression, words):
    with pytest.raises(MoworkError, match=words):
        apply(parse(PLAIN), replacing("a", expression))


def test_several_outputs_keep_their_places_when_one_is_listed_twice():
    model = parse("g (float[4] x) => (float[4] a, float[4] b, float[4] a) { a = Neg(x)  b = Abs(x) }")
    _, proto = apply(
        model,
        replacing("b", lambda value: op("Max", value("x"), op("Neg", value("x")))),
        replacing("a", lambda value: op("Mul", value("x"), -1)),
    )
    makers = {node.output[0]: node.op_type for node in proto.graph.node}
    assert [(y.name, makers[y.name]) for y in proto.graph.output] == [
        ("a", "Mul"),
        ("b", "Max"),
        ("a", "Mul"),
    ]
