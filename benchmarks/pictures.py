"""Time in Chromium, from asking for a model to its picture on the page. Every server is on loopback."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import Browser, Page

from benchmarks.jobs import Result
from tests.browser import jupyter_lab

_PATIENCE_MS = 90_000
_DRAWN = "n => document.querySelectorAll('.mw-viewer')[n]?.querySelector('g.box')"
_NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# Clicks a switch, and resolves once the graph shows as many added nodes as asked and that frame is painted.
_FLIP = """async ([box, added]) => {
    const start = performance.now(), viewer = [...document.querySelectorAll('.mw-viewer')].pop();
    box.click();
    do await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    while (Boolean(viewer.querySelector('g.box.added')) !== added);
    return (performance.now() - start) / 1000;
}"""


@contextmanager
def _page(browser: Browser) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        context.set_default_timeout(_PATIENCE_MS)
        yield context.new_page()


@contextmanager
def _notebook(browser: Browser, cell: str) -> Iterator[tuple[Page, float]]:
    """Run `cell` in a kernel that has shown the built-in example, and give the time to its picture."""
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(folder) as lab, _page(browser) as page:
        lab.run(page, "import mowork\nmowork.Workbench()", "")
        page.wait_for_function(_DRAWN, arg=0)
        page.wait_for_timeout(2000)
        page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = 1;
                notebook.activeCell.model.sharedModel.setSource(source);
                notebook.activeCell.node.scrollIntoView();
            }""",
            cell,
        )
        start = time.perf_counter()
        page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
        page.wait_for_function(_DRAWN, arg=1)
        page.evaluate(_NEXT_FRAME)
        yield page, time.perf_counter() - start


def picture_mowork(browser: Browser, model: Path) -> Result:
    with _notebook(browser, f"mowork.Workbench({str(model)!r})") as (_, seconds):
        return {"seconds": seconds}


def toggle_back(browser: Browser, model: Path) -> Result:
    with _notebook(browser, f"mowork.Workbench({str(model)!r}, preprocessing='imagenet')") as (page, _):
        box = page.locator(".mw-bench").nth(1).get_by_label("mean-std", exact=True)
        for added in (True, False, True):
            page.wait_for_timeout(4000)
            seconds = page.evaluate(_FLIP, [box.element_handle(), added])
        return {"seconds": seconds}


@contextmanager
def _server(program: str, *arguments: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        str(Path(sys.executable).with_name(program)),
        *arguments,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                time.sleep(0.1)
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


def _load(browser: Browser, url: str, drawn: str) -> Result:
    """Until the JavaScript expression `drawn` holds. It is watched from within, as Netron forbids `eval`."""
    with _page(browser) as page:
        page.add_init_script(f"""(async () => {{
            do await {_NEXT_FRAME}; while (!({drawn}));
            await {_NEXT_FRAME};
            console.log("drawn");
        }})()""")
        start = time.perf_counter()
        with page.expect_console_message(lambda message: message.text == "drawn"):
            page.goto(url)
        return {"seconds": time.perf_counter() - start}


def picture_netron(browser: Browser, model: Path) -> Result:
    # It starts only once its notice about cookies is answered. Its reports go nowhere: no host name resolves.
    answer = (
        "[...document.querySelectorAll('#message-button')].find(b => b.textContent === 'Accept')?.click()"
    )
    with _server("netron", str(model)) as url:
        return _load(browser, url, f"{answer}, document.querySelector('body.default #origin .graph-node')")


def picture_model_explorer(browser: Browser, model: Path) -> Result:
    options = ("--no_open_in_browser", "--skip_health_check", "--extensions", "model_explorer_onnx")
    with _server("model-explorer", *options) as url:
        query = quote(json.dumps({"models": [{"url": str(model)}]}))
        return _load(browser, f"{url}?data={query}", "document.querySelector('webgl-renderer canvas')")
