"""One place where a pattern fits, and what its variables stand for there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mowork.engine.edit import Operation, OperationOutput, Refusal, Variable
from mowork.errors import MoworkError
from mowork.graph import Snapshot

OTHER_ATTRIBUTES = "attributes"
"""The keyword of `op` whose Variable stands for all the attributes that are not named."""


@dataclass(frozen=True, eq=False)
class Found:
    """What a replacement that is a function is given."""

    model: Snapshot
    pattern: Operation | OperationOutput
    """Which of the spellings fits."""
    nodes: list[ir.Node]
    """In the graph's order, without Constants."""
    bound: Mapping[Variable, Any]

    def __contains__(self, variable: Variable) -> bool:
        return variable in self.bound

    def __getitem__(self, variable: Variable) -> Any:
        """The tensor that the variable stands for, or the value of the attribute."""
        if variable not in self.bound:
            raise MoworkError(
                f"The replacement uses the variable {variable.name!r}, which is not in the pattern. "
                "Make each Variable once, and use it in both."
            )
        return self.bound[variable]

    def constant(self, variable: Variable) -> np.ndarray:
        """Its numbers, whether the model has them as a constant or as an attribute."""
        value = self[variable]
        array = self.model.constant(value) if isinstance(value, ir.Value) else np.asarray(value)
        if array is None:
            raise MoworkError(
                f"{variable.name} is no constant here. Declare it with Variable(..., constant=True)."
            )
        return array

    def refuse(self, reason: str) -> Refusal:
        return Refusal(self.nodes, reason)

    def fill(self, expression: Any) -> Any:
        """The expression with each variable replaced by what it stands for."""
        filled: dict[Operation, Operation] = {}

        def visit(item: Any) -> Any:
            if isinstance(item, OperationOutput):
                return replace(item, operation=visit(item.operation))
            if not isinstance(item, Operation):
                return self[item] if isinstance(item, Variable) else item
            if item not in filled:
                inputs = tuple(map(visit, item.inputs))
                filled[item] = replace(item, inputs=inputs, attributes=self._attributes(item))
            return filled[item]

        return visit(expression)

    def _attributes(self, operation: Operation) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for key, value in operation.attributes.items():
            if not isinstance(value, Variable):
                attributes[key] = value
            elif key == OTHER_ATTRIBUTES:
                attributes = self[value] | attributes
            else:
                is_tensor = isinstance(self[value], ir.Value)
                attributes[key] = self.constant(value).tolist() if is_tensor else self[value]
        return attributes
