import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import noise, parse

from mowork import MoworkError, Workbench

ADD = parse("m (float[n] a, float[n] b) => (y) { y = Add(a, b) }")


def write(path, array, name=""):
    path.parent.mkdir(exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(array, name), path)
    return path


def test_each_folder_of_test_data_is_one_sample(tmp_path):
    for number, names in enumerate([("", ""), ("b", "a")]):
        for index, name in enumerate(names):
            write(tmp_path / f"test_data_set_{number}" / f"input_{index}.pb", noise(3, seed=index), name)
        write(tmp_path / f"test_data_set_{number}" / "output_0.pb", noise(9))
    bench = Workbench(ADD, tmp_path)
    assert [sample.name for sample in bench.compare().samples] == ["test_data_set_0", "test_data_set_1"]
    np.testing.assert_array_equal([bench.feeds(0)["b"], bench.feeds(1)["a"]], [noise(3, seed=1)] * 2)


@pytest.mark.parametrize(("file", "name"), [("input_1.pb", ""), ("INPUT_1.PB", "other"), ("mine.pb", "b")])
def test_one_file_gives_one_input(tmp_path, file, name):
    feeds = Workbench(ADD, write(tmp_path / file, noise(5), name)).feeds()
    np.testing.assert_array_equal(feeds["b"], noise(5))
    assert feeds["a"].shape == (5,)


def test_a_sequence(tmp_path):
    (tmp_path / "input_0.pb").write_bytes(numpy_helper.from_list([noise(2), noise(3)]).SerializeToString())
    bench = Workbench(parse("m (seq(float[n]) s) => (y) { y = ConcatFromSequence<axis = 0>(s) }"), tmp_path)
    np.testing.assert_array_equal(bench.compare().outputs[0].before, [*noise(2), *noise(3)])


def test_values_are_never_read_from_another_file(tmp_path):
    tensor = numpy_helper.from_array(noise(2))
    onnx.external_data_helper.set_external_data(tensor, "secret.bin")
    (tmp_path / "input_0.pb").write_bytes(tensor.SerializeToString())
    with pytest.raises(MoworkError, match="another file"):
        Workbench(ADD, tmp_path)


def test_a_cut_file_or_a_model_is_explained(tmp_path):
    whole = numpy_helper.from_array(noise(3), "a").SerializeToString()
    for data in [*(whole[:end] for end in range(len(whole))), ADD.SerializeToString()]:
        (tmp_path / "input_0.pb").write_bytes(data)
        with pytest.raises(MoworkError, match="not an ONNX TensorProto"):
            Workbench(ADD, tmp_path)
