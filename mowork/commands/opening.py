"""From command-line arguments to a workbench."""

import re
from argparse import Namespace
from dataclasses import replace

from mowork.api import Workbench
from mowork.commands.outputs import check_outputs, outputs
from mowork.commands.references import check_reproducer, read_against, run_file
from mowork.errors import MoworkError
from mowork.files import check_not_read, recording_reads
from mowork.runtime import DEFAULT, Runtime
from mowork.safeguards import writable

_KEY = r"(?:^|[\s,;:]+)([A-Za-z_][\w-]*)\s*="


def open_workbench(args: Namespace) -> Workbench:
    """It also checks that the command may write its files, before any model is run."""
    check_outputs(args)
    with recording_reads() as read:
        bench = _open(args)
    for path in outputs(args).values():
        check_not_read(writable(bench.state, path), read)
    if folder := getattr(args, "reproducer", None):
        check_reproducer(bench.state, folder, read, outputs(args).values())
    return bench


def _open(args: Namespace) -> Workbench:
    given = vars(args)
    for path in given.get("define", ()):
        run_file(path)
    bench = Workbench(
        args.model,
        against=read_against(given.get("against")),
        preprocessing=_preprocessing(args.preprocessing),
        against_preprocessing=_preprocessing(given.get("against_preprocessing")),
        runtime=Runtime(given.get("provider") or DEFAULT.providers, given.get("optimize", False)),
        **{key: given.get(key) for key in ("sample", "labels", "shapes", "ranges", "recipe")},
    )
    bench.state = replace(bench.state, searches=not given.get("no_search"))
    bench.tolerance = given.get("tolerance")
    for text in given.get("apply", ()):
        names, parameters = read_settings(text)
        *earlier, last = re.split(r"[\s,;]+", names)
        for name in earlier:
            bench.enable(name)
        bench.enable(last, **parameters)
    bench.colour_by = given.get("colour_by")
    return bench.simplify() if given.get("simplify") else bench


def _preprocessing(text: str | None) -> dict[str, str] | None:
    preset, values = read_settings(text or "")
    return {**({"preset": preset} if preset else {}), **values} or None


def read_settings(text: str) -> tuple[str, dict[str, str]]:
    """`mean-std mean=1,2,3 std=2` gives the name, and each value as it was typed."""
    head, *rest = re.split(_KEY, text.strip())
    keys, values = rest[::2], rest[1::2]
    if keys[:1] == ["shapes"] and "=" in values[0]:  # As in `sizes shapes=batch=1,sequence=128`.
        keys, values = keys[:1], [text.partition("=")[2]]
    if len(set(keys)) < len(keys):
        raise MoworkError(f"A parameter is given twice in {text!r}. Keep one.")
    return head.strip(" ,;:"), dict(zip(keys, map(str.strip, values), strict=True))
