from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np

from mowork.engine import Change, Edit, Input, Option, Refusal, rewrite
from mowork.engine.refusals import needs_opset
from mowork.graph import Snapshot
from mowork.rewrites.reasons import Refused, done_before, no_picture, why_not_convertible
from mowork.rewrites.resize.nodes import level, resized
from mowork.samples import pixels, resize_settings, settings
from mowork.samples.caller import Caller
from mowork.samples.feeds import feed_for, raw_values, resized_for
from mowork.samples.normalization import MeanImage
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize
from mowork.samples.resampling import CROP_OFFSETS, INTERPOLATIONS, LETTERBOX, MODES, Resample
from mowork.samples.resize_settings import PARSERS, PRESETS

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
resize (float[1, 3, 8, 8] x) => (float[1, 1, 8, 8] y) <float[1, 3, 1, 1] w = {0.5, -1, 0.25}> {
    y = Conv(x, w)
}"""

_PRESET = Option("A library's resize; any below replace its own", resize_settings.read_preset, (*PRESETS,))
_MODE = Option("How a frame is brought to size", PARSERS["resize"], MODES)
_SIZE = Option("The shortest edge, or the height and the width", PARSERS["size"], example="256")
_LONGEST = Option("The most that the other edge may be", PARSERS["longest"], example="1333")
_CROP = Option("The height and the width of a centre crop", PARSERS["crop"], example="224")
_OFFSET = Option("round as torchvision, floor as transformers", PARSERS["crop_offset"], CROP_OFFSETS)
_INTERPOLATION = Option("The filter", PARSERS["interpolation"], INTERPOLATIONS)
_ANTIALIAS = Option("As Pillow does, and OpenCV does not. Needs opset 18", PARSERS["antialias"])
_PAD = Option("The grey level of a letterbox's bars", PARSERS["pad"], example="114")
_INPUT = Option("The inputs to resize; by default, the pictures", settings.read_names)

_Resize = Resize | KeepAspect | Resample


@rewrite(purpose="preprocessing", example=EXAMPLE, example_parameters={"antialias": False})
def resize(
    model: Snapshot,
    caller: Caller,
    *,
    preset: Annotated[Any, _PRESET] = None,
    mode: Annotated[Any, _MODE] = None,
    size: Annotated[Any, _SIZE] = None,
    longest: Annotated[Any, _LONGEST] = None,
    crop: Annotated[Any, _CROP] = None,
    crop_offset: Annotated[Any, _OFFSET] = None,
    interpolation: Annotated[Any, _INTERPOLATION] = None,
    antialias: Annotated[Literal[True, False] | None, _ANTIALIAS] = None,
    pad: Annotated[Any, _PAD] = None,
    input: Annotated[Any, _INPUT] = None,
) -> Iterator[Edit | Refusal]:
    """x = crop(resize(frame)), or x = pad(resize(frame))

    Moves the resize, the centre crop or the letterbox from the caller into the model, which then takes a
    frame of any size. The nodes work the sizes out from the frame's shape and round them as the caller does,
    so only float32 rounding differs. Valid when this is the resize that the model was trained with; with no
    values, it takes the caller's. Antialiasing needs opset 18. Boxes and masks among the outputs still refer
    to the resized picture.
    """
    given = {"resize": mode, "size": size, "longest": longest, "crop": crop, "crop_offset": crop_offset}
    given |= {"interpolation": interpolation, "antialias": antialias, "pad": pad}
    if not (by_input := settings.settings_by_input(caller, input, **given)):
        yield no_picture(caller)
    for name, values in by_input.items():
        try:
            yield _move(model, name, caller[name], preset, values)
        except Refused as refusal:
            yield Refusal([], str(refusal), site=name)


def _move(
    model: Snapshot, name: str, declared: Preprocessing, preset: str | None, values: dict
) -> Edit | Refusal:
    _check_input(model, name, declared)
    wanted = _choose(name, declared, preset, values)
    old = declared if declared.resize else replace(declared, resize=wanted)
    if preset and old.could_normalize:
        normalization = settings.fit_to_input(settings.read_normalization(preset), name, old)
        old = replace(old, normalization=normalization, could_normalize=False)
    _check_range(old, wanted)
    if refusal := _too_old(model, name, wanted):
        return refusal

    axes = zip(str(old.layout), model.shape(model.value(name)) or old.shape or (), strict=True)
    free = {"H": f"{name}_height", "W": f"{name}_width"}
    shape = tuple(free.get(axis, old.size(axis) if axis == "C" else length) for axis, length in axes)
    new = replace(old, shape=shape, resize=None, model_resize=wanted, in_model=old.in_model | {"resize"})
    inside = replace(old, resize=wanted)

    def expect(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return feed_for(name, resized_for(name, raw_values(feeds[name], new), inside), inside, None)

    def rounding(feeds: Mapping[str, np.ndarray]) -> float:
        frame = new.to_raw_layout(feeds[name])
        contrast = max(float(frame.max()) - float(frame.min()), np.abs(level(old, 255) - level(old, 0)).max())
        return contrast * pixels.resize_error(frame.shape[1:3])

    # A value just between two whole ones may round either way.
    slack = 0 if not old.is_integer else 1 if old.normalization.terms().keys() <= {"mean"} else 2
    change = Change(f"some of the resized pixels of {name!r} round the other way", slack) if slack else None
    if wanted != old.resize:
        change = Change(f"it resizes {name!r} otherwise than the caller did", slack, expect=expect)
    steps = [action.description for action in inside.resizing() if action.function is not pixels.to_grey]
    steps += (
        [f"The caller normalises as {old.normalization.formula()}"]
        if old.normalization != declared.normalization
        else []
    )
    steps += ["This assumes that the original model's caller did the same"] if old != declared else []
    return Edit(
        [],
        {model.value(name): resized(Input(name, old.dtype, shape), old, wanted)},
        site=name,
        note=". ".join(steps) + ".",
        caller={name: new},
        assumes={} if old == declared else {name: old},
        change=change,
        rounding_after=rounding,
    )


def _check_input(model: Snapshot, name: str, prep: Preprocessing) -> None:
    if "resize" in prep.in_model:
        raise Refused(done_before("the model already resizes it"))
    if reason := why_not_convertible(model, model.value(name)):
        raise Refused(reason)
    if not prep.is_picture or prep.layout_is_guess:
        raise Refused('the graph does not show that it is a picture: give preprocessing={"layout": ...}')
    if isinstance(prep.normalization.mean, MeanImage):
        raise Refused("its caller subtracts a mean image, which fits one size only: switch on mean-std first")
    if isinstance(prep.resize, KeepAspect) and prep.resize.pad:
        raise Refused(
            f"its caller also feeds {prep.true_shape!r}, since remove-preprocessor took the padding out. "
            "The model that it was made from takes frames of any size"
        )


def _choose(name: str, prep: Preprocessing, preset: str | None, values: Mapping[str, Any]) -> _Resize:
    if isinstance(prep.resize, Resample) and not preset:
        values = resize_settings.overlaid(resize_settings.as_settings(prep.resize), values)
    height, width = prep.size("H") or 0, prep.size("W") or 0
    if not (preset or prep.resize or values.keys() & {"size", "crop"} or (height and width)):
        raise Refused("its size is free, and no resize is known of its caller: give a preset or a size")
    return resize_settings.read_resize(name, prep, preset, values) or prep.resize or Resize(height, width)


def _too_old(model: Snapshot, name: str, wanted: _Resize) -> Refusal | None:
    antialiases = isinstance(wanted, Resample) and wanted.antialias
    needs, what = (18, "antialiasing") if antialiases else (11, "a Resize to given sizes")
    return needs_opset([], what, needs, model.opset(), site=name) if model.opset() < needs else None


def _check_range(prep: Preprocessing, wanted: _Resize) -> None:
    needs_range = isinstance(wanted, Resample) and (
        wanted.mode == LETTERBOX or wanted.interpolation == "bicubic"
    )
    if needs_range and prep.could_normalize:
        raise Refused(
            "the bars of a letterbox and the bounds of a bicubic resize depend on how the caller normalises, "
            'which is not known: give a preset or `preprocessing`, which for raw pixels is {"divisor": 1}'
        )
