"""One tensor, before and after."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any

from mowork.analysis.error import Error, measure
from mowork.analysis.numeric.bodies import runs_of
from mowork.analysis.numeric.comparison import Comparison
from mowork.analysis.numeric.precision.encoding import Encoding, real_values, storage
from mowork.analysis.numeric.precision.figures import Figures, figures_of
from mowork.analysis.numeric.precision.lossy_check import LossyCheck
from mowork.analysis.numeric.precision.narrow_types import deployed
from mowork.analysis.numeric.trace import Trace
from mowork.errors import MoworkError, unknown
from mowork.graph import Snapshot, is_op, name
from mowork.result import Result
from mowork.runtime import RunError


@dataclass(frozen=True, eq=False, repr=False)
class TensorPair(Result):
    """A side that lacks the tensor has None for its name and values."""

    name_before: str | None
    name_after: str | None
    before: Any
    after: Any
    iteration: int | None = None
    """Which of its runs this is, for a tensor that may be computed more than once."""
    held_as: Encoding | None = None
    """How a narrow model holds it. `after` is then the real numbers that it stands for."""

    @property
    def figures(self) -> Figures | None:
        """SQNR, cosine and the saturated share; None unless both sides have numbers of one shape."""
        error = self.error
        return figures_of(self.before, self.after, self.held_as) if error and not error.mismatch else None

    @property
    def error(self) -> Error | None:
        return measure(self.before, self.after) if self.name_before and self.name_after else None

    def data(self) -> dict[str, Any]:
        return {
            "before": self.name_before,
            "after": self.name_after,
            "error": self.error and self.error.data(),
            "figures": (figures := self.figures) and figures.data(),
        }

    def __repr__(self) -> str:
        shown = self.before if self.name_after is None else self.after
        state = self.error or ("only before" if self.name_after is None else "only after")
        state = f"{state}; {figures}" if self.held_as and (figures := self.figures) else state
        return f"{self.name_after or self.name_before} {list(getattr(shown, 'shape', ()))}: {state}"


def pair_tensor(
    comparison: Comparison,
    wanted: str | None,
    earlier: str | None = None,
    start: int = 0,
    end: int | None = None,
    iteration: int = 0,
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
    is_repeated = any(key and _is_repeated(t.model, key) for t, key in ((before, old), (after, new)))
    lossy = [step for step in evidence.checks[start:end] if isinstance(step, LossyCheck)]
    if not lossy:
        values = _values(before, old, iteration), _values(after, new, iteration)
        return TensorPair(old, new, *values, iteration if is_repeated else None)
    # A quantised layer's result is the one after its quantiser, in the kernel that the runtime deploys.
    if (link := lossy[-1].stages.links.get(new or "")) and link.stored in after.model.values:
        new = link.stored
    sides = (deployed(before), old), (deployed(after), new)
    olds, news = (key and real_values(trace, key, _values(trace, key, iteration)) for trace, key in sides)
    held = storage(after, new) if new else None
    return TensorPair(old, new, olds, news, iteration if is_repeated else None, held)


def _resolve(model: Snapshot, wanted: str | None) -> str | None:
    if wanted in model.values:
        return wanted
    return name(model.node(wanted).outputs[0]) if wanted and wanted in model.by_name else None


def _is_repeated(model: Snapshot, tensor: str) -> bool:
    graph = model.value(tensor).graph
    while is_op(owner := model.owners.get(graph), "If") and owner:
        graph = owner.graph
    return graph is not model.graph


def _values(trace: Trace, tensor: str | None, iteration: int) -> Any:
    if tensor is None:
        return None
    if (constant := trace.model.constant(trace.model.value(tensor))) is not None:
        return constant
    if not isinstance(iteration, Integral):
        raise MoworkError(f"iteration is a whole number, not {iteration!r}.")
    wanted = iteration if _is_repeated(trace.model, tensor) else 0
    try:
        runs = islice(runs_of(trace, tensor), wanted + 1 if wanted >= 0 else None)
        last = deque(enumerate(runs), max(1, -wanted))
        count = last[-1][0] + 1 if last else 0
        if not count:
            raise MoworkError(
                f"{tensor} lies in a branch or a body that this sample does not reach. Try another."
            )
        if not -count <= wanted < count:
            raise MoworkError(
                f"{tensor} is computed in iterations 0 to {count - 1} on this sample, not in {wanted}."
            )
        return last[0][1].fetch([tensor])[tensor]
    except RunError as error:
        raise MoworkError(f"{tensor} cannot be computed: {error}.") from error
