import sys
import warnings
from importlib.metadata import version

import pytest

from mowork import Workbench
from mowork.runtime.packages import warn_of_clash


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes packages' metadata appear, as pip leaves it."""

    def install(*names):
        for name in names:
            folder = tmp_path / f"{name.replace('-', '_')}-1.23.0.dist-info"
            folder.mkdir()
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.23.0\n")
        warn_of_clash.cache_clear()

    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    return install


def test_two_builds_are_named_once_with_the_remedy(install):
    install("onnxruntime-gpu")
    remedy = "pip uninstall -y onnxruntime onnxruntime-gpu` and then `pip install onnxruntime-gpu==1.23.0"
    with pytest.warns(UserWarning, match=remedy) as told:
        Workbench("example:classifier").compare()
    assert len(told) == 1


def test_one_build_and_its_add_ons_are_no_clash(install, monkeypatch):
    install("onnxruntime-gpu", "onnxruntime-extensions")
    assert version("onnxruntime-gpu") == "1.23.0"
    with warnings.catch_warnings(record=True) as told, monkeypatch.context() as patch:
        patch.setattr(sys, "path", sys.path[:1])
        warn_of_clash()
    assert not told
