"""Bounds on a rewrite that runs again until nothing matches, since it may never get there."""

from mowork.graph import Snapshot
from mowork.graph.provenance import origin

_MOST_IDLE_ROUNDS = 50
_SPARE_NODES, _SPARE_BYTES, _GROWTH = 1000, 2**28, 10
_MOST_NODES_KEPT = 500_000


class Rounds:
    """A round makes progress if it leaves fewer nodes than ever, or fewer that the rewrite did not make."""

    def __init__(self, rewrite: str, start: Snapshot) -> None:
        self._rewrite, self._last = rewrite, start
        self._fewest = self._counts(start)
        self._most_nodes = _SPARE_NODES + _GROWTH * len(start.by_name)
        self._bytes_left = _SPARE_BYTES + 2 * sum(_weight_bytes(start).values())
        self._idle = self._nodes_kept = self.count = 0

    def add(self, model: Snapshot) -> None:
        counts = self._counts(model)
        fewest = min(counts[0], self._fewest[0]), min(counts[1], self._fewest[1])
        if fewest == self._fewest:
            self._idle += 1
            known = _weight_bytes(self._last)
            self._bytes_left -= sum(size for key, size in _weight_bytes(model).items() if key not in known)
        self._fewest, self._last = fewest, model
        self._nodes_kept += len(model.by_name)
        self.count += 1

    @property
    def is_endless(self) -> bool:
        has_grown = len(self._last.by_name) > self._most_nodes or self._bytes_left < 0
        return has_grown or self._idle >= _MOST_IDLE_ROUNDS

    @property
    def is_full(self) -> bool:
        """Each round's graph is kept for the diff and the check."""
        return self.count >= _MOST_IDLE_ROUNDS and self._nodes_kept > _MOST_NODES_KEPT

    def _counts(self, model: Snapshot) -> tuple[int, int]:
        origins = list(map(origin, model.nodes()))
        return len(origins), sum(made is None or made.rewrite != self._rewrite for made in origins)


def _weight_bytes(model: Snapshot) -> dict[int, int]:
    """By each tensor's identity, which snapshots share."""
    return {id(t): t.nbytes for t in map(model.weight, model.values.values()) if t is not None}
