from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from mowork.engine import Change, Edit, Expression, Input, Option, Refusal, op, rewrite
from mowork.graph import Snapshot
from mowork.rewrites.peepholes import is_plain
from mowork.rewrites.reasons import done_before, no_picture, why_not_convertible
from mowork.rewrites.transposes import cancel_across
from mowork.samples import pixels
from mowork.samples.caller import Caller
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.settings import read_layout, read_names, settings_by_input
from mowork.shapes import show_shape

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
input_format (float[1, 3, 8, 8] x) => (float[1, 1, 8, 8] y) <float[1, 3, 1, 1] w = {0.5, -1, 0.25}> {
    y = Conv(x, w)
}"""

_DTYPE = Option("The type that the caller will feed")
_LAYOUT = Option("The order of axes that the caller will feed", read_layout, ("NCHW", "NHWC"))
_REVERSE = Option("The caller will feed the opposite channel order: BGR for an RGB model")


def _cancel_transposes(model: Snapshot) -> Iterator[Edit]:
    """A model that began by changing the layout no longer needs to."""
    for node in model.nodes("Transpose"):
        if is_plain(node) and (edit := cancel_across(model, node, made_by_rewrite="input-format")):
            yield edit


@rewrite(
    purpose="preprocessing",
    then=_cancel_transposes,
    example=EXAMPLE,
    example_parameters={"dtype": "uint8", "layout": "NHWC", "reverse_channels": True},
)
def input_format(
    model: Snapshot,
    caller: Caller,
    *,
    dtype: Annotated[Literal["uint8", "float16", "float32", "float64"] | None, _DTYPE] = None,
    layout: Annotated[str | None, _LAYOUT] = None,
    reverse_channels: Annotated[bool, _REVERSE] = False,
    input: Annotated[Any, Option("The inputs to change; by default, the pictures", read_names)] = None,
) -> Iterator[Edit | Refusal]:
    """x = reverse(transpose(cast(frame)))

    The model takes frames as a camera gives them, and converts them itself with Cast, Transpose and Gather.
    Layout and channel order are always exact. uint8 holds only raw pixels, so any normalisation must be in
    the model first; a resized picture is then rounded to whole pixels, which changes the outputs a little.
    """
    names = list(settings_by_input(caller, input))
    if not names:
        yield no_picture(caller)
    for name in names:
        old = caller[name]
        wanted = dtype or old.dtype, layout or old.layout, reverse_channels and old.size("C") != 1
        if reason := _obstacle(model, name, old, *wanted):
            yield Refusal([], reason, site=name)
        else:
            yield _convert(model, name, old, *wanted)


def _obstacle(
    model: Snapshot, name: str, old: Preprocessing, dtype: str, layout: str | None, reverse: bool
) -> str:
    value = model.value(name)
    if (dtype, layout, reverse) == (old.dtype, old.layout, False):
        now = " ".join(filter(None, [old.dtype, old.layout, show_shape(old.shape)]))
        return f"it is {now} already: give another dtype or layout, or reverse_channels for a colour picture"
    if reason := why_not_convertible(model, value):
        return reason
    if dtype != old.dtype:
        if (old_type := model.dtype(value)) and old_type.bitwidth < 16 and old.dtype not in ("int8", "uint8"):
            return f"the model takes {old.dtype}, which is too narrow for a Cast to keep the values"
        if dtype == "uint8" and old.normalization:
            return (
                f"its caller still normalises it, as {old.normalization.formula()}, and uint8 cannot hold "
                f"the result{'' if old.is_integer else ': switch on mean-std first'}"
            )
        if old.is_integer and not (dtype == "uint8" and old.is_picture and old.dtype != "int8"):
            return f"the model takes {old.dtype}, and not every value would survive a Cast from or to {dtype}"
        if model.opset() < 6:
            return f"Cast has another form in opset {model.opset()}: convert the model to opset 7 or later"
    if (layout != old.layout or reverse) and (old.layout is None or old.layout_is_guess):
        return 'the graph does not show which axis holds the channels: give preprocessing={"layout": ...}'
    if sorted(layout or "") != sorted(old.layout or ""):
        return f"its axes are {old.layout}, and {layout} is not another order of them"
    if reverse and ("C" not in (layout or "") or old.size("C") is None):
        return "its number of channels is free, so their reverse order is not known"
    if reverse and "reverse_channels" in old.in_model:
        return done_before("its channels have been reversed already")
    return ""


def _convert(
    model: Snapshot, name: str, old: Preprocessing, dtype: str, layout: str | None, reverse: bool
) -> Edit:
    value, new = model.value(name), replace(old, dtype=dtype)
    shape = model.shape(value) or old.shape
    perm = None
    if layout and old.layout and layout != old.layout:
        new, shape = new.with_layout(layout), replace(old, shape=shape).with_layout(layout).shape
        perm = [layout.index(axis) for axis in old.layout]

    x: Expression = Input(name, dtype, shape)
    if dtype != old.dtype:
        x = op("Cast", x, to=model.dtype(value), name=f"{name}/as_{old.dtype}")
    if perm:
        x = op("Transpose", x, perm=perm, name=f"{name}/as_{old.layout}")
    channel_axis = (old.layout or "").find("C")
    if reverse:
        new = replace(new.with_channels_reversed(), in_model=new.in_model | {"reverse_channels"})
        x = op("Gather", x, np.arange(old.size("C") or 0)[::-1], axis=channel_axis, name=f"{name}/reversed")

    def expect(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        fed = pixels.arrange(feeds[name], layout, old.layout) if layout and old.layout else feeds[name]
        return {name: (np.flip(fed, channel_axis) if reverse else fed).astype(old.dtype)}

    change, note = None, ""
    if dtype == "uint8" and not old.is_integer:
        # If nobody has said that the input takes pixels, values out of range show that it does not.
        bounds = None if old.could_normalize else (0, 255)
        change = Change(f"{name!r} is rounded to uint8", slack=0.5, bounds=bounds)
        new = replace(new, could_normalize=False)
        note = "This assumes that the model takes raw pixels, from 0 to 255." if old.could_normalize else ""
    elif not old.is_integer and not np.can_cast(old.dtype, dtype):
        change = Change(f"{name!r} is rounded to {dtype}", expect=expect)
    return Edit([], {value: x}, site=name, caller={name: new}, change=change, note=note)
