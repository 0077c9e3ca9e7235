"""What a preprocessor does to pixel values, read off its nodes. Anything not listed here is refused."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from mowork.graph import Snapshot
from mowork.graph.snapshot import is_op
from mowork.graph.topology import bodies, reads
from mowork.samples.normalization import Normalization

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# These only move values about. Whether each value ends up in its right place is for the probes to show.
_MOVING = ("Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_JOINING = ("Concat", "ConcatFromSequence", "SequenceInsert")
_MOST_STAGES = 16


class Unclear(Exception):
    """The reason why a block cannot be removed."""


class Stage(NamedTuple):
    op_type: str
    numbers: tuple[float, ...] = ()
    """The constant of an arithmetic stage: one number, or one per channel."""
    constant_first: bool = False


Route = tuple[Stage, ...]
CAST, RESIZE, PAD = Stage("Cast"), Stage("Resize"), Stage("Pad")


class Trace:
    """Follows a picture forward, into bodies too, until it meets a node that is not understood."""

    def __init__(self, model: Snapshot, picture: ir.Value, channels: int) -> None:
        self._model, self._channels = model, channels
        self.routes: dict[ir.Value, Route] = {picture: ()}
        """For each tensor that holds pixels, the stages that they have been through."""
        self.stops: dict[ir.Node, str] = {}
        """The main graph's nodes where it ends, and why."""
        due = set(readers(model, picture))
        for node in filter(due.__contains__, model.graph):
            try:
                self._follow(node)
            except Unclear as error:
                self.stops[node] = str(error)
                for value in node.outputs:
                    self.routes.pop(value, None)
            due.update(n for value in node.outputs if value in self.routes for n in readers(model, value))

    def _follow(self, node: ir.Node) -> None:
        fed = [value for value in reads(node) if value in self.routes]
        if not fed or is_op(node, "Shape"):
            return
        if is_op(node, "Loop", "If"):
            self._enter(node)
            return
        stage = self._stage(node)
        if not is_op(node, *_JOINING, *ARITHMETIC) and fed != [node.inputs[0]]:
            raise Unclear(f"{describe(node)} is steered by the picture's values")
        for source in fed:
            for value in node.outputs:
                self._arrive(value, self.routes[source] + stage, node)

    def _enter(self, node: ir.Node) -> None:
        for body in bodies(node):
            for outer, inner in zip(node.inputs, body.inputs, strict=False):
                if outer in self.routes:
                    self.routes[inner] = self.routes[outer]
            for member in body:
                self._follow(member)
            results = body.outputs[1:] if node.op_type == "Loop" else body.outputs
            for inner, outer in zip(results, node.outputs, strict=False):
                if inner in self.routes:
                    self._arrive(outer, self.routes[inner], node)

    def _arrive(self, value: ir.Value, route: Route, node: ir.Node) -> None:
        if self.routes.setdefault(value, route) != route:
            raise Unclear(f"{describe(node)} joins pictures that were treated differently")
        if route.count(RESIZE) > 1:
            raise Unclear(f"{describe(node)} resizes the picture a second time")
        if len(route) > _MOST_STAGES:
            raise Unclear(f"the picture goes through more than {_MOST_STAGES} stages before {describe(node)}")

    def _stage(self, node: ir.Node) -> Route:
        if is_op(node, *_MOVING, *_JOINING):
            return ()
        if is_op(node, *ARITHMETIC):
            return (self._arithmetic(node),)
        if is_op(node, "Cast"):
            if (target := ir.DataType(node.attributes.get_int("to", 0))) != ir.DataType.FLOAT:
                raise Unclear(f"{describe(node)} turns the picture into {target.name.lower()}, not float32")
            return (CAST,)
        if is_op(node, "Resize"):
            self._check_resize(node)
            return (RESIZE,)
        if is_op(node, "Pad"):
            self._check_pad(node)
            return (PAD,)
        raise Unclear(f"{describe(node)} does more to the picture than cast, normalise, resize or pad it")

    def _arithmetic(self, node: ir.Node) -> Stage:
        first = node.inputs[0] not in self.routes
        operand = node.inputs[0 if first else 1]
        tensor = self._model.tensor(operand)
        if operand is not None and self._model.is_overridable(operand):
            raise Unclear(depends_on(self._model, operand))
        if tensor is None or tensor.size not in (1, self._channels) or tensor.dtype != ir.DataType.FLOAT:
            raise Unclear(f"{describe(node)} does not use one float32 constant, or one for each channel")
        numbers = tensor.numpy().ravel()
        scales_by_zero = node.op_type in ("Mul", "Div") and not numbers.all()
        if scales_by_zero or not np.isfinite(numbers).all() or (first and node.op_type == "Div"):
            raise Unclear(f"{describe(node)} is not a normalisation")
        return Stage(node.op_type, tuple(numbers.tolist()), first)

    def _check_resize(self, node: ir.Node) -> None:
        usual = "half_pixel" if self._model.opset(node) >= 11 else "asymmetric"
        mode = node.attributes.get_string("mode", "nearest")
        coordinates = node.attributes.get_string("coordinate_transformation_mode", usual)
        smoothing = " and antialiasing" if node.attributes.get_int("antialias", 0) else ""
        if (mode, coordinates, smoothing) != ("linear", "asymmetric", ""):
            raise Unclear(
                f"{describe(node)} is {mode} with {coordinates} coordinates{smoothing}, "
                "and the caller's resize is linear with asymmetric coordinates"
            )

    def _check_pad(self, node: ir.Node) -> None:
        given = node.inputs[2] if len(node.inputs) > 2 else None
        filling = node.attributes.get_float("value", 0) if given is None else self._model.constant(given)
        if node.attributes.get_string("mode", "constant") != "constant" or filling is None or np.any(filling):
            raise Unclear(f"{describe(node)} pads with something other than zero")


def readers(model: Snapshot, value: ir.Value) -> list[ir.Node]:
    """The main graph's nodes that read `value`, themselves or in a body."""
    return list(dict.fromkeys(model.outermost(node) for node in value.consumers()))


def describe(node: ir.Node) -> str:
    return f"the {node.op_type} {node.name!r}"


def depends_on(model: Snapshot, value: ir.Value) -> str:
    if model.is_overridable(value):
        return f"{value.name!r} is a default that callers may override; cleanup with freeze_inputs fixes it"
    return f"the preprocessor depends on the input {value.name!r}"


def arithmetic(route: Route) -> Route:
    return tuple(stage for stage in route if stage.op_type in ARITHMETIC)


def stages_of(normalization: Normalization) -> Route:
    """The inverse of `combined`."""
    op_types = {"divisor": "Div", "mean": "Sub", "std": "Div", "multiplier": "Mul"}
    return tuple(Stage(op_types[key], tuple(np.ravel(term))) for key, term in normalization.terms().items())


def combined(stages: Iterable[Stage]) -> Normalization:
    """Any chain of arithmetic as one (x / divisor - mean) / std."""
    divisor, mean, std = 1.0, np.zeros(1), np.ones(1)
    for op_type, numbers, constant_first in arithmetic(tuple(stages)):
        if op_type in ("Mul", "Div"):
            factor = np.power(numbers, 1 if op_type == "Div" else -1)
            if len(set(numbers)) == 1 and not mean.any():
                divisor *= factor[0]
            else:
                std = std * factor
        else:
            mean = mean + np.multiply(numbers, std) * (1 if op_type == "Sub" else -1)
            std = -std if op_type == "Sub" and constant_first else std
    return Normalization(_tidy([divisor])[0], _tidy(mean), _tidy(std))


def zero_pixel(stages: Iterable[Stage]) -> tuple[float, ...]:
    """The pixel that these stages turn into zero."""
    normalization = combined(stages)
    assert isinstance(normalization.mean, tuple)
    return _tidy(mean * normalization.divisor for mean in normalization.mean)


def gain(stages: Iterable[Stage]) -> float:
    """The most by which these stages multiply an error."""
    normalization = combined(stages)
    return 1 / abs(normalization.divisor * min(normalization.std, key=abs))


def _tidy(numbers: Iterable[float]) -> tuple[float, ...]:
    """To the digits that float32 holds, so that 1 / float32(2 / 255) reads 127.5."""
    return tuple(float(f"{number:.7g}") + 0.0 for number in numbers)
