"""Every field of ModelProto survives opening, an edit and saving."""

from copy import deepcopy

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from google.protobuf import text_format
from google.protobuf.message import Message
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support import noise, parse, run

import mowork
from mowork import MoworkError, graph
from mowork.graph import shared
from mowork.graph.extraction import extract_body
from mowork.graph.saving import to_proto
from mowork.graph.stand_ins import messages

NOTES = {"doc_string", "metadata_props", "denotation"}
TENSOR = "tensor_type { elem_type: 1 shape { dim { dim_value: 8 } dim { dim_value: 16 } } }"
EVERYTHING = f"""
ir_version: 11 producer_name: "p" producer_version: "1" domain: "d" model_version: 7
opset_import {{ version: 21 }} opset_import {{ domain: "own" version: 1 }}
configuration {{ name: "two" num_devices: 2 device: "a" device: "b" }}
graph {{
  name: "g"
  input {{ name: "x" type {{ {TENSOR} }} }}
  input {{ name: "m" type {{ map_type {{ key_type: 8
    value_type {{ sequence_type {{ elem_type {{ {TENSOR} }} }} }} }} }} }}
  input {{ name: "o" type {{ optional_type {{ elem_type {{ {TENSOR} }} }} }} }}
  input {{ name: "q" type {{ opaque_type {{ domain: "own" name: "handle" }} }} }}
  input {{ name: "r" type {{ sparse_tensor_type {{ elem_type: 1 shape {{ dim {{ dim_param: "N" }} }} }} }} }}
  output {{ name: "y" type {{ {TENSOR} }} }}
  value_info {{ name: "t" type {{ {TENSOR} }} }}
  value_info {{ name: "w" type {{ {TENSOR} }} }}
  quantization_annotation {{ tensor_name: "t" quant_parameter_tensor_names {{ key: "SCALE_TENSOR" value: "s" }} }}
  node {{ name: "add" op_type: "Add" input: "x" input: "w" output: "t"
    device_configurations {{ configuration_id: "two" pipeline_stage: 1 sharding_spec {{
      tensor_name: "x" device: -1 index_to_device_group_map {{ key: -1 value: 0 value: 1 }}
      sharded_dim {{ axis: 1 simple_sharding {{ dim_value: 16 num_shards: 2 }}
        simple_sharding {{ dim_param: "N" num_shards: 1 }} }}
    }} }} }}
  node {{ name: "call" op_type: "F" domain: "own" overload: "v" input: "t" output: "u" }}
  node {{ name: "custom" op_type: "Custom" domain: "own" input: ["u", "m", "o", "q", "r"] output: "y" }}
}}
functions {{
  name: "F" domain: "own" overload: "v" input: "a" output: "b" attribute: "free" opset_import {{ version: 21 }}
  value_info {{ name: "a" type {{ {TENSOR} }} }}
  node {{ name: "inner" op_type: "Elu" input: "a" output: "b"
    attribute {{ name: "alpha" type: FLOAT ref_attr_name: "free" }} }}
}}
training_info {{
  initialization {{ name: "start" }} algorithm {{ name: "step" }}
  initialization_binding {{ key: "w" value: "w0" }} update_binding {{ key: "w" value: "w1" }}
}}
"""


def weight(name):
    return numpy_helper.from_array(noise(8, 16, seed=len(name)), name)


def sparse(name="sparse"):
    values = numpy_helper.from_array(np.float32([5]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([3]), "at"), [2, 2])


def everything():
    model = text_format.Parse(EVERYTHING, onnx.ModelProto())
    words = numpy_helper.from_array(np.array(["a"], object), "words")
    model.graph.initializer.extend([weight("w"), numpy_helper.from_array(np.float32(0.5), "s")])
    model.functions[0].attribute_proto.append(helper.make_attribute("default", weight("default")))
    model.training_info[0].algorithm.initializer.append(weight("moment"))
    kind = model.graph.input[1].type

    def body(name):
        node = helper.make_node("Neg", ["x"], [name], name)
        return helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, 1, [8, 16])])

    one = {"f": 0.5, "i": 1, "s": "a", "t": weight("one"), "g": body("g1"), "z": sparse(), "k": kind}
    many = {f"{key}s": [value] for key, value in (one | {"g": body("g2")}).items()} | {"words": words}
    model.graph.node[-1].attribute.extend(helper.make_attribute(*item) for item in (one | many).items())
    for index, message in enumerate(list(messages(model, Message))):
        for key in sorted(NOTES & set(message.DESCRIPTOR.fields_by_name)):
            if key == "metadata_props":
                message.metadata_props.add(key="k", value=str(index))
            else:
                setattr(message, key, f"note {index}")
    return model


def facts(message, path=()):
    """Every value that is set, with the way to it. Named parts go by name, since their order may change."""
    for field, held in message.ListFields():
        for index, part in enumerate(
            [held] if isinstance(held, Message | str | bytes | int | float) else held
        ):
            if isinstance(part, Message):
                yield from facts(part, (*path, field.name, getattr(part, "name", "") or index))
            elif part:
                yield (*path, field.name, index, part)


def test_the_model_here_sets_every_field():
    parts = list(messages(everything(), Message))
    used = {field.full_name for part in parts for field, _ in part.ListFields()}
    unused = {field.name for part in parts for field in part.DESCRIPTOR.fields if field.full_name not in used}
    storage = {"float_data", "int32_data", "int64_data", "double_data", "uint64_data", "segment"}
    assert unused == storage | {"external_data", "data_location", "sparse_initializer"}


@settings(max_examples=12, deadline=None)
@given(st.sets(st.integers(0, 200)), st.booleans(), st.booleans(), st.sampled_from(["onnx", "json"]))
@example(set(), True, True, "onnx")
@example(set(), False, False, "onnx")
def test_every_field_survives(tmp_path_factory, cleared, from_side_file, external_data, suffix):
    model, folder = everything(), tmp_path_factory.mktemp("fields")
    notes = [(m, f.name) for m in messages(model, Message) for f, _ in m.ListFields() if f.name in NOTES]
    for index in cleared:
        notes[index % len(notes)][0].ClearField(notes[index % len(notes)][1])
    source = deepcopy(model)
    source.graph.node.append(helper.make_node("Neg", ["x"], ["unused"]))
    for index, tensor in enumerate(messages(source, onnx.TensorProto) if from_side_file else ()):
        if tensor.raw_data:
            (folder / f"{index}.bin").write_bytes(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, f"{index}.bin")
            tensor.ClearField("raw_data")
    (folder / "in.onnx").write_bytes(source.SerializeToString())
    (folder / "out").mkdir()
    bench = mowork.Workbench(folder / "in.onnx").enable("cleanup")
    assert len(bench.diff().removed) == 1
    path = bench.save(folder / "out" / f"m.{suffix}", force=True, external_data=external_data)
    saved = onnx.load(path, load_external_data=False)
    for tensor in messages(saved, onnx.TensorProto):
        if tensor.external_data:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
    assert set(facts(model)) - set(facts(saved)) == set()


def annotate(model, tensor, scale):
    model.quantization_annotation.add(tensor_name=tensor).quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value=scale
    )


def test_notes_follow_a_tensor_whose_node_is_removed():
    text = "g (float[4] x) => (float[4] y) { r = Relu(x)  t = Identity(r)  dead = Mul(x, s)  y = Neg(t) }"
    model = parse(text, ir_version=11, s=np.float32(0.5))
    annotate(model.graph, "t", "s")
    model.graph.value_info.add(name="t", doc_string="kept")
    model.configuration.add(name="two", num_devices=2)
    model.graph.node[-1].device_configurations.add(configuration_id="two").sharding_spec.add(tensor_name="t")
    saved = mowork.Workbench(model).enable("cleanup").proto().graph
    (key,) = saved.node[-1].input
    assert [node.op_type for node in saved.node] == ["Relu", "Neg"]
    assert [a.tensor_name for a in saved.quantization_annotation] == [key]
    assert [tensor.name for tensor in saved.initializer] == ["s"]
    assert {info.name: info.doc_string for info in saved.value_info}[key] == "kept"
    assert saved.node[-1].device_configurations[0].sharding_spec[0].tensor_name == key


def test_a_changed_node_stays_on_its_device():
    text = (
        "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { c = Conv(x, w)  y = BatchNormalization(c, a, a, a, a) }"
    )
    model = parse(text, ir_version=11, w=noise(2, 2, 1, 1), a=np.float32([1, 2]))
    model.configuration.add(name="two", num_devices=2)
    place = model.graph.node[0].device_configurations.add(configuration_id="two", pipeline_stage=3)
    place.sharding_spec.add(tensor_name="w")
    (conv,) = mowork.Workbench(model).enable("fold-batchnorm").proto().graph.node
    (place,) = conv.device_configurations
    assert (place.pipeline_stage, place.sharding_spec[0].tensor_name) == (3, conv.input[1])


def test_an_annotation_follows_a_scale_that_is_renamed_on_opening():
    branch = "b () => (float t) <float s = {%d}> { t = Neg(x) }"
    model = parse(
        f"g (float x, bool c) => (float y) {{ y = If(c) <then_branch = {branch % 1}, else_branch = {branch % 2}> }}"
    )
    for attribute in model.graph.node[0].attribute:
        annotate(attribute.g, "t", "s")
    for attribute in mowork.Workbench(model).proto().graph.node[0].attribute:
        (annotation,) = attribute.g.quantization_annotation
        assert annotation.quant_parameter_tensor_names[0].value == attribute.g.initializer[0].name


@pytest.mark.parametrize(
    "labels", ["classlabels_int64s = [0, 1, 2]", 'classlabels_strings = ["a", "b", "c"]']
)
def test_a_map_output_is_drawn_compared_and_saved(tmp_path, labels):
    key = "int64" if "int64" in labels else "string"
    text = f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
    g (float[N, 3] x) => (seq(map({key}, float)) p) {{ i = Identity(x)  p = ai.onnx.ml.ZipMap<{labels}>(i) }}"""
    model, feeds = parse(text), {"x": noise(2, 3)}
    bench = mowork.Workbench(model).enable("cleanup")
    assert bench.compare().verdict == "identical" and f"sequence of map from {key}" in bench.svg()
    path = bench.save(tmp_path / "out.onnx")
    assert onnx.load(path).graph.output == model.graph.output and run(path, feeds) == run(model, feeds)
    assert bench.report(tmp_path / "r.html").exists()
    assert mowork.Workbench(model, against=path).compare().verdict == "identical"
    assert (
        mowork.Workbench(model, against=parse(text.replace("Identity", "Neg"))).compare().verdict
        == "diverged"
    )


def test_a_sparse_constant_in_a_function_runs():
    model = parse("""<ir_version: 8, opset_import: ["": 17, "own": 1]>
    g (float[2, 2] x) => (float[2, 2] y) { y = own.F(x) }
    <domain: "own", opset_import: ["": 17]> F (a) => (b) { b = Add(a, s) }""")
    model.functions[0].node.insert(0, helper.make_node("Constant", [], ["s"], sparse_value=sparse()))
    result = run(mowork.Workbench(model).proto(), {"x": np.zeros((2, 2), np.float32)})
    assert result["y"].tolist() == [[0, 0], [0, 5]]


def test_four_bit_weights_stay_packed_and_mapped(tmp_path):
    values = np.random.default_rng(0).integers(-8, 8, (1025, 513)).astype(ir.DataType.INT4.numpy())
    text = "g (float[1, 1025] x) => (float[1, 513] y) { i = Identity(x)  w = DequantizeLinear(q, s)  y = MatMul(i, w) }"
    model = parse(text, opset=21, ir_version=10, q=values, s=np.float32(0.5))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    bench = mowork.Workbench(tmp_path / "m.onnx").enable("cleanup")
    packed = bench.state.original.value("q").const_value.raw
    assert packed.nbytes == (values.size + 1) // 2 and shared.locate(packed)
    feeds = {"x": noise(1, 1025)}
    saved = bench.save(tmp_path / "out.onnx")
    np.testing.assert_array_equal(run(saved, feeds)["y"], run(tmp_path / "m.onnx", feeds)["y"])


def calls(depth, last="Neg"):
    header = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    names = [*(f"own.F{level}" for level in range(1, depth)), last]
    functions = [f"{header} F{i} (a) => (c) {{ b = {op}(a)  c = {op}(b) }}" for i, op in enumerate(names)]
    main = '<ir_version: 8, opset_import: ["": 17, "own": 1]> g (float x) => (float y) { y = own.F0(x) }'
    return onnx.parser.parse_model("\n".join([main, *functions]))


def test_nested_calls_count_against_the_node_limit():
    assert len(graph.load(calls(10)).by_name) == 21
    with pytest.raises(MoworkError, match="each call of a function"):
        graph.load(calls(40))
    with pytest.raises(MoworkError, match="calls itself"):
        graph.load(calls(3, "own.F0"))


def test_an_opened_model_opens_again_with_its_maps():
    again = mowork.Workbench(graph.load(everything()).model).proto()
    assert again.graph.input == everything().graph.input


def test_a_map_inside_a_body_is_extracted_and_checked(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
    g (map(int64, float) m, bool c) => (float[1, 2] y) {
        y = If(c) <then_branch = a () => (float[1, 2] t) {
                       v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [1, 2]>(m)
                       k = Constant<value = float {2}>()  n = Neg(k)  t = Mul(v, n) },
                   else_branch = b () => (float[1, 2] e) { e = Constant<value = float[1, 2] {0, 0}>() }> }"""
    model, feeds = parse(text), {"m": {1: 3.0, 2: 4.0}, "c": np.array(True)}
    bench = mowork.Workbench(model, feeds).enable("fold-constants")
    assert bench.matches("fold-constants").applied and bench.compare().verdict == "identical"
    assert run(bench.save(tmp_path / "out.onnx"), feeds)["y"].tolist() == [[-6, -8]]
    assert bench.tensor("v").after.tolist() == [[3, 4]]
    wrong = mowork.Workbench(model, feeds, against=parse(text.replace("Mul", "Add"))).compare()
    assert wrong.verdict == "diverged" and wrong.first_divergence.op_type == "Add"


def test_sparse_attributes_inside_a_body_are_folded_or_kept(tmp_path):
    model = parse("""g (float[2, 2] x, bool c) => (float[2, 2] y) {
        y = If(c) <then_branch = a () => (float[2, 2] t) { n = Neg(s)  t = Add(x, n) },
                   else_branch = b () => (float[2, 2] e) { e = Abs(x) }> }""")
    then, otherwise = (attribute.g for attribute in model.graph.node[0].attribute)
    then.node.insert(0, helper.make_node("Constant", [], ["s"], sparse_value=sparse()))
    feeds = {"x": np.zeros((2, 2), np.float32), "c": np.array(True)}
    bench = mowork.Workbench(model, feeds).enable("fold-constants")
    assert bench.matches("fold-constants").applied
    assert run(bench.save(tmp_path / "out.onnx"), feeds)["y"].tolist() == [[0, 0], [0, -5]]

    custom = helper.make_node("Own", ["x"], ["e"], "own", domain="own", table=sparse())
    otherwise.node[0].CopyFrom(custom)
    model.opset_import.add(domain="own", version=1)
    after = mowork.Workbench(model).enable("fold-constants").state.history.current
    body = to_proto(extract_body(after, after.graph[0], "else_branch"))
    assert body.graph.node[0].attribute == custom.attribute
