"""Make a feed from raw values, and convert one model's feed into another's."""

from dataclasses import replace

import numpy as np

from mowork.errors import MoworkError
from mowork.samples import pixels
from mowork.samples.normalization import Normalization
from mowork.samples.preprocessing import Preprocessing, perform
from mowork.samples.random_inputs import check_size
from mowork.samples.resampling import Resample
from mowork.shapes import fits


def raw_values(fed: np.ndarray, prep: Preprocessing) -> np.ndarray:
    """`fed` with its layout, normalisation and channel reversal undone."""
    x = prep.to_raw_layout(fed)
    if prep.normalization:
        x = prep.normalization.undo(x, prep.working_dtype)
    return pixels.reverse_channels(x) if prep.reverse_channels else x


def resized_for(name: str, raw: np.ndarray, prep: Preprocessing) -> np.ndarray:
    """Raw NHWC pixels, given the channels and the size that `prep` needs."""
    check_size(name, [prep.size(axis) or length for axis, length in zip("NHWC", raw.shape, strict=True)])
    if isinstance(prep.resize, Resample):
        check_size(name, (len(raw), *prep.resize.scaled(*raw.shape[1:3]), raw.shape[3]))
    is_grey = raw.shape[-1] == 1
    x = perform((a for a in prep.resizing() if not (is_grey and a.function is pixels.to_grey)), raw)
    return x.repeat(3, axis=-1) if is_grey and prep.size("C") == 3 else x


def feed_for(name: str, x: np.ndarray, prep: Preprocessing, batch: int | None) -> dict[str, np.ndarray]:
    """The feed for `name` and its `true_shape` input, if any, from raw values of the right size."""
    # The search goes beyond float16 on purpose, and the check sees the result.
    with np.errstate(over="ignore"):
        feed = {name: with_batch(name, np.asarray(perform(prep.converting(), x)), prep, batch)}
    if prep.true_shape:
        feed[prep.true_shape] = pixels.true_shape(x, batch or len(x))
    return feed


def with_batch(name: str, fed: np.ndarray, prep: Preprocessing, batch: int | None) -> np.ndarray:
    if not batch or not prep.layout or prep.layout[0] != "N" or len(fed) == batch:
        return fed
    if len(fed) != 1:
        raise MoworkError(
            f"The sample for {name!r} is a batch of {len(fed)}, but the rewritten model takes {batch}. "
            f"Give a batch of {batch}, or set the rewrite's `batch` to {len(fed)}."
        )
    check_size(name, (batch, *fed.shape[1:]))
    return pixels.repeat(fed, batch)


def converted(
    name: str, feed: dict[str, np.ndarray], old: Preprocessing, new: Preprocessing
) -> dict[str, np.ndarray]:
    """What `new` feeds, given what `old` fed. What both do is not undone, which would add rounding error."""
    fed = feed[name]
    if not (old.layout and new.layout and set(old.layout) - {"N"} == set(new.layout) - {"N"}):
        new = replace(new, layout=old.layout, shape=old.shape)  # no axis is known to have moved
    x = old.to_raw_layout(fed)
    if old.is_picture and (old.resize != new.resize or not fits(x.shape[1:], tuple(map(new.size, "HWC")))):
        return feed_for(name, resized_for(name, raw_values(fed, old), new), new, new.size("N"))
    if old.reverse_channels != new.reverse_channels:
        x, old = pixels.reverse_channels(x), old.with_channels_reversed()
    rest = replace(new, resize=None, reverse_channels=False)
    if old.normalization == new.normalization:
        rest = replace(rest, normalization=Normalization())
    elif old.normalization:
        x = old.normalization.undo(x, old.working_dtype)
    return feed | feed_for(name, x, rest, None)


def as_picture(fed: np.ndarray, prep: Preprocessing) -> np.ndarray:
    """The first picture in `fed`, as uint8 RGB [H, W, 3]. Values that are not pixels are stretched to fit."""
    x = np.nan_to_num(raw_values(fed, prep)[0].astype(np.float64), posinf=0, neginf=0)
    low, high = x.min(), x.max()
    if (low < -1 or high > 256 or high <= 1) and high > low:
        x = (x - low) * (255 / (high - low))
    return np.broadcast_to(pixels.cast(x, "uint8"), (*x.shape[:2], 3)).copy()
