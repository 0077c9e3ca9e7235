"""Models as data: opening, reading and saving them."""

from mowork.graph.loading import load
from mowork.graph.saving import save
from mowork.graph.snapshot import Snapshot

__all__ = ["Snapshot", "load", "save"]
