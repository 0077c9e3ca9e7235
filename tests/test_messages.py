"""Progress shows only to a person who watches, and leaves nothing behind."""

import io
import os
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stderr

import nbformat
import onnx
import psutil
import pytest
from support import ENDLESS, parse

from mowork import messages
from mowork.course.export import execute


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def wait_for(self, text):
        with self.written:
            assert self.written.wait_for(lambda: text in self.getvalue(), 30)


def on_screen(text):
    """What stays once each carriage return has been played."""
    lines = []
    for line in text.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return "\n".join(lines)


def test_a_terminal_shows_the_innermost_work_and_keeps_only_what_was_said(monkeypatch, capsys):
    monkeypatch.setattr(messages, "QUIET_SECONDS", 0)
    with redirect_stderr(terminal := Terminal()), messages.working("Opening"):
        with messages.progress_bar("runs", "Ranking") as progress:
            progress(1, 4)
            terminal.wait_for("Ranking… █████░░░░░░░░░░░░░░░ 1 of 4 runs, ")
            messages.say("note", terminal)
        terminal.wait_for("Opening… ")
    assert on_screen(terminal.getvalue()) == "note\n"
    assert not capsys.readouterr().out


def test_quick_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(messages, "QUIET_SECONDS", 1e6)
    with redirect_stderr(terminal := Terminal()), messages.progress_bar() as progress:
        progress(1, 4)
    assert not terminal.getvalue()


def test_a_log_gets_no_progress():
    before = set(threading.enumerate())
    with redirect_stderr(log := io.StringIO()), messages.progress_bar() as progress:
        progress(1, 4)
        assert set(threading.enumerate()) <= before
    assert not log.getvalue()


def test_a_cell_shows_progress_apart_from_what_it_prints(tmp_path):
    source = """import time
from mowork import messages
messages.QUIET_SECONDS, publisher, seen = 0, get_ipython().display_pub, []
publish = publisher.publish
publisher.publish = lambda data, **more: (publish(data, **more), seen.append(data["text/plain"]))
with messages.working("Ranking"):
    while not seen:
        time.sleep(0.01)
print(seen[0].split()[0])"""
    execute(notebook := nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), tmp_path)
    shown, printed = notebook.cells[0].outputs
    assert shown.data == {"text/plain": ""} and printed.text == "Ranking…\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    "command", [["scan"], ["rewrite", "--apply", "opset", "version=18", "-o", "out.onnx"]]
)
def test_ctrl_c_ends_a_command_and_its_workers_and_loses_nothing(command, tmp_path):
    onnx.save(parse(ENDLESS), tmp_path / "endless.onnx")
    (tmp_path / "out.onnx").write_text("earlier")
    ours, theirs = os.openpty()
    arguments = [sys.executable, "-m", "mowork", command[0], "endless.onnx", *command[1:], "--json"]
    with psutil.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"Scanning" not in shown and b"Comparing" not in shown:
            shown += os.read(ours, 1000)
        workers = process.children()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130 and not process.stdout.read()
    assert on_screen((shown + os.read(ours, 10_000)).decode()) == "mowork: interrupted.\n"
    os.close(ours)
    _, left = psutil.wait_procs(workers, 5)
    assert workers and all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2
