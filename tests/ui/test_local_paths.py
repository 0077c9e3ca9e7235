import base64
import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markupsafe import escape
from support import parse

import mowork
from mowork import graph
from mowork.ui.local_paths import PathRemover


def model():
    made = parse("g (float[4] x) => (float[4] y) { i = Identity(x)  y = Neg(i) }")
    made.graph.node[1].name = "/layer1/act/Neg"
    return made


@pytest.mark.parametrize(
    "folder",
    [
        "/home/ann/",
        "/srv/Ann O'Neil/R&D (new)/",
        "C:\\Users\\Ann Lee\\",
        "d:/ann/",
        "\\\\server\\ann\\",
        "~/ann/",
        "file:///srv/ann/",
    ],
)
def test_folders_go_and_the_file_name_stays(folder):
    remover = PathRemover([])
    for spell in (str, repr, lambda text: str(escape(repr(text)))):
        text = f"cannot read {spell(folder + 'table.csv')} and x/y"
        assert re.fullmatch(r"cannot read \S{0,5}table.csv\S{0,5} and x/y", remover.from_text(text))


@pytest.mark.parametrize(
    "text",
    [
        "at /layer1/act/Neg",
        "Features/block/Conv",
        "(x - m) / s / 2",
        "<b>a</b>/<br/>",
        "https://onnx.ai/a/b",
        "base64,/9j/4A/A",
    ],
)
def test_what_only_looks_like_a_path_stays(text):
    assert PathRemover([graph.load(model())]).from_text(text) == text


@pytest.mark.parametrize("folder", ["/srv/private place/", "C:\\private\\place\\"])
def test_a_report_holds_no_local_folder(tmp_path, folder):
    def reads(model, table: str = ""):
        raise OSError(2, "No such file", table)
        yield

    source = model()
    source.graph.name = f"{folder}net.pt"
    with pytest.warns(UserWarning, match="private"):
        bench = mowork.Workbench(source).enable("cleanup").enable(reads, table=f"{folder}table.csv")
    page = bench.report(tmp_path / "r.html").read_text("utf-8")
    packed = re.findall(r'<script type="text/plain"[^>]*>([^<]+)', page)
    texts = [page.partition("<main")[2].partition("</main>")[0]]
    texts += [gzip.decompress(base64.b64decode(part)).decode() for part in packed]
    assert len(texts) == 3 and not any("private" in text for text in texts)
    assert "table.csv" in texts[0] and "<title>net.pt" in page and "/layer1/act/Neg" in texts[1]


_PIECES = [
    "/",
    "/",
    "\\",
    " ",
    "\n",
    "\xa0",
    '"',
    ":",
    "~",
    "C:",
    "file://",
    "layer1",
    "act",
    "ann",
    "é",
    "𝐀",
    ".",
    "…",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(_PIECES), max_size=8).map("".join))
def test_json_loses_what_its_strings_would(text):
    remover = PathRemover([graph.load(model())])
    for each in (text, f"{text}/ann/x", f"{text}/layer1/act/x"):
        assert json.loads(remover.from_json(json.dumps([each]))) == [remover.from_text(each)]
