"""A normalisation as a chain of nodes, each with one constant."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression
from mowork.graph import Snapshot, is_op
from mowork.rewrites.arithmetic import OPERATOR_OF_TERM, Arithmetic, read_arithmetic
from mowork.rewrites.mean_std.sites import Site
from mowork.rewrites.reasons import Refused
from mowork.samples import pixels
from mowork.samples.normalization import Normalization
from mowork.samples.preprocessing import Preprocessing


@dataclass(frozen=True)
class FloatStages:
    """Div, Sub, and Div or Mul, in the model's own type. Merged, they would round unlike the caller."""

    normalization: Normalization
    deviation = ""
    """How the stages differ from the normalisation on purpose."""

    def stages(self, site: Site) -> Iterator[Arithmetic]:
        for term, value in self.normalization.terms().items():
            with np.errstate(over="ignore"):
                constant = site.broadcastable(value).astype(site.dtype.numpy())
            if not np.isfinite(constant).all() or (term != "mean" and not constant.all()):
                raise Refused(f"the {term} is out of the range of {constant.dtype}, the model's type")
            constant_name, name = f"{site.name}/{term}", f"{site.name}/after_{term}"
            yield Arithmetic(OPERATOR_OF_TERM[term], constant, constant_name=constant_name, name=name)

    def describe(self) -> str:
        return f"y = {self.normalization.formula()}."

    def slack(self) -> float:
        return 0.0

    def build(self, x: Expression, site: Site) -> Expression:
        for stage in self.stages(site):
            x = stage.build(x)
        return x

    def expected(self, site: Site, fed: np.ndarray, prep: Preprocessing) -> np.ndarray:
        """What the stages give when the input is `fed`, by NumPy."""
        x = pixels.arrange(fed, prep.layout, site.layout) if prep.layout and site.layout else fed
        x = x.astype(np.float64 if site.dtype == ir.DataType.DOUBLE else np.float32)
        for stage in self.stages(site):
            x = stage.apply(x)
        return x.astype(site.dtype.numpy())

    def already_follow(self, model: Snapshot, site: Site) -> bool:
        """Whether exactly these nodes follow the site already."""
        value = site.value
        for stage in self.stages(site):
            node = _only_reader(value)
            if node is not None and is_op(node, "Cast"):
                node = _only_reader(node.outputs[0])
            if node is None or read_arithmetic(model, node) != stage:
                return False
            value = node.outputs[0]
        return True


def _only_reader(value: ir.Value) -> ir.Node | None:
    readers = value.consumers()
    return readers[0] if len(readers) == 1 else None
