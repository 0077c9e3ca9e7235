"""A workbench's results for the terminal: as text for people, as JSON for programs."""

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mowork.api import Workbench
from mowork.engine.step import Step
from mowork.errors import MoworkError
from mowork.files import atomic_write, write_text
from mowork.messages import say, warn
from mowork.samples.arrays import save_arrays

_MOST_REFUSALS = 5


def tell(bench: Workbench, args: Namespace, saved: Path | None = None) -> None:
    """The rewrites, the diff and the verdict."""
    counterexample = _write_counterexample(bench, args.counterexample)
    reproducer = _write_reproducer(bench, args.reproducer)

    def as_json() -> str:
        return json.dumps(_data(bench, saved, counterexample, reproducer), indent=2)

    give(bench, args, partial(_text, bench), as_json, [saved, counterexample, reproducer])


def give(
    bench: Workbench,
    args: Namespace,
    text: Callable[[], str],
    as_json: Callable[[], str],
    written: Sequence[Path | str | None] = (),
) -> None:
    """A command's result, in the forms that `--report` and `--json` ask for."""
    if args.report:
        bench.report(args.report)
    if args.json == "-":
        say(as_json(), sys.stdout)
        return
    if args.json:
        write_text(args.json, as_json() + "\n")
    shown = "\n".join([text(), *(f"Wrote {path}" for path in (*written, args.json, args.report) if path)])
    # A model's names must not be able to steer the terminal.
    say("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in shown), sys.stdout)


def _write_counterexample(bench: Workbench, path: str | None) -> str | None:
    if not path:
        return None
    feeds = bench.compare().counterexample
    if feeds and all(isinstance(feed, np.ndarray) for feed in feeds.values()):
        with atomic_write(path) as file:
            save_arrays(file, feeds)
        return path
    why = "an .npz file cannot hold a sequence or a map" if feeds else "no counterexample was found"
    warn(f"{path} was not written: {why}.", stacklevel=1)
    return None


def _write_reproducer(bench: Workbench, folder: str | None) -> str | None:
    """Without one, the verdict and its exit code still stand."""
    try:
        return str(bench.reproducer(folder)) if folder else None
    except MoworkError as error:
        warn(f"{folder} was not written. {error}", stacklevel=1)
        return None


def _text(bench: Workbench) -> str:
    history = bench.state.history
    simplifying = [step for step in history.steps if history.is_simplified and step.rewrite.simplifies]
    unmatched = [step for step in simplifying if not (step.error or any(m.site for m in step.matches))]
    lines = [_step_text(step) for step in history.steps if step not in unmatched]
    if unmatched:
        lines.append(f"Nothing to simplify for {', '.join(step.rewrite.name for step in unmatched)}")
    lines += [repr(bench.diff()), repr(bench.compare())]
    if history.callers[-1] != history.callers[0]:
        lines.append(f"What the caller must now do\n{bench.caller!r}")
    return "\n".join(lines)


def _step_text(step: Step) -> str:
    counts = Counter(match.status for match in step.matches if match.site)
    refused = step.matches.refused
    summary = ", ".join(f"{count} {status}" for status, count in counts.items()) or "does not apply"
    more = [f"and {len(refused) - _MOST_REFUSALS} more"] if len(refused) > _MOST_REFUSALS else []
    notes = dict.fromkeys(match.note for match in step.matches.applied if match.note)
    reasons = [repr(match) if match.site else match.reason for match in refused[:_MOST_REFUSALS]]
    return "\n  ".join([f"{step.rewrite.name}: {summary}", *list(notes)[:_MOST_REFUSALS], *reasons, *more])


def _data(
    bench: Workbench, saved: Path | None, counterexample: str | None, reproducer: str | None
) -> dict[str, Any]:
    return bench.compare().data() | {
        "diff": bench.diff().data(),
        "matches": [match.data() for step in bench.state.history.steps for match in step.matches],
        "caller": bench.caller.describe(),
        "saved": saved and str(saved),
        "counterexample_file": counterexample,
        "reproducer": reproducer,
    }
