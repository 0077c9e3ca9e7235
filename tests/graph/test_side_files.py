import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
from support import noise, parse

from mowork import graph
from mowork.graph import side_files


def save(seed, path, external_data=True):
    text = f"g{seed} (float[1, 16] x) => (float[1, 16] y) {{ y = MatMul(x, w) }}"
    return graph.save(graph.load(parse(text, w=noise(16, 16, seed=seed))), path, external_data)


def seed_of(path):
    """Which model it is, once its weights are found to be its own."""
    model = onnx.load_model(path, "protobuf").graph
    seed = int(model.name[1:])
    assert (onnx.numpy_helper.to_array(model.initializer[0]) == noise(16, 16, seed=seed)).all()
    return seed


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
@pytest.mark.parametrize("kept", ["kept.onnx", "out.onnx.bak"])
def test_a_kept_model_keeps_its_weights(tmp_path, keep, kept):
    keep(save(1, tmp_path / "out.onnx"), tmp_path / kept)
    for seed in (2, 1, 3):
        assert seed_of(save(seed, tmp_path / "out.onnx")) == seed and seed_of(tmp_path / kept) == 1
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    "name", ["out.onnx", "модель.json", "n" * 250 + ".onnx"], ids=["plain", "text", "long"]
)
def test_side_files_do_not_pile_up(tmp_path, name):
    for seed in (1, 2, 2, 3):
        save(seed, tmp_path / name)
        assert len(list(tmp_path.iterdir())) == 2
    save(4, tmp_path / name, external_data=False)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("suffix", [".data", ".onnx"])
def test_an_interrupt_at_either_rename_leaves_the_old_model(tmp_path, monkeypatch, suffix):
    save(1, tmp_path / "out.onnx")
    before, rename = set(tmp_path.iterdir()), Path.replace

    def interrupted(self, target):
        if target.suffix == suffix:
            raise KeyboardInterrupt
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(2, tmp_path / "out.onnx")
    assert seed_of(tmp_path / "out.onnx") == 1 and set(tmp_path.iterdir()) == before


def test_saves_at_once_leave_one_whole_model(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        for _ in range(15):
            list(pool.map(save, range(3), [tmp_path / "out.onnx"] * 3))
            assert seed_of(tmp_path / "out.onnx") in range(3) and not list(tmp_path.glob("*.part"))


def test_a_side_file_that_another_save_takes_up_is_not_removed(tmp_path, monkeypatch):
    path, search = save(1, tmp_path / "out.onnx"), side_files._may_be_used

    def overtaken(side):
        monkeypatch.undo()
        answer = search(side)
        save(1, path)
        return answer

    monkeypatch.setattr(side_files, "_may_be_used", overtaken)
    save(2, path)
    assert seed_of(path) == 1
