"""What a preprocessor does to pixel values, read off its nodes. Anything not listed here is refused."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mowork.graph import ARITHMETIC, Snapshot, bodies, is_op, reads
from mowork.graph.traits import PERMUTING
from mowork.rewrites.arithmetic import Arithmetic, read_arithmetic, stored_operand
from mowork.rewrites.reasons import Refused, title

_JOINING = ("Concat", "ConcatFromSequence", "SequenceInsert")
_MAX_STAGES = 16

Route = tuple[Arithmetic | str, ...]
"""What has been done to a tensor's pixels, in order."""
CAST, RESIZE, PAD = "Cast", "Resize", "Pad"


class PixelFlow:
    """Follows a picture forward, into bodies too, until it meets a node that is not understood."""

    def __init__(self, model: Snapshot, picture: ir.Value, channels: int) -> None:
        self._model, self._channels = model, channels
        self.routes: dict[ir.Value, Route] = {picture: ()}
        """For each tensor that holds pixels, the stages that they have been through."""
        self.stops: dict[ir.Node, str] = {}
        """The main graph's nodes where it ends, and why."""
        to_visit = set(model.readers(picture))
        for node in filter(to_visit.__contains__, model.graph):
            try:
                self._follow(node)
            except Refused as error:
                self.stops[node] = str(error)
                for value in node.outputs:
                    self.routes.pop(value, None)
            to_visit.update(model.readers(*(value for value in node.outputs if value in self.routes)))

    def _follow(self, node: ir.Node) -> None:
        fed = [value for value in reads(node) if value in self.routes]
        if not fed or is_op(node, "Shape"):
            return
        if is_op(node, "Loop", "If"):
            self._follow_bodies(node)
            return
        stage = self._stage(node)
        if not is_op(node, *_JOINING, *ARITHMETIC) and fed != [node.inputs[0]]:
            raise Refused(f"the {title(node)} is steered by the picture's values")
        for source in fed:
            for value in node.outputs:
                self._record(value, self.routes[source] + stage, node)

    def _follow_bodies(self, node: ir.Node) -> None:
        for body in bodies(node):
            for outer, inner in zip(node.inputs, body.inputs, strict=False):
                if outer in self.routes:
                    self.routes[inner] = self.routes[outer]
            for member in body:
                self._follow(member)
            results = body.outputs[1:] if node.op_type == "Loop" else body.outputs
            for inner, outer in zip(results, node.outputs, strict=False):
                if inner in self.routes:
                    self._record(outer, self.routes[inner], node)

    def _record(self, value: ir.Value, route: Route, node: ir.Node) -> None:
        if self.routes.setdefault(value, route) != route:
            raise Refused(f"the {title(node)} joins pictures that were treated differently")
        if route.count(RESIZE) > 1:
            raise Refused(f"the {title(node)} resizes the picture a second time")
        if len(route) > _MAX_STAGES:
            raise Refused(f"the picture goes through more than {_MAX_STAGES} stages before the {title(node)}")

    def _stage(self, node: ir.Node) -> Route:
        # These only move values. The trial runs show whether each ends up in the right place.
        if is_op(node, *PERMUTING, "Identity", "Gather", "Slice", "Split", *_JOINING):
            return ()
        if is_op(node, *ARITHMETIC):
            return (self._arithmetic(node),)
        if is_op(node, "Cast"):
            if (target := ir.DataType(node.attributes.get_int("to", 0))) != ir.DataType.FLOAT:
                raise Refused(f"the {title(node)} turns the picture into {target.name.lower()}, not float32")
            return (CAST,)
        if is_op(node, "Resize"):
            self._check_resize(node)
            return (RESIZE,)
        if is_op(node, "Pad"):
            filling = self._model.operand(node, "value", 2, 0)
            mode = node.attributes.get_string("mode", "constant")
            if mode != "constant" or filling is None or np.any(filling):
                raise Refused(f"the {title(node)} pads with something other than zero")
            return (PAD,)
        raise Refused(f"the {title(node)} does more to the picture than cast, normalise, resize or pad it")

    def _arithmetic(self, node: ir.Node) -> Arithmetic:
        if (operand := stored_operand(node)) and self._model.is_overridable(operand):
            raise Refused(depends_on(self._model, operand))
        found = read_arithmetic(self._model, node)
        if not found or found.constant.size not in (1, self._channels) or found.constant.dtype != np.float32:
            raise Refused(f"the {title(node)} does not use one float32 constant, or one for each channel")
        if not found.normalizes:
            raise Refused(f"the {title(node)} is not a normalisation")
        return replace(found, constant=found.constant.ravel())

    def _check_resize(self, node: ir.Node) -> None:
        usual = "half_pixel" if self._model.opset(node) >= 11 else "asymmetric"
        mode = node.attributes.get_string("mode", "nearest")
        coordinates = node.attributes.get_string("coordinate_transformation_mode", usual)
        smoothing = " and antialiasing" if node.attributes.get_int("antialias", 0) else ""
        if (mode, coordinates, smoothing) != ("linear", "asymmetric", ""):
            raise Refused(
                f"the {title(node)} is {mode} with {coordinates} coordinates{smoothing}, "
                "and the caller's resize is linear with asymmetric coordinates"
            )


def depends_on(model: Snapshot, value: ir.Value) -> str:
    if model.is_overridable(value):
        return f"{value.name!r} is a default that callers may override; cleanup with freeze_inputs fixes it"
    return f"the preprocessor depends on the input {value.name!r}"


def arithmetic(route: Route) -> tuple[Arithmetic, ...]:
    return tuple(stage for stage in route if isinstance(stage, Arithmetic))
