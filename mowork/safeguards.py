"""What is checked before a file is written."""

from pathlib import Path

from mowork.analysis.numeric.comparison import Verdict
from mowork.errors import MoworkError
from mowork.files import PathLike
from mowork.graph import saving
from mowork.messages import progress_bar, warn
from mowork.runtime import load_error
from mowork.state import State


def writable(state: State, path: PathLike) -> Path:
    """`path`, unless it belongs to a source model or is the sample."""
    target = Path(path).expanduser()
    for model in filter(None, (state.original, state.against)):
        saving.check_not_source(model, target)
    sample = state.inputs.source
    for source in sample if isinstance(sample, list | tuple) else [sample]:
        if isinstance(source, str | Path) and Path(source).expanduser().resolve() == target.resolve():
            raise MoworkError(
                f"{target.name} is the sample, which is never overwritten. Choose another name."
            )
    return target


def obstacle_to_saving(state: State) -> str:
    """Why the rewritten model should not be saved; empty if it may be."""
    history = state.history
    for step in history.steps:
        if step.error:
            return f"{step.rewrite.name} could not be applied. {step.error}"
    if not history.commits:
        return ""
    with progress_bar() as progress:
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
