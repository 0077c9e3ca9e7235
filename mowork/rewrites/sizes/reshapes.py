"""Which axis of a Reshape's result a freed size belongs to. A fixed model does not say, least of all for a 1."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from mowork.graph.symbolic.formula import Formula, Size, exact_quotient
from mowork.graph.symbolic.operands import Sizes


def freed_result(old: Sizes, new: Sizes, result: Sizes) -> list[Size] | None:
    """The `result` that the input `old` gave, for the input `new`. None if a freed size is split over several axes."""
    sizes = list(result)
    for axis, (was, now) in enumerate(zip(old, new, strict=True)):
        if was == now:
            continue
        # In 6*N, a batch that was merged with six heads, only N moves.
        factor = now.terms[0][1] if isinstance(now, Formula) and len(now.terms) == 1 else 1
        before, after = exact_quotient(was, factor), exact_quotient(now, factor)
        if before is None or after is None or (owner := _owner(old, axis, before, factor, result)) is None:
            return None
        if (rest := exact_quotient(sizes[owner], before)) is None:
            return None
        sizes[owner] = rest * after
    return sizes


def outermost_axis(old: Sizes, axis: int, result: Sizes) -> int | None:
    """The axis of the result at which that of the input begins."""
    start, starts = _starts(old)[axis], _starts(result)
    return next((j for j in range(len(result)) if result[j] != 1 and starts[j] == start), None)


def _owner(old: Sizes, axis: int, length: Size, factor: int, result: Sizes) -> int | None:
    own, starts = _starts(old), _starts(result)

    def holding(start: Size) -> list[int]:
        return [
            j
            for j in range(len(result))
            if _divides(starts[j], start) and _divides(start * length, starts[j + 1])
        ]

    outer, inner = holding(own[axis]), holding(own[axis] * factor)
    for axes in (outer, inner):
        if whole := [j for j in axes if result[j] == length]:
            earlier = sum(old[i] == 1 and own[i] == own[axis] for i in range(axis))
            return whole[min(earlier, len(whole) - 1)]
    # A 1 between two axes may join either. Layers join it to what follows, but never to the features.
    axes = outer or inner
    return max((j for j in axes if j < len(result) - 1), default=axes[0] if axes else None)


def _starts(shape: Sequence[Size]) -> list[Size]:
    """For each axis, the product of those before it."""
    return list(accumulate(shape, mul, initial=1))


def _divides(divisor: Size, size: Size) -> bool:
    return exact_quotient(size, divisor) is not None
