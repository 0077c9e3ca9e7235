"""Run just the nodes that lie between tensors already known and tensors wanted."""

from collections.abc import Container, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mowork.cache import Cache
from mowork.graph import PLAIN_TYPES, Snapshot, name, protos, reads, upstream
from mowork.graph.traits import RANDOM_OPS, cached_per_snapshot, is_random, unusual_types
from mowork.runtime.control import RunError
from mowork.runtime.float16 import float16_tensors, force_rounding
from mowork.runtime.session import DEFAULT, Runtime, Session

_NATIVE = PLAIN_TYPES | {ir.DataType.STRING, ir.DataType.COMPLEX64, ir.DataType.COMPLEX128}


def run(model: Snapshot, wanted: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `wanted` tensors of the main graph, from the `given` ones. Raises RunError."""
    return Subgraph(model, wanted, given).run(given)


@cached_per_snapshot
def load_error(model: Snapshot) -> RunError | None:
    """None if the runtime opens the model as it would be saved. Subgraphs run without its stated shapes."""
    try:
        Session(protos.as_declared(model.model))
    except RunError as error:
        return copy(error)  # Without the traceback, which holds the model.
    return None


class Subgraph:
    """A tensor that is both wanted and known is computed afresh, while its readers get the known value."""

    def __init__(self, model: Snapshot, wanted: Sequence[str], known: Container[str]) -> None:
        self.model = model
        self.wanted = [model.value(key) for key in dict.fromkeys(wanted)]
        members = upstream(self.wanted, lambda value: value.name in known)
        self.nodes = model.in_order(members)
        sources = [value for node in self.nodes for value in reads(node)]
        sources += [value for value in self.wanted if value.producer() is None]
        self.needs = [name(value) for value in dict.fromkeys(sources) if value.name in known]
        """The known tensors that it reads."""
        self._weights = {
            name(value): value.const_value
            for value in sources
            if value.name not in known and value.is_initializer() and value.const_value is not None
        }

    @cached_property
    def _large(self) -> list[str]:
        """The weights that are worth feeding."""
        return [
            k for k, t in self._weights.items() if t.dtype in PLAIN_TYPES and t.nbytes > protos.SMALL_BYTES
        ]

    def run(
        self,
        given: Mapping[str, Any],
        runtime: Runtime = DEFAULT,
        sessions: Cache[object, Session] | None = None,
        seeds: Mapping[str, int] | None = None,
        as_saved: bool = False,
    ) -> dict[str, Any]:
        """`as_saved` keeps the weights inside even without optimisation, for a provider that compiles them in."""
        optimise = runtime.optimize or as_saved
        self.model.source.check_unchanged()
        feeds = {key: given[key] for key in self.needs}
        # Weights fed as inputs are not copied, so a session opens in milliseconds. The optimiser needs them inside.
        feeds |= {} if optimise else {key: self._weights[key].numpy() for key in self._large}
        computed = [value for value in self.wanted if value.producer() is not None]
        results = {
            name(value): feeds[name(value)] if value.name in feeds else self._weights[name(value)].numpy()
            for value in self.wanted
            if value.producer() is None
        }
        if not computed:
            return results

        def open_session() -> Session:
            is_cpu = runtime.providers[0] == DEFAULT.providers[0]
            external = self._external() if optimise and is_cpu else {}
            proto = self._proto(computed, feeds, optimise, seeds or {}, external)
            if rounded := float16_tensors(self.model) if is_cpu else None:
                force_rounding(proto, rounded)
            return Session(proto, runtime, keep_identities=bool(rounded), external=external)

        # A random operator's stream must start afresh on each side.
        if sessions is None or is_random(self.model):
            session = open_session()
        else:
            kinds = tuple((key, getattr(feeds[key], "dtype", None)) for key in self.needs)
            sizes = tuple(getattr(feeds[key], "shape", None) for key in self.needs) if optimise else ()
            session = sessions.get((self.model, tuple(computed), kinds, sizes, runtime), open_session)
        arrays = session.run(dict(_for_runtime(*feed) for feed in feeds.items()), self._weights)
        for value, array in zip(computed, arrays, strict=True):
            exotic = self._exotic_type(value)
            results[name(value)] = array.astype(exotic.numpy()) if exotic else array
        return results

    def _external(self) -> dict[str, np.ndarray]:
        """The weights that the optimiser takes from memory, where serialising would copy them four times.

        Not those that no node reads, which it has dropped by then; nor sizes, which it reads while loading.
        """
        read = {name(value) for node in self.nodes for value in reads(node)}
        arrays = {key: self._weights[key].numpy() for key in self._large if key in read}
        return {key: array for key, array in arrays.items() if array.dtype != np.int64}

    def _exotic_type(self, value: ir.Value) -> ir.DataType | None:
        """bfloat16, float8 and int4 cannot cross to NumPy. They go as float32, which holds them exactly."""
        dtype = self.model.dtype(value) if unusual_types(self.model) - _NATIVE else None
        return None if dtype in _NATIVE else dtype

    def _proto(
        self,
        computed: list[ir.Value],
        feeds: Mapping[str, Any],
        optimise: bool,
        seeds: Mapping[str, int],
        external: Container[str],
    ) -> onnx.ModelProto:
        proto = protos.bare_model(self.model.model, self.nodes)
        graph = proto.graph
        for node in graph.node:
            node.output[:] = [f"{key} computed" if key in feeds else key for key in node.output]
        for key, array in feeds.items():
            self._add_input(graph, self.model.value(key), array, optimise)
        for key, tensor in self._weights.items():
            if key in external:
                entry = graph.initializer.add(name=key, data_type=tensor.dtype, dims=tensor.shape.numpy())
                entry.data_location = onnx.TensorProto.EXTERNAL
                entry.external_data.add(key="location", value="memory")
            elif key not in feeds:
                protos.add_initializer(graph, key, tensor)
        for value in computed:
            key = f"{value.name} computed" if value.name in feeds else name(value)
            if self._exotic_type(value):
                graph.node.append(
                    onnx.helper.make_node("Cast", [key], [key := f"{key} out"], to=ir.DataType.FLOAT)
                )
            graph.output.add(name=key)
        if is_random(self.model):
            _fix_seeds(proto, seeds)
        return proto

    def _add_input(self, graph: onnx.GraphProto, value: ir.Value, array: Any, optimise: bool) -> None:
        if not isinstance(array, np.ndarray) or (
            value.is_graph_input() and isinstance(value.type, ir.OptionalType)
        ):
            graph.input.append(protos.input_proto(value))
            return
        dtype = ir.DataType.from_numpy(array.dtype)
        if value.is_graph_input():
            dtype, shape = value.dtype or dtype, protos.declared_shape(value)
        else:  # Sizes are left out, or the runtime would hold an If's other branch to them as well.
            # A list of sizes keeps its length, without which a Resize that reads it does not load.
            is_sizes = array.ndim == 1 and dtype.is_integer() and self.model.shape(value) == array.shape
            shape = array.shape if optimise or is_sizes or value.is_initializer() else (None,) * array.ndim
        if dtype in _NATIVE:
            graph.input.append(onnx.helper.make_tensor_value_info(name(value), dtype, shape))
        else:
            graph.input.append(
                onnx.helper.make_tensor_value_info(f"{value.name} in", ir.DataType.FLOAT, shape)
            )
            graph.node.insert(0, onnx.helper.make_node("Cast", [f"{value.name} in"], [name(value)], to=dtype))


def _for_runtime(key: str, array: Any) -> tuple[str, Any]:
    is_exotic = isinstance(array, np.ndarray) and ir.DataType.from_numpy(array.dtype) not in _NATIVE
    return (f"{key} in", array.astype(np.float32)) if is_exotic else (key, array)


def _fix_seeds(proto: onnx.ModelProto, seeds: Mapping[str, int]) -> None:
    """Both sides must draw the same numbers, or any rewrite of a random model would seem to break it."""
    for nodes in protos.node_lists(proto):
        for node in nodes:
            trains = node.op_type == "Dropout" and len(node.input) > 2
            if (node.op_type in RANDOM_OPS or trains) and all(a.name != "seed" for a in node.attribute):
                seed = seeds.get(node.name, 1)
                node.attribute.append(onnx.helper.make_attribute("seed", seed if trains else float(seed)))
