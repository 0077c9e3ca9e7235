"""Models as data: opening, reading and saving them."""

from mowork.graph.inputs import ARITHMETIC
from mowork.graph.loading import load
from mowork.graph.names import Names
from mowork.graph.saving import save
from mowork.graph.snapshot import Snapshot, has_references, is_op
from mowork.graph.topology import bodies, name, reachable, reads, upstream
from mowork.graph.weights import PLAIN_TYPES, frozen

__all__ = [
    "ARITHMETIC",
    "PLAIN_TYPES",
    "Names",
    "Snapshot",
    "bodies",
    "frozen",
    "has_references",
    "is_op",
    "load",
    "name",
    "reachable",
    "reads",
    "save",
    "upstream",
]
