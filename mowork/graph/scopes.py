"""The module that a node belongs to, read from its name."""

import re

import onnx_ir as ir

from mowork.graph.topology import name

Scope = tuple[str, ...]


def scope_in_name(node: ir.Node) -> Scope | None:
    # PyTorch's newer exporter writes ": Net/layer1: Sequential/conv: aten.conv2d" here.
    if namespace := node.metadata_props.get("namespace"):
        return tuple(filter(None, (part.partition(":")[0] for part in namespace.split("/")[:-1])))
    # TFLite joins the names of fused operators, and tf2onnx prefixes the nodes that it copies.
    own = re.sub(r"^copy__\d+/", "", name(node).partition(";")[0])
    for separator in "/.":
        if separator in own:
            return tuple(filter(None, own.split(separator)[:-1]))
    return None


def inherit_scope(new: ir.Node, old: ir.Node) -> None:
    """Where a module is not told by names, a new node would otherwise belong to none."""
    if namespace := old.metadata_props.get("namespace"):
        new.metadata_props.setdefault("namespace", namespace)
