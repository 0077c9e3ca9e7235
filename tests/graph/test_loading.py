import mmap
import shutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TRAPS, noise, parse, run

import mowork
from mowork import MoworkError, graph
from mowork.graph import limits, saving, shared, wire

CLAMP = "g (float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w)  m = Min(h, one)  y = Max(m, low) }"


def clamp_model():
    return parse(CLAMP, w=noise(64, 64), one=np.float32(1), low=np.float32(-1))


def with_side_file(folder, location="weights.bin"):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(clamp_model(), folder / "model.onnx", save_as_external_data=True, location=location)
    return folder / "model.onnx"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("form", ["path", "proto", "ir", "ir with side file"])
def test_every_form_opens_and_the_source_stays_as_it_was(tmp_path, form):
    proto = clamp_model()
    onnx.save(proto, tmp_path / "m.onnx")
    original = proto.SerializeToString()
    source = {
        "path": tmp_path / "m.onnx",
        "proto": proto,
        "ir": ir.from_proto(proto),
        "ir with side file": ir.load(with_side_file(tmp_path / "side")),
    }[form]
    saved = mowork.Workbench(source).enable("relu1").save(tmp_path / "out.onnx")
    assert [node.op_type for node in onnx.load(saved).graph.node] == ["MatMul", "Clip"]
    np.testing.assert_array_equal(run(saved, {"x": noise(3, 64)})["y"], run(proto, {"x": noise(3, 64)})["y"])
    assert proto.SerializeToString() == original == (tmp_path / "m.onnx").read_bytes()


def test_changing_the_source_afterwards_does_not_reach_the_workbench(tmp_path):
    proto = clamp_model()
    onnx.save(proto, tmp_path / "m.onnx")
    benches = [mowork.Workbench(proto), mowork.Workbench(tmp_path / "m.onnx")]
    proto.graph.initializer[0].raw_data = bytes(64 * 64 * 4)
    (tmp_path / "m.onnx").write_bytes(b"")
    for bench in benches:
        np.testing.assert_array_equal(
            onnx.numpy_helper.to_array(bench.proto().graph.initializer[0]), noise(64, 64)
        )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (clamp_model().SerializeToString()[:9000], "cut off"),
        (clamp_model().SerializeToString()[:2], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"PK\x03\x04 archive", "zip archive"),
        (b"\x80\x02}q\x00.", "pickle"),
        (b"\x89PNG\r\n", "a picture"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"just some words\n", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_their_cause(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(MoworkError, match=cause):
        mowork.Workbench(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("nowhere.onnx", "No such file"),
        (TRAPS, "directory|folder"),
        (42, "not int"),
        ("example:shaeps", "Did you mean 'shapes'"),
        (TRAPS / "malformed/cycle.onnx", "cycle: .*Min.*Max|cycle: .*Max.*Min"),
        (TRAPS / "malformed/missing_external_data.onnx", "weights file .* is missing"),
        (parse("g (float[1] x) => (float[1] y) { y = Add(x, ghost) }"), "reads the tensor 'ghost'"),
        (parse("g (float[1] x) => (float[1] y) { z = Relu(x) }"), "a graph has the output 'y'"),
        (parse("g (float[1] x) => (float[1] y) { y = Relu(x)  y = Neg(x) }"), "not a valid ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models_name_their_cause(model, cause):
    with pytest.raises(MoworkError, match=cause):
        mowork.Workbench(model)


@pytest.mark.parametrize("data", [b"", b"1234"])
def test_a_weight_without_its_values_is_never_zeros(data):
    model = clamp_model()
    model.graph.initializer[0].ClearField("raw_data")
    if data:
        model.graph.initializer[0].raw_data = data
    with pytest.raises(MoworkError, match="weight 'w' is damaged"):
        graph.load(model)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_file_opens_as_protobuf_reads_it_or_gives_a_plain_error(tmp_path_factory, damage):
    data = bytearray(clamp_model().SerializeToString())
    for position, byte in damage:
        data[position - 150] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(data)
    try:
        bench = mowork.Workbench(path)
    except MoworkError:
        return
    assert saving.digest(bench.state.original) == saving.digest(
        graph.load(onnx.ModelProto.FromString(bytes(data)))
    )
    assert bench.enable("relu1").compare().verdict != "diverged"


@pytest.mark.parametrize(
    "location", ["../weights.bin", "sub/../../weights.bin", "..\\weights.bin", "ABSOLUTE"]
)
def test_a_side_file_outside_the_folder_is_refused(tmp_path, location):
    path = with_side_file(tmp_path / "model")
    shutil.copy(path.with_name("weights.bin"), tmp_path)
    relocate(path, location.replace("ABSOLUTE", str(tmp_path / "weights.bin")))
    with pytest.raises(MoworkError, match="outside its own folder"):
        mowork.Workbench(path)


def test_links_open_as_the_hugging_face_cache_lays_them_and_no_further(tmp_path):
    real = with_side_file(tmp_path / "blobs")
    real.with_name("weights.bin").rename(real.with_name("0a1b"))
    links = tmp_path / "snapshots" / "main"
    links.mkdir(parents=True)
    (links / "model.onnx").symlink_to(real)
    (links / "weights.bin").symlink_to(real.with_name("0a1b"))
    assert mowork.Workbench(links / "model.onnx").enable("relu1").compare().verdict == "identical"

    real.with_name("0a1b").rename(tmp_path / "elsewhere")
    real.with_name("0a1b").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(MoworkError, match="leads out of the model's folder"):
        mowork.Workbench(links / "model.onnx")


def test_a_side_file_that_is_cut_off_or_changes_is_noticed(tmp_path):
    path = with_side_file(tmp_path)
    bench = mowork.Workbench(path)
    path.with_name("weights.bin").write_bytes(b"short")
    with pytest.raises(MoworkError, match="changed on disk"):
        bench.compare()
    with pytest.raises(MoworkError, match="cut off"):
        mowork.Workbench(path)


@pytest.mark.parametrize("as_node", [False, True])
def test_sparse_weights_are_kept(as_node):
    model = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, s) }")
    values, indices = (
        onnx.numpy_helper.from_array(np.float32([5]), "s"),
        onnx.numpy_helper.from_array(np.int64([3])),
    )
    sparse = onnx.helper.make_sparse_tensor(values, indices, [2, 2])
    if as_node:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["s"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    result = run(mowork.Workbench(model).proto(), {"x": np.zeros((2, 2), np.float32)})
    assert result["y"].tolist() == [[0, 0], [0, 5]]


def test_limits_are_refused(monkeypatch):
    body = "y0 = Identity(x)"
    for depth in range(1, limits.MAX_NESTING + 2):
        branch = f"() => (float y{depth - 1}) {{ {body} }}"
        body = (
            f"y{depth} = If(c) <then_branch = t {branch}, else_branch = e () => (float z) {{ z = Neg(x) }}>"
        )
    with pytest.raises(MoworkError, match="nests bodies more than"):
        graph.load(parse(f"g (float x, bool c) => (float y{depth}) {{ {body} }}"))
    monkeypatch.setattr(limits, "MAX_NODES", 2)
    with pytest.raises(MoworkError, match="more than 2 nodes"):
        graph.load(clamp_model())


def test_saving_keeps_what_the_model_says_of_itself(tmp_path):
    model = onnx.load(TRAPS / "relu1_inside_function.onnx")
    model.producer_name, model.doc_string, model.model_version, model.graph.doc_string = (
        "p",
        "about",
        7,
        "graph",
    )
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    saved = onnx.load(mowork.Workbench(model).enable("relu1").save(tmp_path / "out.onnx"))
    for field in (
        "producer_name",
        "doc_string",
        "model_version",
        "ir_version",
        "metadata_props",
        "opset_import",
    ):
        assert getattr(saved, field) == getattr(model, field)
    for field in ("input", "output", "name", "doc_string"):
        assert getattr(saved.graph, field) == getattr(model.graph, field)
    assert [function.name for function in saved.functions] == [function.name for function in model.functions]


def test_saving_with_a_side_file_is_repeatable_and_movable(tmp_path):
    source = with_side_file(tmp_path / "source", "model.onnx.data")
    before = {path: path.read_bytes() for path in source.parent.iterdir()}
    bench = mowork.Workbench(source).enable("relu1")
    (out := tmp_path / "out").mkdir()
    sizes = []
    for _ in range(2):
        bench.save(out / "model.onnx")
        sizes.append({path.name: path.stat().st_size for path in out.iterdir()})
    assert sizes[0] == sizes[1] and sizes[0][next(out.glob("model.onnx.*.data")).name] == 64 * 64 * 4
    moved = out.rename(tmp_path / "moved") / "model.onnx"
    onnx.checker.check_model(moved, full_check=True)
    np.testing.assert_array_equal(run(moved, {"x": noise(2, 64)})["y"], run(source, {"x": noise(2, 64)})["y"])
    assert {path: path.read_bytes() for path in source.parent.iterdir()} == before


@pytest.mark.parametrize("target", ["model.onnx", "alias.onnx", "out.onnx.data"])
def test_nothing_is_written_over_the_source_or_its_side_file(tmp_path, target):
    source = with_side_file(tmp_path, "out.onnx.data")
    (tmp_path / "alias.onnx").symlink_to(source)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    bench = mowork.Workbench(source).enable("relu1")
    with pytest.raises(MoworkError, match="belongs to the source model"):
        bench.save(tmp_path / target)
    with pytest.raises(MoworkError, match="belongs to the source model"):
        bench.report(source)
    with pytest.raises(MoworkError, match="not a text file"):
        bench.recipe.save(source)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "out.onnx").write_bytes(b"old")

    def full_disk(snapshot, write, location):
        write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(saving, "_detach_weights", full_disk)
    with pytest.raises(MoworkError, match="No space left"):
        mowork.Workbench(clamp_model()).save(tmp_path / "out.onnx", external_data=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out.onnx": b"old"}


def test_a_model_past_protobufs_limit_gets_a_side_file(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_PROTOBUF_LIMIT", 1000)
    saved = mowork.Workbench(clamp_model()).save(tmp_path / "out.onnx")
    assert saved.stat().st_size < 1000 < next(tmp_path.glob("out.onnx.*.data")).stat().st_size


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["FLOAT", "BOOL", "INT64", "BFLOAT16", "INT4", "STRING"]),
            st.lists(st.integers(0, 40), max_size=2),
        )
    ),
    st.booleans(),
)
def test_any_weights_come_back_from_a_saved_file(tmp_path_factory, kinds, external_data):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }", opset=21, ir_version=10)
    for index, (kind, shape) in enumerate(kinds):
        values = np.asarray(noise(*shape, seed=index) * 2)
        values = (
            values.astype(str).astype(object)
            if kind == "STRING"
            else values.astype(ir.DataType[kind].numpy())
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{index}"))
    path = mowork.Workbench(model).save(
        tmp_path_factory.mktemp("saved") / "m.onnx", external_data=external_data
    )
    for saved in (onnx.load(path), mowork.Workbench(path).proto()):
        sides = [
            {t.name: (t.data_type, t.dims, t.raw_data, t.string_data) for t in m.graph.initializer}
            for m in (model, saved)
        ]
        assert sides[0] == sides[1]


@pytest.fixture
def odd_weights(tmp_path):
    """A file whose weights have odd sizes, the last of them at its very end."""
    weights = {
        f"w{size}": np.arange(size).astype(np.uint8) for size in (4099, 300_001, 70_003, 290_005, 5007)
    }
    head = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    tail = onnx.ModelProto()
    tail.graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in weights.items())
    (path := tmp_path / "odd.onnx").write_bytes(head.SerializeToString() + tail.SerializeToString())
    return path, weights


def test_weights_are_whole_and_aligned_once_the_model_is_open(odd_weights):
    path, weights = odd_weights
    model = graph.load(path)
    path.write_bytes(b"")
    for key, expected in weights.items():
        array = model.constant(model.value(key))
        assert np.array_equal(array, expected) and array.ctypes.data % 8 == 0


def test_a_file_that_shrinks_while_it_is_read_is_refused(odd_weights, monkeypatch):
    path, pack = odd_weights[0], shared.pack
    monkeypatch.setattr(shared, "pack", lambda *arguments: path.write_bytes(b"") or pack(*arguments))
    with pytest.raises(MoworkError, match="cut off"):
        graph.load(path)


@pytest.mark.parametrize("pieces", [1, 2])
def test_weights_stored_as_float_data_are_read_straight_from_the_file(pieces, tmp_path):
    model, weight = clamp_model(), noise(64, 2048)
    stored = onnx.TensorProto(
        name="w", data_type=onnx.TensorProto.FLOAT, dims=weight.shape
    ).SerializeToString()
    for part in np.split(weight.ravel(), pieces):  # Protobuf joins the pieces of a repeated field.
        stored += onnx.TensorProto(float_data=part).SerializeToString()
    del model.graph.initializer[0]
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 2048
    entry = wire._opening(5, len(stored)) + stored
    (path := tmp_path / "m.onnx").write_bytes(
        model.SerializeToString() + wire._opening(7, len(entry)) + entry
    )
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[-1]), weight)
    opened = graph.load(path)
    np.testing.assert_array_equal(opened.constant(opened.value("w")), weight)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        assert ("w" in wire.parse(path, data)[1]) == (pieces == 1)
