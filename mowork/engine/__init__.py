"""The parts from which a rewrite is written, and the code that applies one."""

from mowork.engine.edit import (
    Change,
    Constant,
    Cut,
    Edit,
    Expression,
    Input,
    Operation,
    Refusal,
    Variable,
    op,
)
from mowork.engine.parameters import Option
from mowork.engine.rewrite import Rewrite, rewrite

__all__ = [
    "Change",
    "Constant",
    "Cut",
    "Edit",
    "Expression",
    "Input",
    "Operation",
    "Option",
    "Refusal",
    "Rewrite",
    "Variable",
    "op",
    "rewrite",
]
