"""Take the folders of local paths out of a report, wherever they come from. File names stay."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

from mowork.graph import Snapshot

_WORD = r"""(?:[^\s/\\<>"'&|:*?;]|&amp;|&(?!\#?\w+;)|(?:'|&\#39;)(?=\w))++"""
_SPACE = r"(?<!\.[a-z]{2})(?<!\.[a-z]{3})(?<!\.[a-z]{4})\ "  # After a file's suffix, the sentence goes on.
_FOLDER = rf"{_WORD}(?:{_SPACE}{_WORD}){{0,7}}"
_TAGS = r"(?:</span><span[^<>]*>)?"  # Highlighted code has its backslashes in spans of their own.
_SLASH = rf"(?:{_TAGS}\\+{_TAGS}|/)"
_BEFORE = r"""\s"'`(\[{=>;,:"""
_FOLDERS = re.compile(
    rf"""(?<![^{_BEFORE}])(?<!base64,)
    (?: (?:file://)? /(?=[\w.])(?P<root>{_FOLDER})/ (?:{_FOLDER}/)*
      | (?:(?:file:///)?[A-Za-z]: | ~ | \\\\+[\w.$-]+) {_SLASH} (?:{_FOLDER}{_SLASH})* )""",
    re.VERBOSE,
)
_HOMES = {"home", "Users"}


class PathRemover:
    """PyTorch's node names, such as /layer1/conv/Conv, look like paths. The models' own are left alone."""

    def __init__(self, models: Iterable[Snapshot]) -> None:
        names = (key for model in models for key in (*model.by_name, *model.values))
        self._scopes = {found["root"] for key in names for found in _FOLDERS.finditer(key)} - {None, *_HOMES}
        # The first slash of whatever could be removed. It is searched for many times faster than `_FOLDERS`.
        scopes = (re.escape(f"{scope}/") for scope in self._scopes if not os.access(f"/{scope}", os.F_OK))
        kept = "|".join([r"[\s/>]", *scopes])
        self._first_slash = re.compile(rf"/(?:(?<=~/)|(?<=file:/)|(?<=\b\w:/)|(?<=[{_BEFORE}]/)(?!{kept}))")

    def from_text(self, text: str) -> str:
        return _FOLDERS.sub(self._replacement, text) if "/" in text or "\\" in text else text

    def from_json(self, text: str) -> str:
        """`text` is in ASCII, as `json.dumps` writes it."""
        unescaped = text.encode().decode("unicode_escape")
        if "\\" not in unescaped and not self._first_slash.search(unescaped):
            return text
        return json.dumps(self._from_value(json.loads(text)), separators=(",", ":"))

    def from_page(self, page: str) -> str:
        """Not from the scripts, nor from the title and the notes that its author typed."""
        start, end = page.index("</header>", page.index("<main")), page.rindex("</main>")
        return page[:start] + self.from_text(page[start:end]) + page[end:]

    def _from_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.from_text(key): self._from_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._from_value(item) for item in value]
        return self.from_text(value) if isinstance(value, str) else value

    def _replacement(self, found: re.Match[str]) -> str:
        folders, root = found[0], found["root"] or ""
        is_name = root in self._scopes or "…" in root  # A long name is drawn shortened.
        # A scope may share its name with a folder at the top, but hardly with one inside that too.
        is_folder = (
            is_name and folders.count("/") > 2 and os.access("/".join(folders.split("/")[:3]), os.F_OK)
        )
        return folders if is_name and not is_folder else ""
