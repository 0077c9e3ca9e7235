"""Writes api.md from the public names' docstrings: `python docs/api.py`."""

import inspect
import re
from pathlib import Path
from typing import Any

import mowork

PAGE = Path(__file__).with_suffix(".md")
# The other classes' methods serve mowork itself.
WITH_MEMBERS = (mowork.Workbench, mowork.Recipe)


def reference() -> str:
    parts = [
        "# API\n\nEvery name of the `mowork` module. `python docs/api.py` makes this page from the docstrings."
    ]
    for name in sorted(mowork.__all__, key=lambda name: (name != "Workbench", name.lower())):
        public = getattr(mowork, name)
        parts.append(f"## {name}\n\n{_entry(name, public)}")
        for key, member in inspect.getmembers(public) if public in WITH_MEMBERS else ():
            if (
                not key.startswith("_")
                and (callable(member) or isinstance(member, property))
                and member.__doc__
            ):
                parts.append(f"### {name}.{key}\n\n{_entry(key, member)}")
    return "\n\n".join(parts) + "\n"


def _entry(name: str, public: Any) -> str:
    # A docstring gives each parameter a line, as `name: meaning`.
    text = re.sub(r"^([a-z_]+): ", r"- \1: ", inspect.getdoc(public) or "", flags=re.MULTILINE)
    if isinstance(public, property) or public in (mowork.MoworkError, mowork.Verdict):
        return text
    given = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(public).parameters.values()
        if p.name != "self"
    ]
    return f"`{name}{inspect.Signature(given)}`\n\n{text}"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
