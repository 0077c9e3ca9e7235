"""An immutable model, with look-ups for its nodes, constants, types and shapes."""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from mowork.files import Stamp
from mowork.graph import protos
from mowork.graph.element_types import type_source
from mowork.graph.names import defined
from mowork.graph.schemas import find_schema
from mowork.graph.symbolic.inference import SymbolicShapes
from mowork.graph.topology import bodies, name, walk
from mowork.graph.weights import SideFile
from mowork.shapes import Shape

_CONSTANT_TYPES: dict[str, type] = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@dataclass(frozen=True, eq=False)
class Source:
    """What all the snapshots of one opened model share."""

    title: str
    path: Path | None = None
    side_files: tuple[SideFile, ...] = ()
    training_info: tuple[onnx.TrainingInfoProto, ...] = field(default=(), repr=False)
    parts: tuple[Path, ...] = ()
    """The files of a SavedModel."""
    stamp: Stamp | None = None
    """That of `path` before it was read."""

    @property
    def files(self) -> list[Path]:
        """All that the model consists of on disk."""
        return [*filter(None, [self.path]), *self.parts, *(side.path for side in self.side_files)]

    def is_same_file(self, other: "Source") -> bool:
        """Though perhaps another version of it. Models without a path go by their title."""
        if self.path and other.path:
            return self.path.resolve() == other.path.resolve()
        return (self.title, self.path) == (other.title, other.path)

    def check_unchanged(self) -> None:
        for side_file in self.side_files:
            side_file.check_unchanged()


class Snapshot:
    """A sorted model in which every node and tensor has a unique name. Snapshots share their weights."""

    def __init__(self, model: ir.Model, source: Source, retired: frozenset[str] = frozenset()) -> None:
        self.model = model
        self.graph = model.graph
        self.source = source
        self.retired = retired
        """Names that earlier snapshots used. A new node never takes one by accident."""
        self._tensors: dict[ir.Value | None, ir.TensorProtocol | None] = {None: None}
        self._shapes: dict[ir.Value, Shape | None] = {}
        self._dtypes: dict[str, ir.DataType | None] = {}

    def __repr__(self) -> str:
        return f"<Snapshot of {self.source.title}: {len(self.by_name)} nodes>"

    @cached_property
    def graphs(self) -> list[ir.Graph]:
        """The main graph first, then every body and function."""
        return all_graphs(self.model)

    @cached_property
    def by_name(self) -> dict[str, ir.Node]:
        return {name(node): node for graph in self.graphs for node in graph}

    @cached_property
    def values(self) -> dict[str, ir.Value]:
        return {name(value): value for graph in self.graphs for value in defined(graph)}

    @cached_property
    def weight_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in map(self.weight, self.values.values()) if tensor is not None)

    @cached_property
    def inputs(self) -> list[ir.Value]:
        """The inputs that have no default."""
        return [value for value in self.graph.inputs if not value.is_initializer()]

    def nodes(self, *op_types: str) -> list[ir.Node]:
        """Every node, in bodies and functions too; or only those of the given standard operators."""
        if not op_types:
            return list(self.by_name.values())
        found = [entry for op_type in set(op_types) for entry in self._by_operator.get(op_type, ())]
        return [node for _, node in sorted(found)]

    def in_order(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        """Those of `nodes` that lie in the main graph, as it orders them. It takes no walk through the rest."""
        return sorted(filter(self.positions.__contains__, nodes), key=self.positions.__getitem__)

    @cached_property
    def positions(self) -> dict[ir.Node, int]:
        return {node: position for position, node in enumerate(self.graph)}

    def node(self, node_name: str) -> ir.Node:
        return self.by_name[node_name]

    def value(self, tensor_name: str) -> ir.Value:
        return self.values[tensor_name]

    def is_overridable(self, value: ir.Value) -> bool:
        """From IR 4 on, an initializer that is also an input is only a default."""
        return value.is_initializer() and value.is_graph_input() and self.model.ir_version >= 4

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """The constant that `value` always holds, unread; None if it can vary."""
        if value not in self._tensors:
            assert value is not None
            if (node := value.producer()) is None:
                self._tensors[value] = None if self.is_overridable(value) else value.const_value
            else:
                self._tensors[value] = _held_tensor(node) if is_op(node, "Constant") else None
        return self._tensors[value]

    def constant(self, value: ir.Value | None) -> np.ndarray | None:
        """The array that `value` always holds; None if it can vary."""
        tensor = self.tensor(value)
        return None if tensor is None else tensor.numpy()

    def operand(self, node: ir.Node, key: str, slot: int, default: object = None) -> np.ndarray | None:
        """What is the attribute `key` in old opsets and the input `slot` in new ones. None if it can vary."""
        if key in node.attributes:
            return np.asarray(node.attributes[key].value)
        if slot < len(node.inputs) and node.inputs[slot] is not None:
            return self.constant(node.inputs[slot])
        return None if default is None else np.asarray(default)

    def weight(self, value: ir.Value | None, through: tuple[str, ...] = ()) -> ir.TensorProtocol | None:
        """The stored tensor behind `value`, unread, even if a caller may override it.

        It is also found behind the operators named in `through`, by their first input.
        """
        while value is not None and (node := value.producer()) and is_op(node, *through):
            value = node.inputs[0]
        return value.const_value if value is not None and value.producer() is None else self.tensor(value)

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        """The element type; None if it is unknown, or if the value is no tensor."""
        if (tensor := self.tensor(value)) is not None:
            return tensor.dtype
        if isinstance(value.type, ir.TensorType):
            return value.dtype
        return self._defined_dtype(value) or self._inferred.get(name(value), (None, None))[0]

    def _defined_dtype(self, value: ir.Value) -> ir.DataType | None:
        """Follow the operators' definitions back to a constant, an input or an operator that fixes the type."""
        chain: list[str] = []
        source: ir.Value | ir.DataType | None = value
        while isinstance(source, ir.Value):
            key, node = name(source), source.producer()
            if key in self._dtypes:
                source = self._dtypes[key]
                break
            chain.append(key)
            if (tensor := self.tensor(source)) is not None:
                source = tensor.dtype
            elif node is None:
                source = source.dtype if isinstance(source.type, ir.TensorType) else None
            elif self.function_of(node) is not None:  # Its types can differ from call to call.
                source = None
            else:
                source = type_source(node, source.index() or 0, self.opset(domain=node.domain))
        self._dtypes.update(dict.fromkeys(chain, source))
        return source

    def inherit_dtypes(self, before: "Snapshot", equal: Iterable[tuple[str, str]]) -> None:
        """After edits that change no value, spare a new inference. `equal` pairs names before and after."""
        inferred: protos.Types = vars(before).get("_inferred", {})
        known = {key: dtype for key, dtype in before._dtypes.copy().items() if dtype}
        known |= {key: dtype for key, (dtype, _) in inferred.items() if dtype}
        self._dtypes.update(known | {new: known[old] for old, new in equal if old in known})

    def shape(self, value: ir.Value) -> Shape | None:
        """The shape that follows from the inputs. Stored annotations may be stale, so they are not used."""
        if value not in self._shapes:
            self._shapes[value] = self._find_shape(value)
        return self._shapes[value]

    def _find_shape(self, value: ir.Value) -> Shape | None:
        if (tensor := self.tensor(value)) is not None:
            return tuple(tensor.shape.numpy())
        if value.is_graph_input() and value.graph is self.graph:
            return protos.declared_shape(value)
        inferred = self._inferred.get(name(value), (None, None))[1]
        if inferred is not None and None not in inferred:
            return inferred
        symbolic = self.symbolic.stated(value)
        if inferred is None or symbolic is None or len(symbolic) != len(inferred):
            return inferred if symbolic is None else symbolic
        return tuple(new if old is None else old for old, new in zip(inferred, symbolic, strict=True))

    @cached_property
    def symbolic(self) -> SymbolicShapes:
        """Shapes and small integer tensors as formulas. Unlike `shape`, it says only what is certain."""
        # A cycle would keep the weights in memory until the garbage collector comes.
        return SymbolicShapes(weakref.proxy(self)).visit(self.graph)

    def opset(self, node: ir.Node | None = None, domain: str = "") -> int:
        """The version of a domain's operators, at `node` if given: a function imports its own. 0 if none."""
        function = None if node is None else self.function_of(node)
        imports = function.opset_imports if function else {}
        return imports.get(domain) or self.model.opset_imports.get(domain, 0)

    def schema(self, node: ir.Node) -> onnx.defs.OpSchema | None:
        """ONNX's definition of the node's operator, in the version that the model imports of its domain."""
        return find_schema(node.op_type, self.opset(node, node.domain), node.domain)

    @cached_property
    def owners(self) -> Mapping[ir.Graph | None, ir.Node]:
        """For each body, the Loop, If or Scan that holds it."""
        return {body: node for node in self.by_name.values() for body in bodies(node)}

    def outermost(self, node: ir.Node) -> ir.Node:
        """The node of the main graph, or of a function, that `node` is or lies within."""
        while node.graph in self.owners:
            node = self.owners[node.graph]
        return node

    def readers(self, *values: ir.Value) -> list[ir.Node]:
        """The `outermost` nodes that read `values`, themselves or in a body."""
        return list(dict.fromkeys(self.outermost(node) for value in values for node in value.consumers()))

    def function_of(self, node: ir.Node) -> ir.Function | None:
        """The function that `node` lies in."""
        return self._functions.get(self.outermost(node).graph) if self.model.functions else None

    def nested(self, node: ir.Node) -> list[ir.Node]:
        """`node` and all that runs when it runs: its bodies, and the functions that they call."""
        found = list(walk([node]))
        called = set()
        for member in found if self.model.functions else ():
            function = self.model.functions.get(member.op_identifier())
            if function is not None and function not in called:
                called.add(function)
                found += walk(function)
        return found

    @cached_property
    def _by_operator(self) -> Mapping[str, list[tuple[int, ir.Node]]]:
        """The nodes of each standard operator, with their places in `by_name`."""
        found: dict[str, list[tuple[int, ir.Node]]] = {}
        for entry in enumerate(self.by_name.values()):
            if not entry[1].domain:
                found.setdefault(entry[1].op_type, []).append(entry)
        return found

    @cached_property
    def _functions(self) -> Mapping[ir.Graph | None, ir.Function]:
        return {function.graph: function for function in self.model.functions.values()}

    @cached_property
    def _inferred(self) -> protos.Types:
        return protos.infer_types(self.model)


def _held_tensor(constant: ir.Node) -> ir.TensorProtocol | None:
    for key, attribute in constant.attributes.data.items():
        if key == "value" and not attribute.is_ref():
            return attribute.value
        if key in _CONSTANT_TYPES and not attribute.is_ref():
            return ir.Tensor(np.array(attribute.value, _CONSTANT_TYPES[key]))
    return None


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether `node` is one of these standard operators, and not a namesake from another domain."""
    return node is not None and node.op_type in op_types and node.domain == ""


def has_references(node: ir.Node) -> bool:
    """Whether one of the node's attributes comes from the call of the function that it lies in."""
    return any(attribute.is_ref() for attribute in node.attributes.data.values())


def all_graphs(model: ir.Model) -> list[ir.Graph]:
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in graphs:
        graphs += [body for node in graph for body in bodies(node)]
    return graphs
