"""When the original model does not run on made-up inputs, try others, and say what was fed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from mowork.analysis.numeric.evidence import Checker, Evidence, digests, feeds_along, run_original
from mowork.analysis.numeric.interface_feeds import sampled_callers
from mowork.engine.replay import History
from mowork.errors import MoworkError, listed
from mowork.graph.requirements import operand_values, required_shapes
from mowork.runtime import Aborted, RunError, load_error, time_limit
from mowork.samples.guesses import USUAL, Guess
from mowork.samples.ranges import outside_ranges
from mowork.samples.sample import Sample

_MOST_VALUES = 2**22


def examine(checker: Checker, history: History, sample: Sample) -> Evidence:
    """Like `checker.examine`, and no slower if the first inputs run."""
    guess = sample.guess(sampled_callers(history))
    evidence = checker.examine(history, sample)
    if evidence.failure and not checker.aborted:
        find_inputs_that_run(checker, history, sample)
    if sample.guess(history.callers) is not guess:  # Perhaps by another thread.
        evidence = checker.examine(history, sample)
    made_up = {key: evidence.start.feeds.get(key) for key in sample.made_up(history.caller)}
    if not evidence.failure:
        evidence.notes += _notes(history, evidence, made_up)
    elif made_up and evidence.start.feeds and not load_error(history.original):
        others = " Other sizes and values failed too." * sample.has_alternatives(history.caller)
        evidence.failure += (
            f" The input was made up: {_describe(made_up)}.{others * (not checker.aborted)} Give your own as the "
            "sample ({input name: array} or an .npz file), or set `shapes` and `ranges`."
        )
    return evidence


def find_inputs_that_run(checker: Checker, history: History, sample: Sample) -> None:
    """Settle `sample` on the first guess that the original model runs on."""
    if sample.is_settled(sampled_callers(history)) or not sample.has_alternatives(history.caller):
        return
    guess = USUAL
    with suppress(RunError), time_limit():  # A crash or an endless Loop ends the attempts.
        guess = next(_guesses_that_run(checker, history, sample), USUAL)
    sample.settle(sampled_callers(history), guess)


def _guesses_that_run(checker: Checker, history: History, sample: Sample) -> Iterator[Guess]:
    model = history.original
    tried: set[object] = set()

    def runs(guess: Guess) -> bool:
        try:
            trial = sample.guessing(guess)
            if guess is not USUAL and trial.size(history.caller) > room:
                return False
            feeds = feeds_along(history, trial, checker)[0]
            if (digest := digests([feeds])[0]) in tried:
                return False
            tried.add(digest)
            run_original(history, checker.trace(model, feeds, checker.runtime))
        except Aborted:
            raise
        except (RunError, MoworkError):
            return False
        return True

    room = max(_MOST_VALUES, 4 * sample.size(history.caller))
    if runs(USUAL):
        yield USUAL
    elif not load_error(model):
        solved = Guess(shapes=required_shapes(model), operands=operand_values(model))
        yield from filter(runs, sample.alternatives(history.caller, solved))


def range_notes(evidence: Evidence) -> Iterator[str]:
    ranges = evidence.sample.ranges
    for key, (least, most) in outside_ranges(evidence.start.feeds, ranges):
        yield (
            f"The sample lies outside `ranges`: in {evidence.sample.name}, {key} runs from {least:g} to "
            f"{most:g}, and its range from {ranges[key][0]:g} to {ranges[key][1]:g}."
        )


def _notes(history: History, evidence: Evidence, made_up: Mapping[str, Any]) -> Iterator[str]:
    sample = evidence.sample
    if inner := {
        key: feed for key, feed in evidence.start.feeds.items() if history.original.value(key).producer()
    }:
        yield f"The model does not run as far as the cut, so the tensors there were made up: {_describe(inner)}."
    outputs = {value.name for value in history.original.graph.outputs}  # A file may hold them too.
    if ignored := [key for key in sample.ignored if key not in outputs]:
        yield f"The model does not take {listed(ignored)}, so that part of the sample was left out."
    if made_up and sample.arrays:
        yield f"The sample does not give every input. The rest were made up: {_describe(made_up)}."
    if sample.picture is not None and (sides := sample.guess(history.callers).sides):
        size = f"{sides[1]} × {sides[0]}"
        yield f"The model does not run at the picture's own size, so its free sides were set to {size}."


def _describe(feeds: Mapping[str, Any]) -> str:
    def one(feed: Any) -> str:
        if not isinstance(feed, np.ndarray):
            return f"a {'map' if isinstance(feed, dict) else 'sequence'} of {len(feed)}"
        kind = f"{'string' if feed.dtype.hasobject else feed.dtype} {list(feed.shape)}"
        if not feed.size or feed.dtype.kind not in "iufb":
            return kind
        low, high = (
            f"{end:.3g}" if isinstance(end, float) else end for end in (feed.min().item(), feed.max().item())
        )
        return f"{kind} = {low}" if low == high else f"{kind} from {low} to {high}"

    return listed((f"{key} {one(feed)}" for key, feed in feeds.items()), 6)
