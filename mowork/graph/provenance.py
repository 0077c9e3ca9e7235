"""Where a node came from."""

from dataclasses import dataclass

import onnx_ir as ir

from mowork.graph.cloning import stored_meta

_KEY = "mowork.origin"


@dataclass(frozen=True)
class Origin:
    rewrite: str
    site: str
    label: str = ""
    """What to call the node in place of its operator, such as "Relu1"."""


def origin(node: ir.Node) -> Origin | None:
    """The edit that made `node`, or None if it came with the model."""
    return stored_meta(node).get(_KEY)


def stamp(node: ir.Node, source: Origin) -> None:
    node.meta[_KEY] = source
