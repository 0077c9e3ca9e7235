"""Write a Reshape's target as a constant, though some of its sizes are free."""

import numpy as np

from mowork.graph.symbolic.operands import Sizes


def constant_target(source: Sizes | None, result: Sizes | None, may_mix: bool = False) -> np.ndarray | None:
    """With -1 for one free size, or with 0 for those that stay on their axis. None if neither will do.

    A target with both fails on an empty tensor, so `may_mix` is for a Reshape that has a -1 already.
    """
    if result is None or 0 in result:
        return None
    target = [size if isinstance(size, int) else -1 for size in result]
    if target.count(-1) > 1:
        for axis, (old, new) in enumerate(zip(source or (), result, strict=False)):
            if old == new and target[axis] == -1:
                target[axis] = 0
        if target.count(-1) > may_mix:
            return None
    return np.array(target, np.int64)
