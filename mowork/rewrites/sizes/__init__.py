from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

from mowork.engine import Edit, Option, Refusal, rewrite
from mowork.errors import listed
from mowork.graph import Snapshot, name
from mowork.rewrites.sizes.mending import Mender
from mowork.rewrites.sizes.wanted import read_shapes, wanted_shapes
from mowork.samples.caller import Caller
from mowork.shapes import Shape, show_shape

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
sizes (float[1, 4, 1, 1] x) => (float[1, 4] y) <int64[2] flat = {1, 4}> {
    y = Reshape(x, flat)
}"""
SITE = "sizes"

_SHAPES = Option(
    "A number fixes a size and a name frees it", read_shapes, example="batch=4, or x[N,3,224,224]"
)


@rewrite(purpose="surgery", example=EXAMPLE, example_parameters={"shapes": {"x": ["N", 4, 1, 1]}})
def sizes(
    model: Snapshot, caller: Caller, *, shapes: Annotated[Any, _SHAPES] = None
) -> Iterator[Edit | Refusal]:
    """x[N, 3] ⇄ x[1, 3]: the inputs' sizes are fixed or freed

    Freeing also mends the Reshapes, Resizes and constants that hold the old size. It is refused where a node
    needs that size, as a weight does. The verdict runs the freed size, and compares a batch item by item.
    """
    if not (wanted := wanted_shapes(model, shapes) if shapes else {}):
        now = listed(f"{name(value)} {show_shape(model.shape(value))}" for value in model.inputs)
        yield Refusal([], f"the model takes {now}: give other `shapes`")
        return
    stated = {key: model.shape(model.value(key)) or shape for key, shape in wanted.items()}
    if reason := _obstacle(stated, wanted):
        yield Refusal([], reason, site=SITE)
        return
    fixed = {
        key: tuple(a if isinstance(a, int) else b for a, b in zip(stated[key], shape, strict=True))
        for key, shape in wanted.items()
    }
    mender = Mender(model, fixed, wanted) if fixed != wanted else None
    if mender and mender.refusal:
        yield replace(mender.refusal, site=SITE)
        return
    yield Edit(
        [],
        site=SITE,
        label=f"Sizes were {'freed' if mender else 'fixed'}",
        sizes=wanted,
        caller={key: replace(caller[key], shape=shape) for key, shape in wanted.items() if key in caller},
        parts=mender.edits if mender else (),
    )


def _obstacle(stated: Mapping[str, Shape], wanted: Mapping[str, Shape]) -> str:
    """The verdict needs an input that both models take."""
    freed: dict[object, int] = {}
    for key, shape in wanted.items():
        for old, new in zip(stated[key], shape, strict=True):
            if isinstance(old, int) and isinstance(new, int) and old != new:
                return (
                    f"{key!r} is fixed at {old}, not {new}. Free that size with a name, save, and then fix it"
                )
            if isinstance(old, int) and freed.setdefault(new, old) != old:
                return f"{new!r} would stand for both {freed[new]} and {old}. Give each a name of its own"
    return ""
