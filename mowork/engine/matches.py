"""For each site of a rewrite: applied, switched off or refused."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import onnx_ir as ir

from mowork.engine.edit import Offer
from mowork.result import Result


class Status(StrEnum):
    APPLIED = "applied"
    OFF = "switched off"
    REFUSED = "refused"


@dataclass(frozen=True, repr=False)
class Match(Result):
    rewrite: str
    site: str
    """The name by which it is switched off. Empty if the refusal concerns the whole model."""
    status: Status
    nodes: tuple[ir.Node, ...] = ()
    reason: str = ""
    """Why it was refused, or why a lossy rewrite would leave it switched off."""
    note: str = ""
    offer: Offer | None = None

    @property
    def applied(self) -> bool:
        return self.status is Status.APPLIED

    def data(self) -> dict[str, Any]:
        offer = self.offer and {"rewrite": self.offer.rewrite, "parameters": dict(self.offer.parameters)}
        keys = ("rewrite", "site", "status", "reason", "note")
        return {key: getattr(self, key) for key in keys} | {"offer": offer}

    def __repr__(self) -> str:
        what = operators(self.nodes)
        where = f"{self.site} ({what}): " if self.site and what else f"{self.site}: " if self.site else ""
        return where + ": ".join(filter(None, [self.status, self.reason or self.note]))


class Matches(list[Match], Result):
    """Every site of one rewrite. With no site at all, it holds one refusal that says so."""

    @property
    def applied(self) -> list[Match]:
        return [match for match in self if match.applied]

    @property
    def refused(self) -> list[Match]:
        return [match for match in self if match.status is Status.REFUSED]

    def data(self) -> list[dict[str, Any]]:
        return [match.data() for match in self]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self))


def operators(nodes: tuple[ir.Node, ...] | list[ir.Node]) -> str:
    """Such as "Min + Max". Constants are left out beside other nodes, and a long list is cut short."""
    kinds = [node.op_type for node in nodes if node.op_type != "Constant"] or [n.op_type for n in nodes]
    if len(kinds) <= 4:
        return " + ".join(kinds)
    blocks = [kind for kind in kinds if kind in ("Loop", "If", "Scan", "Resize")]
    return f"{(blocks or kinds)[-1]} + {len(kinds) - 1} more nodes"
