"""Where the workbench's parts lie on a laptop's screen."""

import os
import subprocess
import sys
from itertools import combinations

import pytest
from browser import PATIENCE
from playwright.sync_api import expect


@pytest.fixture
def laptop(page):
    page.set_viewport_size({"width": 1280, "height": 720})
    return page


def edges(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]


def shared_area(first, second):
    width, height = (min(first[at + 2], second[at + 2]) - max(first[at], second[at]) for at in (0, 1))
    return max(0, width) * max(0, height)


def test_the_switches_the_graph_and_the_verdict_share_the_screen(lab, laptop):
    page = laptop
    lab.run(page, "import mowork\nmowork.Workbench().enable('relu1')")
    page.evaluate("jupyterapp.shell.expandLeft()")
    fold, gelu = page.locator(".mw-fold button"), page.locator(".mw-switch", has_text="gelu")
    expect(fold).to_contain_text("do not apply")
    expect(page.locator(".mw-bench .mw-badge")).to_have_text("identical")
    for part in page.locator(".mw-bench .mw-badge, .mw-stage, .mw-switch:visible").all():
        expect(part).to_be_in_viewport(ratio=0.99)
    window = edges(page, ".jp-WindowedPanel-outer")
    assert shared_area(edges(page, ".mw-stage"), window) > shared_area(edges(page, ".mw-bench"), window) / 2

    expect(gelu).to_be_hidden()
    fold.click()
    expect(gelu.get_by_text("No Erf or Tanh in this model is part of a GELU.")).to_be_visible()
    fold.click()
    page.locator(".mw-switch", has_text="opset").locator(".mw-tally").click()
    expect(page.get_by_text("The opset to convert to")).to_be_visible()

    page.get_by_label("relu1", exact=True).press("f")
    page.wait_for_function("document.fullscreenElement?.matches('.mw-bench')")
    expect(page.locator(".mw-bench .mw-badge")).to_be_in_viewport(ratio=0.99)
    page.keyboard.press("f")
    page.wait_for_function("!document.fullscreenElement")

    for view in ("Diff", "Side by side"):
        page.get_by_role("button", name=view, exact=True).click()
        expect(page.locator(".mw-pane")).to_have_count(1 if view == "Diff" else 2)
        page.get_by_role("searchbox").fill("Relu1")
        page.keyboard.press("Enter")
        expect(page.locator(".mw-inspector")).to_be_visible()
        expect(page.locator("g.box.added.selected")).to_be_in_viewport(ratio=0.99)
        parts = (".mw-panes", ".mw-inspector", ".mw-minimap", ".mw-legend", ".mw-zoom", ".mw-copier")
        assert all(shared_area(*pair) < 1 for pair in combinations([edges(page, p) for p in parts], 2))
        assert page.locator(".mw-pane").first.bounding_box()["width"] > 300


def test_mowork_lab_opens_with_no_file_browser_and_no_news(laptop, tmp_path):
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(places, str(tmp_path / "home"))
    command = [sys.executable, "-m", "mowork", "lab", "--no-browser", "--expose-app-in-browser"]
    command += ["--ip=127.0.0.1", "--port=0"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if "http://127.0.0.1" in line)
            laptop.goto(url)
            expect(laptop.get_by_role("heading", name="The workbench")).to_be_visible()
            laptop.evaluate("async () => { await jupyterapp.restored; }")
            assert laptop.evaluate("jupyterapp.shell.leftCollapsed")
            assert not laptop.evaluate("jupyterapp.hasPlugin('@jupyterlab/apputils-extension:announcements')")
        finally:
            server.terminate()
            server.communicate(timeout=PATIENCE)
