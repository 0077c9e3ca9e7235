from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from mowork.engine import Change, Edit, Option, Refusal, rewrite
from mowork.errors import listed
from mowork.graph import Snapshot
from mowork.rewrites.mean_std.sites import find_sites, own_normalization
from mowork.rewrites.mean_std.stages import FloatStages
from mowork.rewrites.mean_std.vpu import VpuStages
from mowork.rewrites.reasons import Refused, done_before, no_picture
from mowork.samples import settings
from mowork.samples.caller import Caller
from mowork.samples.normalization import PRESETS, Normalization
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.settings import PARSERS

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
mean_std (float[1, 3, 8, 8] x) => (float[1, 1, 8, 8] y) <float[1, 3, 1, 1] w = {0.5, -1, 0.25}> {
    y = Conv(x, w)
}"""

_PRESET = Option("Usual values; any below replace its own", PARSERS["preset"], (*PRESETS,))
_MEAN = Option(
    "One number, one per channel, or a mean image's file", PARSERS["mean"], example="123.675, 116.28, 103.53"
)
_STD = Option("Divides: one number, or one per channel", PARSERS["std"], example="58.4, 57.1, 57.4")
_MULTIPLIER = Option("Multiplies, in place of std", PARSERS["multiplier"], example="0.017")
_DIVISOR = Option("Divides before the mean is taken off", PARSERS["divisor"], example="255")
_INPUT = Option("The inputs to normalise; by default, the pictures", PARSERS["input"])
_LAYOUT = Option("The input's axes, if the graph does not show them", PARSERS["layout"], ("NCHW", "NHWC"))
_TARGET = Option("onnx is exact; vpu gives a float16 accelerator's stages")


@rewrite(purpose="preprocessing", example=EXAMPLE, example_parameters={"preset": "imagenet"})
def mean_std(
    model: Snapshot,
    caller: Caller,
    *,
    preset: Annotated[Any, _PRESET] = None,
    mean: Annotated[Any, _MEAN] = None,
    std: Annotated[Any, _STD] = None,
    multiplier: Annotated[Any, _MULTIPLIER] = None,
    divisor: Annotated[Any, _DIVISOR] = None,
    input: Annotated[Any, _INPUT] = None,
    layout: Annotated[Any, _LAYOUT] = None,
    target: Annotated[Literal["onnx", "vpu"], _TARGET] = "onnx",
) -> Iterator[Edit | Refusal]:
    """y = (x / divisor − mean) / std, or y = (x / divisor − mean) × multiplier

    Moves the normalisation from the caller into the model, which then takes raw pixels. The nodes do the
    caller's float32 arithmetic in the caller's order, so the result is the same to the last bit.
    Valid when the values are the ones that the model was trained with, in the model's channel order, and
    the model does not apply them already. With no values, it takes those that the caller uses.
    """
    given = {"preset": preset, "mean": mean, "std": std, "multiplier": multiplier, "divisor": divisor}
    by_input = settings.settings_by_input(caller, input, layout=layout, **given)
    if input is None and all(value is None for value in given.values()):
        by_input = {name: by_input.get(name, {}) for name in caller if caller[name].normalization} or by_input
    if not by_input:
        yield no_picture(caller)
    for name, values in by_input.items():
        try:
            yield _normalize(model, name, caller[name], target, **values)
        except Refused as refusal:
            yield Refusal([], str(refusal), site=name)


def _normalize(
    model: Snapshot, name: str, declared: Preprocessing, target: str, layout: Any = None, **terms: Any
) -> Edit:
    if "normalization" in declared.in_model:
        raise Refused(done_before("the model already normalises it"))
    prep = declared if declared.resize else settings.declare_layout(name, declared, layout)
    assumed = bool(terms) and prep.could_normalize
    if assumed and settings.is_bgr(terms.get("preset")):
        prep = replace(prep, reverse_channels="reverse_channels" not in prep.in_model)
    normalization = prep.normalization
    if terms:
        normalization = settings.fit_to_input(settings.read_normalization(**terms), name, prep)
    if not normalization:
        raise Refused(
            "these values change nothing"
            if terms
            else "the caller does not normalise it: give a preset, or a mean, std, multiplier or divisor"
        )
    if prep.dtype == "int8" and not terms:
        raise Refused("raw pixels do not fit in int8, so its caller must go on normalising")

    sites = find_sites(model, name, prep.layout)
    stages = (VpuStages if target == "vpu" else FloatStages)(normalization)
    # The work only moves if the caller did, or is assumed to have done, exactly this.
    moves = (assumed or normalization == prep.normalization) and not prep.is_integer
    if prep.model_resize and not moves:
        raise Refused(done_before("these values belong behind a resize that is in the model"))
    if (assumed or not moves) and all(stages.already_follow(model, site) for site in sites):
        raise Refused(f"the model already starts with {normalization.formula()}")
    notes = [stages.describe()]
    if assumed:
        prep = replace(prep, normalization=normalization, could_normalize=False)
        notes.append("This assumes that the original model's caller did the same.")
    mean = normalization.mean
    if prep.is_picture and isinstance(mean, tuple) and max(mean) > 255 / normalization.divisor > 0:
        notes.append(
            f"The mean lies above every pixel divided by {normalization.divisor:g}: is it meant for 0 to 255?"
        )
    if own := own_normalization(model, name):
        notes.append(f"The model already normalises this input, in {listed(own)}; now both apply.")

    def expect(feeds: Any) -> dict[str, Any]:
        return {site.name: stages.expected(site, feeds[name], prep) for site in sites}

    reason = "; ".join(filter(None, ["" if moves else _why_it_changes(name, prep), stages.deviation]))
    raw = replace(prep, normalization=Normalization(), could_normalize=False)
    return Edit(
        [],
        {site.value: stages.build(site.value, site) for site in sites},
        site=name,
        note=" ".join(notes),
        caller={
            name: replace(prep if prep.dtype == "int8" else raw, in_model=prep.in_model | {"normalization"})
        },
        assumes={} if prep == declared else {name: prep},
        change=Change(reason, stages.slack(), expect=expect) if reason else None,
    )


def _why_it_changes(name: str, prep: Preprocessing) -> str:
    if prep.normalization and not prep.is_integer:
        return f"it normalises {name!r} with other values than the caller's {prep.normalization.formula()}"
    return f"it normalises {name!r}, which the original model took as it came"
