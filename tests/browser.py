"""Real JupyterLab on loopback, and Chromium to drive it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 90  # seconds; only a failing test waits this long
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Cells that are out of sight stay in the page, where a test can find them.
    "notebook-extension/tracker": {"windowingMode": "none", "kernelShutdown": True},
}

expect.set_options(timeout=PATIENCE * 1000)


class Lab:
    def __init__(self, folder, url, token):
        self.folder, self.url, self.token = folder, url, token

    def run(self, page, *cells):
        """Open a new notebook of these cells, and run them."""
        self.open(page, self.write(*cells))

    def write(self, *cells):
        path = self.folder / f"test-{secrets.token_hex(4)}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, path)
        return path

    def open(self, page, path):
        """Open a notebook (a copy, if it lies elsewhere), and run all its cells."""
        if path.parent != self.folder:
            shutil.copy(path, self.folder)
        for session in page.request.get(f"{self.url}api/sessions?token={self.token}").json():
            page.request.delete(f"{self.url}api/sessions/{session['id']}?token={self.token}")
        page.goto(f"{self.url}lab/tree/{path.name}?token={self.token}&reset")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        self.command(page, "notebook:run-all-cells")

    def execute(self, page, source):
        """Run more code in the open notebook's kernel, and return what it printed."""
        return page.evaluate(
            """async code => {
                const {kernel} = jupyterapp.shell.currentWidget.sessionContext.session;
                const future = kernel.requestExecute({code});
                let printed = "";
                future.onIOPub = ({content}) => { printed += content.name === "stdout" ? content.text : ""; };
                const {content} = await future.done;
                if (content.status !== "ok") throw new Error(`${content.ename}: ${content.evalue}`);
                return printed.trim();
            }""",
            source,
        )

    def command(self, page, name, **arguments):
        page.evaluate(
            "async ([name, a]) => { await jupyterapp.commands.execute(name, a); }", [name, arguments]
        )


@contextmanager
def jupyter_lab(folder):
    """A server for `folder` that neither reads nor changes the user's Jupyter settings."""
    folder = Path(folder)
    home = folder / ".jupyter"
    shutil.rmtree(home, ignore_errors=True)
    for plugin, values in SETTINGS.items():
        path = home / "lab" / "user-settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += [f"--port={20000 + secrets.randbelow(10000)}", "--expose-app-in-browser"]
    command += ["--LabApp.extension_manager=readonly"]
    environment = os.environ | dict.fromkeys(places, str(home)) | {"JUPYTER_TOKEN": token}
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (found := [text for path in home.glob("jpserver-*.json") if (text := path.read_text())]):
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.1)
        yield Lab(folder, json.loads(found[0])["url"], token)
    finally:
        server.terminate()
        server.wait()


@contextmanager
def open_browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="session")
def lab(chromium, tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


# Playwright keeps an event loop running, which would upset later tests that run notebooks.
@pytest.fixture(scope="module")
def browser(chromium):
    with open_browser(chromium) as running:
        yield running


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        yield context.new_page()
