"""What a rewrite yields for each site: an Edit or a Refusal. Neither changes the model itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.graph import reachable
from mowork.samples.preprocessing import Preprocessing
from mowork.shapes import Shape


@dataclass(frozen=True, eq=False)
class Operation:
    """A node yet to be made, standing for its first output. `operation[1]` is its second."""

    op_type: str
    inputs: tuple[Expression | None, ...]
    attributes: Mapping[str, Any]
    name: str = ""
    domain: str = ""
    outputs: int = 1
    succeeds: str = ""
    """The name of the matched node that it stands for, where an edit has several of its kind."""

    def __getitem__(self, index: int) -> OperationOutput:
        return OperationOutput(self, range(self.outputs)[index])


@dataclass(frozen=True, eq=False)
class OperationOutput:
    operation: Operation
    index: int


@dataclass(frozen=True, eq=False)
class Constant:
    """A constant with a chosen name. A bare array will do where the name does not matter."""

    value: np.ndarray | ir.TensorProtocol
    name: str = ""


@dataclass(frozen=True, eq=False)
class Input:
    """A model input. It takes the place of the input of the same name, if there is one."""

    name: str
    dtype: ir.DataType | np.dtype | str
    shape: Sequence[int | str | None] | None


@dataclass(frozen=True, eq=False)
class Variable:
    """In a pattern, any tensor or attribute value: the same one wherever it occurs. Refusals call it `name`."""

    name: str
    constant: bool = False
    """Whether a tensor must be a constant."""


@dataclass(frozen=True, eq=False)
class Inlined:
    """An output of an If's branch. The branch's nodes and initializers move to the graph that holds the If."""

    branch: ir.Graph
    index: int


_Numbers = np.ndarray | np.generic | float | Sequence[float]
Expression = ir.Value | Operation | OperationOutput | Constant | Input | Variable | Inlined | _Numbers


def op(
    op_type: str,
    /,
    *inputs: Expression | None,
    name: str = "",
    domain: str = "",
    outputs: int = 1,
    **attributes: Any,
) -> Operation:
    """A new node: `op("Clip", x, -1, 1)`, `op("Transpose", x, perm=[0, 3, 1, 2])`.

    Write it as the newest opset does: constant inputs turn into attributes where the model's opset wants them.
    Plain numbers take the type of the tensor beside them. `name` names the node and its output.
    """
    return Operation(op_type, inputs, attributes, name, domain, outputs)


def operations(expressions: Iterable[object]) -> list[Operation]:
    """Each operation in the expressions, once. The outermost come first."""

    def among(items: Iterable[object]) -> list[Operation]:
        items = (item.operation if isinstance(item, OperationOutput) else item for item in items)
        return [item for item in items if isinstance(item, Operation)]

    return list(reachable(among(expressions), lambda operation: among(operation.inputs)))


@dataclass(frozen=True)
class Offer:
    """Another rewrite that would lift a refusal, and the parameters to switch it on with."""

    rewrite: str
    parameters: Mapping[str, Any] = field(hash=False)

    def __str__(self) -> str:
        return f"{self.rewrite}({', '.join(f'{key}={value!r}' for key, value in self.parameters.items())})"


@dataclass(frozen=True)
class Change:
    """Says that an edit changes values on purpose, and exactly how, so that it can still be checked."""

    reason: str
    slack: float = 0.0
    """The absolute error allowed in the replaced tensors, beyond rounding. For integers, 1 or more."""
    bounds: tuple[float, float] | None = None
    """Values outside them are clamped."""
    expect: Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]] | None = None
    """From the edited model's feeds, what replaced tensors (by their old names) must hold now."""


@dataclass(frozen=True, eq=False)
class Cut:
    """Tensors of the main graph that become the model's ends. What the outputs do not need is removed."""

    inputs: Sequence[ir.Value]
    """Inner tensors that the caller feeds from now on."""
    outputs: Sequence[ir.Value]
    """All the outputs."""


@dataclass(eq=False)
class _AtNodes:
    nodes: Sequence[ir.Node] | ir.Node

    @property
    def matched(self) -> list[ir.Node]:
        return list(self.nodes) if isinstance(self.nodes, Iterable) else [self.nodes]


@dataclass(eq=False)
class Edit(_AtNodes):
    """`Edit([first, last], op(...))` promises that the new expression equals `last`'s output.

    `replace` may also map several tensors to their expressions. Every former reader of a tensor moves to
    its replacement, which may itself read the old tensor. Nodes and constants left unused are removed,
    `nodes` among them; so an Edit with no replacement removes dead nodes, and a tensor mapped to None
    removes an unused initializer (or, if it is a function's output, that unused function).
    """

    replace: Mapping[ir.Value, Expression | None] | Expression = field(default_factory=dict)
    _: KW_ONLY
    label: str = ""
    """What to call the result, such as "Relu1"."""
    note: str = ""
    """Something that the user should know about this site."""
    harm: str = ""
    """In a lossy rewrite, why the site is best left alone. It then starts switched off."""
    site: str = ""
    """The name by which the site is switched off: by default its last node's, or else its tensor's."""
    inputs: Sequence[Input] = ()
    """New model inputs, besides those that the expressions use."""
    caller: Mapping[str, Preprocessing] = field(default_factory=dict)
    """What the caller does from now on, for each input where that changes."""
    assumes: Mapping[str, Preprocessing] = field(default_factory=dict)
    """The preprocessing that the edit assumes for the original model, where none was declared."""
    change: Change | None = None
    rounding: Callable[[Mapping[str, np.ndarray]], float] | None = None
    """Given the feeds before the edit, the absolute error to put down to rounding, beyond the usual tolerance."""
    rounding_after: Callable[[Mapping[str, np.ndarray]], float] | None = None
    """The same, given the feeds after the edit."""
    sizes: Mapping[str, Shape] = field(default_factory=dict)
    """The shapes that inputs state from now on."""
    cut: Cut | None = None
    opset: int | None = None
    """The version of the standard operators from now on."""
    parts: Sequence[Edit] = ()
    """Edits that this one needs. They show in the diff one by one, but have no switches of their own."""

    @property
    def changes_interface(self) -> bool:
        return bool(self.sizes or self.cut or self.opset)

    @property
    def replacements(self) -> Mapping[ir.Value, Expression | None]:
        if isinstance(self.replace, Mapping):
            return self.replace
        return {self.matched[-1].outputs[0]: self.replace}

    @property
    def site_name(self) -> str:
        names = [node.name for node in self.matched[-1:]] or [value.name for value in self.replacements]
        return self.site or next(map(str, names), "")


@dataclass(eq=False)
class Refusal(_AtNodes):
    """A site that looks like a match but cannot be rewritten rightly, and why."""

    reason: str
    _: KW_ONLY
    site: str = ""
    offer: Offer | None = None

    @property
    def site_name(self) -> str:
        return self.site or next((str(node.name) for node in self.matched[-1:]), "")
