"""Decide which nodes fold. Sizes are worked out before values, so that nothing huge is ever computed."""

import numpy as np
import onnx_ir as ir

from mowork.engine import Refusal
from mowork.errors import MoworkError
from mowork.graph import PLAIN_TYPES, Snapshot, bodies, frozen, has_references, is_op, name, upstream
from mowork.graph.symbolic.onnx_rules import rounds_unreliably
from mowork.graph.topology import walk
from mowork.graph.traits import MEASURING, draws_randomly
from mowork.rewrites.fold_constants.evaluation import Kind, predict, program, transposed
from mowork.rewrites.fold_constants.sizes import fixed_sizes
from mowork.rewrites.reasons import OVERRIDABLE, SET_BY_CALL, setting
from mowork.runtime import RunError

_LIGHT_BYTES = 2**16
"""Up to this size, results are computed at once. Larger work waits until someone needs the values."""
_NODES_PER_RUN = 500
_BOUNDED = ("NonZero", "Unique", "Compress", "NonMaxSuppression", "Slice", "Split", "Squeeze", "Unsqueeze")
"""Their results are bounded by their inputs, even where inference cannot tell the size."""


class Plan:
    def __init__(self, model: Snapshot, max_growth: int) -> None:
        self._model, self._max_growth = model, max_growth
        self._known: dict[ir.Value, ir.TensorProtocol] = {}
        self._kinds: dict[ir.Value, Kind] = {}
        self._deferred: set[ir.Value] = set()
        self.folded: dict[ir.Node, int] = {}
        """The nodes that fold, each with its place in an order in which they can run."""
        self.growth: dict[ir.Node, float] = {}
        """The bytes that each of them adds to the file."""
        self.refusals: list[Refusal] = []
        self._follows_sizes = bool(model.nodes(*MEASURING))
        for node, sizes in fixed_sizes(model):
            if sizes is None:
                self._refuse(node, "the size that it reads is not known to be the same on every run")
            else:
                self._record(node.outputs[0], frozen(sizes))
                self.folded[node] = len(self.folded)
        self._candidates = self._find_candidates()
        self._freed: dict[ir.Value, float] = {}
        waiting = list(self._candidates)
        while len(later := self._fold_round(waiting)) < len(waiting):
            waiting = later
        for node in model.nodes("If"):
            self._skip_unused_branch(node)

    def tensor(self, value: ir.Value) -> ir.TensorProtocol:
        """The result of a folded node."""
        if value in self._known:
            return self._known[value]
        nodes = sorted(upstream([value], self._known.__contains__), key=self.folded.__getitem__)
        if len(nodes) == 1 and _transposes_matrix(nodes[0]):
            return transposed(self._known[nodes[0].inputs[0]])  # type: ignore[index]
        sources, start = program(self._model, nodes, [value], self._kinds)
        tensors, site, kind = [self._known[source] for source in sources], name(nodes[-1]), self._kinds[value]

        def compute() -> ir.Tensor:
            try:
                return frozen(start()(*tensors)[0].reshape(kind.shape or ()))
            except (RunError, ValueError) as error:
                raise MoworkError(f"{site} cannot be folded: {error}. Switch that match off.") from error

        return ir.LazyTensor(compute, kind.dtype, ir.Shape(kind.shape or ()), cache=True)

    def _skip_unused_branch(self, node: ir.Node) -> None:
        """A branch that never runs may be invalid for these sizes, and folding would let checkers see that."""
        value = node.inputs[0] if node.inputs else None
        condition = self._known.get(value) or self._model.tensor(value) if value else None
        if condition is not None and condition.size == 1:
            unused = setting(node, "else_branch" if condition.numpy().item() else "then_branch", ())
            skipped = [member for member in walk(unused or ()) if self.folded.pop(member, None) is not None]
            if skipped:
                self.refusals.append(Refusal(skipped, "it lies in a branch that never runs"))

    def _find_candidates(self) -> dict[ir.Node, None]:
        """The nodes that would fold but for the size of their results, in order."""
        model, candidates = self._model, dict[ir.Node, None]()
        for node in model.nodes():
            inputs = [value for value in node.inputs if value is not None]
            outside = [v for v in inputs if v.producer() not in candidates and v not in self._known]
            variable = [value for value in outside if model.tensor(value) is None]
            if node in self.folded or is_op(node, "Constant") or not all(map(model.is_overridable, variable)):
                continue
            if is_op(node, "Identity") and node.outputs[0].is_graph_output() and outside:
                continue  # It only gives a constant the output's name.
            reason = f"an initializer that it reads is {OVERRIDABLE}" if variable else _obstacle(model, node)
            if reason:
                self._refuse(node, reason)
                continue
            candidates[node] = None
            for value in outside:
                if (tensor := model.tensor(value)) is not None and tensor.dtype in PLAIN_TYPES:
                    self._record(value, tensor)
        return candidates

    def _fold_round(self, nodes: list[ir.Node]) -> list[ir.Node]:
        """Fold what can be sized now, and return the nodes that need its values first."""
        light, heavy, later = list[ir.Node](), list[ir.Node](), list[ir.Node]()
        for node in nodes:
            inputs = [value for value in node.inputs if value is not None]
            if not all(value in self._kinds and self._kinds[value].shape is not None for value in inputs):
                later.append(node)
                continue
            results = predict(self._model, node, self._kinds, self._known)
            if results is None:
                self._refuse(node, "it is invalid, or its result is not a plain tensor of numbers")
                continue
            sized = all(kind.shape is not None for kind in results.values())
            divides = is_op(node, "Div", "Mod") and self._kinds[inputs[0]].dtype.is_integer()
            computing = [value for value in inputs if value not in self._known]
            if (divides or not sized) and computing:
                later.append(node)
                continue
            largest = max(kind.nbytes for kind in (*results.values(), *map(self._kinds.__getitem__, inputs)))
            is_heavy = largest > _LIGHT_BYTES or not self._deferred.isdisjoint(computing)
            unsure = rounds_unreliably(node, self._model.constant)
            if unsure or (not sized and (is_heavy or not is_op(node, *_BOUNDED))):
                self._refuse(node, "the size of its result cannot be told for sure without computing it")
            elif divides and not _divides_safely(*(self._known[value].numpy() for value in inputs)):
                self._refuse(node, "it divides a whole number by zero, or the quotient overflows")
            elif reason := self._why_too_large(node, results):
                self._refuse(node, reason)
            else:
                self._kinds.update(results)
                self._deferred.update(results if is_heavy else ())
                if not computing and is_heavy and _transposes_matrix(node):
                    self._accept([node], {})
                elif not (computing or is_heavy) and (sizes := self._known_sizes(results)):
                    self._accept([node], sizes)
                else:
                    (heavy if is_heavy else light).append(node)
        for group, compute in ((light, True), (heavy, False)):
            for start in range(0, len(group), _NODES_PER_RUN):
                self._run(group[start : start + _NODES_PER_RUN], compute)
        return later

    def _known_sizes(self, results: dict[ir.Value, Kind]) -> dict[ir.Value, np.ndarray]:
        """The results, if following the model's sizes has given them. Most exports then fold without the runtime."""
        found = {}
        for value, kind in results.items() if self._follows_sizes else ():
            array = self._model.symbolic.values(value)
            if array is None or array.shape != kind.shape or not all(isinstance(n, int) for n in array.flat):
                return {}
            found[value] = array.astype(kind.dtype.numpy())
        return found

    def _run(self, nodes: list[ir.Node], compute: bool) -> None:
        """Without `compute`, only see that the runtime has the operators. Halving finds a node that fails."""
        wanted = [value for node in nodes for value in node.outputs if value.name]
        sources, start = program(self._model, nodes, wanted, self._kinds)
        reason = ""
        if all(value in self._known or value.producer() in self.folded for value in sources):
            try:
                run = start()
                arrays = run(*map(self._known.__getitem__, sources)) if compute else []
            except RunError as error:
                reason = f"it cannot be computed: {error}"
            else:
                self._accept(nodes, dict(zip(wanted, arrays, strict=False)))
                return
        if len(nodes) > 1:
            self._run(nodes[: len(nodes) // 2], compute)
            self._run(nodes[len(nodes) // 2 :], compute)
        elif reason:
            self._refuse(nodes[0], reason)

    def _accept(self, nodes: list[ir.Node], arrays: dict[ir.Value, np.ndarray]) -> None:
        for node in nodes:
            mine = [value for value in node.outputs if value in arrays]
            results = {value: Kind(self._kinds[value].dtype, arrays[value].shape) for value in mine}
            was_unsized = any(self._kinds[value].shape is None for value in mine)
            if was_unsized and (reason := self._why_too_large(node, results)):
                self._refuse(node, reason)
                continue
            for value in mine:
                self._record(value, frozen(arrays[value]))
            self.folded[node] = len(self.folded)

    def _why_too_large(self, node: ir.Node, results: dict[ir.Value, Kind]) -> str:
        inputs = dict.fromkeys(value for value in node.inputs if value is not None)
        size = sum(kind.nbytes for kind in results.values())
        if is_op(node, "Cast", "CastLike") and _widens(self._kinds[next(iter(inputs))], size):
            return "it widens weights that are stored in a narrow type, and folding would undo that"
        growth = size - sum(map(self._bytes_freed, inputs))
        if growth <= self._max_growth:
            self.growth[node] = growth
            return ""
        shared = size - sum(self._kinds[value].nbytes for value in inputs) <= self._max_growth
        cause = ", since the constant that it reads is needed elsewhere too" if shared else ""
        return f"its result would add {growth:,.0f} bytes to the file{cause}. max_growth sets the limit"

    def _bytes_freed(self, value: ir.Value) -> float:
        """The bytes that each reader frees by folding. A constant goes only if all its readers do."""
        if value not in self._freed:
            readers = [n for n in value.consumers() if n not in self.folded or n in self._candidates]
            goes = not value.is_graph_output() and all(node in self._candidates for node in readers)
            self._freed[value] = self._kinds[value].nbytes / len(readers) if goes else 0
        return self._freed[value]

    def _record(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        self._known[value] = tensor
        self._kinds[value] = Kind(tensor.dtype, tuple(tensor.shape.numpy()))

    def _refuse(self, node: ir.Node, reason: str) -> None:
        self.refusals.append(Refusal(node, reason))


def _obstacle(model: Snapshot, node: ir.Node) -> str:
    if node.domain:
        return "it is not a standard operator, so it may give other values on each run"
    if bodies(node):
        return "it has a body, which may read other tensors or never end"
    if has_references(node):
        return SET_BY_CALL
    if draws_randomly(model, node) or is_op(node, "Dropout"):
        return "it can draw random numbers, which must differ from run to run"
    if is_op(node, "QuantizeLinear", "DequantizeLinear"):
        return "runtimes read the quantisation from it, which folding would undo"
    return ""


def _transposes_matrix(node: ir.Node) -> bool:
    return is_op(node, "Transpose") and list(setting(node, "perm", ())) == [1, 0]


def _widens(source: Kind, result_bytes: int) -> bool:
    """Whether a Cast widens weights. A tensor of up to four numbers is a setting, such as a bound."""
    is_narrow = source.dtype.itemsize <= 2 and source.dtype != ir.DataType.BOOL
    return is_narrow and source.nbytes > 4 * source.dtype.itemsize and result_bytes > source.nbytes


def _divides_safely(dividend: np.ndarray, divisor: np.ndarray) -> bool:
    """Either fault would end the whole process in some versions of the runtime."""
    overflows = (divisor == -1).any() and (dividend == np.iinfo(dividend.dtype).min).any()
    return bool(divisor.all() and not overflows)
