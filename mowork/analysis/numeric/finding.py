"""What checking finds, on the samples and in the search."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mowork.analysis.error import Error
from mowork.analysis.numeric.trace import Trace
from mowork.units import counted


@dataclass(frozen=True, eq=False)
class Witness:
    """The values on which a finding shows, from which a reproducer is cut."""

    before: Trace
    after: Trace
    partners: Mapping[str, str]
    tensors: tuple[str, str]
    """The one before, and the one after that should equal it."""


@dataclass(frozen=True)
class Finding:
    """The error introduced at one place."""

    rewrite: str | None
    site: str | None
    node: str
    tensor: str
    tensor_before: str
    error: Error
    group: tuple[str, ...] = ()
    """All the nodes since the last tensors that could be compared."""
    unsure: bool = False
    pattern: str = ""
    """How the tensor differs, where that is simple: "scaled by 1.05"."""
    iteration: int = 0
    """For a tensor in a body, which of its runs it was."""
    is_loss: bool = False
    """Whether it is what a narrow model's outputs lose, which has yet to be put down to a layer."""
    witness: Witness | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Fault:
    """A finding of the search."""

    finding: Finding
    values: str
    """What it shows on: "all zeros", "x of shape [3, 5, 4]"."""
    reached: bool
    """Whether an input of the model leads there, and not only values at the edit's own inputs."""


@dataclass(frozen=True)
class Unchecked:
    """A changed node that could not be run at all."""

    rewrite: str | None
    node: str
    reason: str

    def __str__(self) -> str:
        where = f" at {self.node}" if self.node else ""
        return f"{self.rewrite or 'the second model'} could not be checked{where}: {self.reason}"


@dataclass(frozen=True)
class SearchResult:
    places: int = 0
    """Edits, or stretches in which two models differ."""
    probes: int = 0
    """Runs of one place alone."""
    inputs: int = 0
    """Further inputs of the whole model."""
    fault: Fault | None = None
    counterexample: Mapping[str, Any] | None = None
    unchecked: tuple[Unchecked, ...] = ()

    def __str__(self) -> str:
        probes = f"{counted(self.probes, 'probe')} at {counted(self.places, 'changed place')}"
        tried = [(self.probes, probes), (self.inputs, counted(self.inputs, "more input"))]
        return " and ".join(words for count, words in tried if count)
