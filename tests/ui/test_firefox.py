"""The widget and the report in a stock Firefox. Playwright drives only its own build, so this speaks WebDriver BiDi."""

import json
import subprocess
import time

import pytest
import websocket
from browser import PATIENCE

import mowork

ENTER = "\ue007"


class Firefox:
    def __init__(self, url):
        self.socket = websocket.create_connection(f"{url}/session", PATIENCE, suppress_origin=True)
        self.send("session.new", capabilities={})
        self.tab = {"context": self.send("browsingContext.create", type="tab")["context"]}
        self.send("browsingContext.setViewport", **self.tab, viewport={"width": 1280, "height": 720})

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self.socket.recv())
        assert reply["type"] == "success", reply
        return reply["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", **self.tab, url=url, wait="complete")

    def wait_for(self, expression):
        """Its value, once that is true."""
        deadline = time.monotonic() + PATIENCE
        while True:
            reply = self.send("script.evaluate", expression=expression, target=self.tab, awaitPromise=False)
            if reply.get("result", {}).get("value"):
                return reply["result"]
            assert time.monotonic() < deadline, (expression, reply)
            time.sleep(0.2)

    def expect(self, selector, text):
        self.wait_for(f"document.querySelector({selector!r}).innerText.includes({text!r})")

    def click(self, selector):
        self.wait_for(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}}), true")
        found = self.wait_for(f"document.querySelector({selector!r})")
        origin = {"type": "element", "element": {"sharedId": found["sharedId"]}}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._act("pointer", [move, *({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))])

    def type(self, text):
        self._act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def _act(self, device, actions):
        self.send(
            "input.performActions", **self.tab, actions=[{"type": device, "id": device, "actions": actions}]
        )


@pytest.fixture(scope="module")
def tab(firefox, tmp_path_factory):
    profile = tmp_path_factory.mktemp("firefox")
    # With no DNS and no proxy, Firefox's own services reach nothing.
    (profile / "user.js").write_text(
        'user_pref("network.dns.disabled", true);user_pref("network.proxy.type", 0);'
    )
    command = [firefox, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Firefox(next(line.split()[-1] for line in process.stderr if "BiDi listening" in line))
        finally:
            process.terminate()


def inspect_relu1(tab):
    tab.wait_for("document.querySelectorAll('.mw-viewer g.box.added').length === 3")
    tab.click(".mw-search input")
    tab.type(f"Relu1{ENTER}")
    tab.expect(".mw-inspector header", "Relu1")
    tab.wait_for("document.querySelector('g.box.added.selected').getBoundingClientRect().width > 40")
    tab.click("g.box.added.selected")
    tab.wait_for("document.querySelector('.mw-maps img').naturalWidth")


def test_the_widget(lab, tab):
    path = lab.write("import mowork\nmowork.Workbench()")
    tab.goto(f"{lab.url}lab/tree/{path.name}?token={lab.token}&reset")
    tab.wait_for("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'idle'")
    tab.wait_for("jupyterapp.commands.execute('notebook:run-all-cells'), true")
    tab.expect(".mw-fold", "do not apply")
    tab.click(".mw-switch:has([aria-description$='of relu1']) input")
    tab.expect(".mw-result", "bit-equal")
    inspect_relu1(tab)


def test_the_report(tab, tmp_path):
    tab.goto(mowork.Workbench().enable("relu1").report(tmp_path / "report.html").as_uri())
    inspect_relu1(tab)
    tab.click("input[name=relu1]")
    tab.wait_for("!document.querySelector('.mw-viewer g.box.added')")
