"""mowork changes nothing that the rest of the process shares, not even for a moment."""

import gc
import logging
import warnings

import numpy as np
import onnx
import onnx_ir
import pytest
from PIL import Image
from support import TRAPS, parse

import mowork
from mowork.examples import picture
from mowork.samples.pictures import read_picture
from mowork.ui.widget import widget_of


def test_a_workbench_on_a_folder_of_jpegs_silences_no_warning(tmp_path, monkeypatch):
    for seed in range(4):
        Image.fromarray(picture("red circle", seed)).save(tmp_path / f"{seed}.jpg")
    seen, open_picture = set(), Image.open

    def settings():
        return tuple(warnings.filters), Image.MAX_IMAGE_PIXELS

    def watched_open(*arguments, **options):
        seen.add(settings())
        return open_picture(*arguments, **options)

    mowork.Workbench().compare()  # Libraries add filters of their own when they are imported.
    monkeypatch.setattr(Image, "open", watched_open)
    before = settings()
    assert widget_of(mowork.Workbench(sample=tmp_path)).scheduler.wait_until_idle(60)
    assert seen == {before} == {settings()}


def test_the_garbage_collector_stays_on(tmp_path, monkeypatch):
    monkeypatch.setattr(gc, "disable", lambda: pytest.fail("The collector was switched off."))
    assert mowork.Workbench().enable("relu1").report(tmp_path / "report.html").exists()


def test_onnx_ir_logs_for_the_user_but_not_for_mowork(caplog):
    unsorted = onnx.load(TRAPS / "malformed" / "unsorted_nodes.onnx")
    broken = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    broken.graph.node[0].input[0] = "missing"
    mowork.Workbench(unsorted)
    with pytest.raises(mowork.MoworkError):
        mowork.Workbench(broken)
    assert not caplog.records
    onnx_ir.from_proto(broken)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_is_read_without_a_warning(tmp_path):
    image = Image.fromarray(picture("red circle", 0)).quantize(4)
    image.save(tmp_path / "a.png", transparency=bytes([0, 100, 200, 255]))
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), image.convert("RGB"))
