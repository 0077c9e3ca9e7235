"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from urllib.parse import unquote

import pytest
from support import ROOT

from mowork import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


@each_page
def test_the_examples_run_from_top_to_bottom(path, scratch):
    text, names = path.read_text("utf-8"), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        language, code = block.groups()
        if language == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # A failure then names its true line.
            exec(compile(lines_above + code, path, "exec"), names)
        elif language == "console":
            for line in re.findall(r"^\$ mowork (.*)", code.replace("\\\n", ""), re.MULTILINE):
                assert cli.main(shlex.split(line, comments=True)) == 0, line


@each_page
def test_links_and_images_resolve(path):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", path.read_text("utf-8")))
    links = re.findall(r'(?:\]\(|\b(?:src|href)=")([^)"\s]+)', prose)
    assert [link for link in links if not re.match(r"\w+:", link) and not resolves(path, link)] == []


@each_page
def test_the_files_that_it_names_exist(path):
    named = re.findall(r"[` ]((?:tests|benchmarks|mowork)/[\w/.-]*\w)", path.read_text("utf-8"))
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_api_page_says_what_the_docstrings_say():
    script = runpy.run_path(ROOT / "docs" / "api.py")
    assert script["PAGE"].read_text("utf-8") == script["reference"](), "Run python docs/api.py"


def resolves(page, link):
    name, _, anchor = unquote(link).partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.is_file()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text("utf-8")), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
