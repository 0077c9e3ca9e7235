import os
import subprocess
import sys
import time

import pytest

from mowork import MoworkError, files


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no FIFOs")
def test_only_a_plain_file_is_replaced(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "dangling").symlink_to("none")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"link": "a link", "dangling": "a link", "pipe": "a pipe", "": "a folder"}.items():
        with pytest.raises(MoworkError, match=cause):
            files.write_text(tmp_path / name, "new")
    assert (tmp_path / "link").read_text() == "old" and (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_draft_is_closed_before_it_is_removed(tmp_path, monkeypatch, platform):
    unlink, closed = files.Path.unlink, []
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(files.Path, "unlink", lambda *a, **k: closed.append(file.closed) or unlink(*a, **k))
    with pytest.raises(KeyboardInterrupt), files.atomic_write(tmp_path / "out") as file:
        raise KeyboardInterrupt
    assert closed == [True] and not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless drafts")
def test_a_killed_process_leaves_no_draft(tmp_path):
    code = "import os, mowork.files as f\nwith f.atomic_write('out') as file: os._exit(9)"
    assert (
        subprocess.run([sys.executable, "-c", code.replace("'out'", repr(str(tmp_path / "out")))]).returncode
        == 9
    )
    assert not list(tmp_path.iterdir())


def test_a_draft_is_removed_once_it_is_a_day_old(tmp_path, monkeypatch):
    (draft := files.draft_name(tmp_path / "out")).touch()
    files.write_text(tmp_path / "out", "")
    assert draft.exists()
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    files.write_text(tmp_path / "out", "")
    assert not draft.exists()
