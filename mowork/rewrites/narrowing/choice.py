"""Choose the layers that stay in float, and give a rewrite's edits for the rest."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from mowork.engine import Edit, Option, Refusal
from mowork.engine.calibration import Calibration
from mowork.errors import MoworkError
from mowork.graph import Snapshot
from mowork.rewrites.narrowing.layers import Layer, Scheme, edit_of
from mowork.rewrites.narrowing.quality import Meter
from mowork.runtime import RunError, Runtime
from mowork.runtime.effect import in_decibels
from mowork.samples.caller import Caller

IsOff = Callable[[str, str], bool]
_SHARE, _GAIN = 0.2, 1.0
"""A layer hurts if it makes this share of the error that is left, and leaving it in float gains this many dB."""
_MOST_IN_VAIN = 6
"""Each try builds and runs the whole model, so only this many may gain nothing."""
MOST_RANKED = 2000


class _TooManyLayers(Exception):
    pass


def _read_quality(value: object) -> float:
    try:
        number = float(str(value).lower().strip().removesuffix("db").replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise MoworkError(f"quality is a signal-to-noise ratio in dB above 0, such as 35, not {value!r}.")
    return number


Quality = Annotated[
    float | None,
    Option(
        "The outputs' SQNR to reach on every sample, in dB. The worst layers stay in float until it is met",
        _read_quality,
        example="35",
    ),
]


@dataclass(frozen=True)
class Format:
    """A narrow type, and what to expect of it when no quality is asked for."""

    name: str
    calibrate: Callable[[Snapshot, Calibration, Sequence[Layer]], Scheme]
    runtime: Runtime
    least: float
    """Layers stay in float until the outputs have this many dB."""
    enough: float
    """From here on, no layer counts as hurting."""


def narrow(
    form: Format,
    model: Snapshot,
    caller: Caller,
    samples: Calibration,
    is_off: IsOff,
    layers: Sequence[Layer],
    quality: float | None,
) -> Iterator[Edit | Refusal]:
    if samples.is_withheld or not layers:
        yield from (edit_of(layer, {}) for layer in layers)
        return
    try:
        scheme = samples.once("scheme", lambda: form.calibrate(model, samples, layers))
        meter = samples.once("meter", lambda: Meter(model, caller, samples, scheme, layers, form.runtime))
        harms = samples.once(("harms", quality), lambda: _choose(form, scheme, meter, quality))
    except _TooManyLayers as error:
        yield Refusal([], str(error))
        return
    except RunError as error:
        yield Refusal([], f"it calibrates on the samples, and the model does not run on them: {error}")
        return
    edits = scheme.edits([layer for layer in layers if not is_off(layer.site, harms.get(layer.site, ""))])
    for layer in layers:
        yield replace(edits.get(layer.site) or edit_of(layer, {}), harm=harms.get(layer.site, ""))


def _choose(form: Format, scheme: Scheme, meter: Meter, asked: float | None) -> dict[str, str]:
    """Why each layer that should stay in float should."""
    if meter.reaches(scheme.risks, asked) if asked else meter.quality(scheme.risks) >= form.enough:
        return dict(scheme.risks)
    if len(meter.candidates) > MOST_RANKED:
        level = meter.quality(scheme.risks)
        raise _TooManyLayers(
            f"all its layers together give {_shown(level)}, and finding the worst takes a run for each. There are "
            f"{len(meter.candidates):,}, and the limit is {MOST_RANKED:,}. Ask for a lower quality, or cut out a part"
        )
    effects = meter.effects
    order = sorted(effects, key=effects.__getitem__)

    def quality(wide: Sequence[str]) -> float:
        return meter.quality([*scheme.risks, *wide])

    def suffices(count: int) -> bool:
        wide = order[:count]
        return meter.reaches([*scheme.risks, *wide], asked) if asked else quality(wide) >= form.least

    # Most models need few, so try 0, 1, 2, 4... before bisecting.
    enough = 0
    while enough < len(order) and not suffices(enough):
        enough = min(2 * enough or 1, len(order))
    count = bisect_left(range(enough), True, enough // 2, key=suffices)
    chosen, rest, in_vain = order[:count], order[count:], 0
    while asked is None and rest and in_vain < _MOST_IN_VAIN and quality(chosen) < form.enough:
        if _noise(effects[rest[0]]) < _SHARE * sum(_noise(effects[site]) for site in rest):
            break
        # Two samples may overstate a layer, so one that gains nothing does not end the search.
        if quality([*chosen, site := rest.pop(0)]) >= quality(chosen) + _GAIN:
            chosen.append(site)
        else:
            in_vain += 1
    outcome = f"all layers together give {_shown(quality([]))}"
    return dict(scheme.risks) | {
        site: f"in {form.name} it alone brings the outputs down to {_shown(effects[site])}; {outcome}"
        for site in chosen
    }


def _noise(quality: float) -> float:
    """Relative to the signal. Capped, so that sums stay numbers."""
    return float(10 ** (-max(quality, -100) / 10))


def _shown(quality: float) -> str:
    return in_decibels(quality) if quality > -100 else "no usable result"
