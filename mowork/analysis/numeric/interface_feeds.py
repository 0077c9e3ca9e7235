"""Feeds across the edits that change what a model takes: tensors at a cut, and sizes that became fixed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mowork.analysis.numeric.trace import Trace
from mowork.engine.replay import History
from mowork.errors import MoworkError, listed
from mowork.graph import Snapshot
from mowork.runtime import Aborted, RunError, load_error
from mowork.samples.caller import Caller
from mowork.samples.feeds import converted
from mowork.samples.sample import Sample
from mowork.shapes import fits, show_shape

Feeds = dict[str, Any]


def sampled_callers(history: History) -> list[Caller]:
    """The callers without the inputs that a cut made, which no sample gives."""
    made = {key for commit in history.commits for key in commit.cut_inputs}
    if not made:
        return history.callers
    return [replace(c, inputs={key: c[key] for key in c if key not in made}) for c in history.callers]


def completed(
    history: History, feeds: Sequence[Feeds], trace: Callable[[Snapshot, Feeds], Trace]
) -> list[Feeds]:
    """`feeds`, with the tensors that the model before a cut computes there."""
    done, callers = [feeds[0]], history.callers
    made: set[str] = set()
    for commit, fed, old, new in zip(history.commits, feeds[1:], callers, callers[1:], strict=False):
        earlier, fed = done[-1], dict(fed)
        for key in made.intersection(new):
            is_alike = replace(old[key], shape=None) == replace(new[key], shape=None)
            fed |= (
                {key: earlier[key]} if is_alike else converted(key, {key: earlier[key]}, old[key], new[key])
            )
        if keys := commit.cut_inputs:
            made.update(keys)
            try:
                fed |= trace(commit.before, earlier).fetch(keys)
            except RunError as error:
                if isinstance(error, Aborted) or not load_error(commit.before):
                    raise MoworkError(
                        f"The model cannot be run as far as the cut at {listed(keys)}: {error}."
                    ) from error
                # No sample can reach them, as behind a custom operator. All the models start from made-up ones.
                invented = Sample("").feeds([Caller({key: new[key] for key in keys})])[0]
                done = [
                    f | {k: invented[k] for k in keys if k in m.values}
                    for f, m in zip(done, history.models, strict=False)
                ]
                fed |= invented
        for key, shape in (item for applied in commit.edits for item in applied.edit.sizes.items()):
            if isinstance(array := earlier.get(key), np.ndarray) and not fits(array.shape, shape):
                raise MoworkError(
                    f"The sample for {key!r} is {show_shape(array.shape)}, and {commit.rewrite} fixes it to "
                    f"{show_shape(shape)}. Give a sample of that shape."
                )
        done.append(fed)
    return done
