"""What is checked before a file is written."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from mowork.analysis.numeric.comparison import Verdict
from mowork.files import FilesRead, PathLike, check_not_read, check_target, recording_reads
from mowork.graph import saving
from mowork.messages import progress_bar, warn
from mowork.runtime import load_error
from mowork.state import State

Method = TypeVar("Method", bound=Callable[..., Any])


def protects_what_it_reads(method: Method) -> Method:
    """For a workbench's methods: no output replaces a file that they read, while that model is open."""

    @wraps(method)
    def recording(bench: Any, /, *arguments: Any, **options: Any) -> Any:
        before = getattr(bench, "state", None)
        with recording_reads() as read:
            result = method(bench, *arguments, **options)
        kept = bench.state.caches.files_read
        if before and before.original is bench.state.original:
            kept.update(before.caches.files_read)
        # A model knows its own files, and a second model's are free again once it has gone.
        kept.update({path: what for path, what in read.items() if what not in ("model", "weights file")})
        return result

    return cast(Method, recording)


def writable(state: State, path: PathLike, is_recipe: bool = False) -> Path:
    """`path`, if it may be replaced. A recipe may be loaded, changed and saved again."""
    target = Path(path).expanduser()
    for model in filter(None, (state.original, state.against)):
        saving.check_not_source(model, target)
    check_target(path)
    check_not_read(target, kept_from_recipes(state) if is_recipe else dict(state.caches.files_read))
    return target


def kept_from_recipes(state: State) -> FilesRead:
    """The files that saving a recipe must not replace."""
    models = filter(None, (state.original, state.against))
    read = {path: what for path, what in dict(state.caches.files_read).items() if what != "recipe"}
    return read | {path: "source model" for model in models for path in model.source.files}


def obstacle_to_saving(state: State) -> str:
    """Why the rewritten model should not be saved; empty if it may be."""
    history = state.history
    for step in history.steps:
        if step.error:
            return f"{step.rewrite.name} could not be applied. {step.error}"
    if not history.commits:
        return ""
    with progress_bar(label="Comparing") as progress:
        comparison = state.compare(progress)
    if comparison.verdict in (Verdict.DIVERGED, Verdict.SUSPECT):
        return f"the verdict is {comparison.verdict}. {comparison.reason}"
    if unchecked := next((each for each in comparison.unchecked if each.rewrite), None):
        return f"{unchecked}. {comparison.reason}"
    if comparison.verdict is Verdict.NOT_RUN:
        warn(
            f"Saving a model whose edits could only be checked on their own. {comparison.reason}",
            stacklevel=3,
        )
    if (error := load_error(history.current)) and not load_error(history.original):
        guilty = next(commit for commit in history.commits if load_error(commit.after))
        return f"after {guilty.rewrite or 'the second model'}, the model no longer opens: {error}"
    return ""
