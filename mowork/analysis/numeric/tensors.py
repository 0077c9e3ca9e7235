"""One tensor, before and after."""

from dataclasses import dataclass
from typing import Any

from mowork.analysis.error import Error, measure
from mowork.analysis.numeric.comparison import Comparison
from mowork.analysis.numeric.trace import Trace
from mowork.errors import MoworkError, unknown
from mowork.graph import Snapshot, name
from mowork.result import Result
from mowork.runtime import RunError


@dataclass(frozen=True, eq=False, repr=False)
class TensorPair(Result):
    """A side that lacks the tensor has None for its name and values."""

    name_before: str | None
    name_after: str | None
    before: Any
    after: Any

    @property
    def error(self) -> Error | None:
        return measure(self.before, self.after) if self.name_before and self.name_after else None

    def data(self) -> dict[str, Any]:
        return {
            "before": self.name_before,
            "after": self.name_after,
            "error": self.error and self.error.data(),
        }

    def __repr__(self) -> str:
        shown = self.before if self.name_after is None else self.after
        state = self.error or ("only before" if self.name_after is None else "only after")
        return f"{self.name_after or self.name_before} {list(getattr(shown, 'shape', ()))}: {state}"


def pair_tensor(
    comparison: Comparison,
    wanted: str | None,
    earlier: str | None = None,
    start: int = 0,
    end: int | None = None,
) -> TensorPair:
    """Across the commits from `start` to `end`. `wanted` names a tensor or node after, or else before.

    `earlier` names the tensor before, for one that the model after lacks.
    """
    evidence = comparison.evidence
    traces = [evidence.start, *(step.after for step in evidence.checks)]
    if evidence.failure or (end or len(comparison.history.commits)) >= len(traces):
        raise MoworkError(f"There are no values to show. {comparison.reason}")
    before, after = traces[start], traces[-1 if end is None else end]
    partners = evidence.pairs(start, end).tensors
    new = _resolve(after.model, wanted)
    old = partners.earlier.get(new or "") or _resolve(before.model, earlier or (None if new else wanted))
    if new is None and old is None:
        raise unknown("tensor or node", wanted or earlier, [*after.model.values, *after.model.by_name])
    new = new or partners.later.get(old or "")
    return TensorPair(old, new, _values(before, old), _values(after, new))


def _resolve(model: Snapshot, wanted: str | None) -> str | None:
    if wanted in model.values:
        return wanted
    return name(model.node(wanted).outputs[0]) if wanted and wanted in model.by_name else None


def _values(trace: Trace, tensor: str | None) -> Any:
    if tensor is None:
        return None
    value = trace.model.value(tensor)
    if (constant := trace.model.constant(value)) is not None:
        return constant
    if value.graph is not trace.model.graph:
        raise MoworkError(
            f"{tensor} lies inside a Loop, If or function, where values cannot be read. "
            "Look at the outputs of the node that holds it."
        )
    try:
        return trace.fetch([tensor])[tensor]
    except RunError as error:
        raise MoworkError(f"{tensor} cannot be computed: {error}.") from error
