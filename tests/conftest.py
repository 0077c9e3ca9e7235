"""Fixtures for what a machine may lack. Each skips with its reason, or fails in CI."""

import importlib.util
import os
import shutil
from pathlib import Path
from weakref import WeakSet

import pytest
from hypothesis import HealthCheck, settings
from support import CORPUS

pytest_plugins = ["browser"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def require(found, reason):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working folder, and no rewrite or workbench from an earlier test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mowork.catalogue._own", {})
    monkeypatch.setattr("mowork.catalogue.listeners", WeakSet())


@pytest.fixture(scope="session")
def corpus() -> Path:
    reason = "the corpus of real models is not beside the checkout (../shared/corpus)"
    if not CORPUS.parent.exists():  # CI cannot install it, so a plain clone skips there too.
        pytest.skip(reason)
    require(CORPUS.is_dir(), reason)
    return CORPUS


@pytest.fixture(scope="session")
def chromium() -> str:
    found = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    require(found, "Chromium is not on PATH, and CHROMIUM does not name it")
    return found


@pytest.fixture(scope="session")
def firefox() -> str:
    found = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    require(found, "Firefox is not on PATH, and FIREFOX does not name it")
    return found


@pytest.fixture(scope="session")
def tensorflow() -> None:
    installed = all(importlib.util.find_spec(name) for name in ("tensorflow", "tf2onnx"))
    require(installed, 'TensorFlow is not installed: pip install ".[tensorflow]"')


@pytest.fixture(scope="session")
def torch():
    installed = all(importlib.util.find_spec(name) for name in ("torch", "onnxscript"))
    require(installed, 'PyTorch is not installed: pip install ".[torch]"')
    return importlib.import_module("torch")
