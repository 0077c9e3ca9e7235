"""Pixel operations in plain NumPy, on arrays whose last axes are height, width and channel.

`Caller.code()` hands users the source of these functions, so they use nothing but NumPy and each other.
"""

import numpy as np


def to_grey(x: np.ndarray) -> np.ndarray:
    """RGB to whole grey levels, by ITU-R 601 luma."""
    return np.rint(x.astype(np.float32) @ np.array([[299], [587], [114]], np.float32) / 1000)


def resize(x: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear in float32, with no half-pixel offset and no antialiasing. A size of 0 keeps that side."""

    def neighbours(old: int, new: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        position = np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))
        low = np.floor(position)
        index = np.minimum(low.astype(np.intp), old - 1)
        return index, np.minimum(index + 1, old - 1), position - low

    top, bottom, down = neighbours(x.shape[-3], height or x.shape[-3])
    left, right, across = neighbours(x.shape[-2], width or x.shape[-2])
    across, down = across[:, None].repeat(x.shape[-1], axis=1), down[:, None, None]
    upper, lower = (
        across * rows.take(right, axis=-2) + (1 - across) * rows.take(left, axis=-2)
        for rows in (x.take(top, axis=-3), x.take(bottom, axis=-3))
    )
    return down * lower + (1 - down) * upper


def resize_error(size: tuple[int, ...]) -> float:
    """How far two right resizes of a picture this size can differ, as a share of its contrast.

    ONNX Runtime finds a position as i / (N / n) and the caller as i * (n / N): four float32 roundings an axis.
    """
    return sum(size) * 4 * 2**-24


def size_keeping_aspect(height: int, width: int, shortest: int, longest: int) -> tuple[int, int]:
    """Scale the short side to `shortest`, or less if the long side would then pass `longest`."""
    sides = np.array([height, width], np.float32)
    scale = min(np.float32(shortest) / sides.min(), np.float32(longest) / sides.max())
    rows, columns = np.maximum(np.rint(sides * scale), 1)
    return int(rows), int(columns)


def resize_keeping_aspect(x: np.ndarray, shortest: int, longest: int) -> np.ndarray:
    return resize(x, *size_keeping_aspect(x.shape[-3], x.shape[-2], shortest, longest))


def resample(x: np.ndarray, height: int, width: int, interpolation: str, antialias: bool) -> np.ndarray:
    """Between pixel centres, in float32: as Pillow does with `antialias`, and as OpenCV does without."""
    cubic, a = interpolation == "bicubic", -0.5 if antialias else -0.75
    for axis, new in ((-2, width), (-3, height)):
        old = x.shape[axis]
        if old == new:
            continue
        stretch = max(old / new, 1) if antialias else 1
        reach = int(np.ceil(stretch * (2 if cubic else 1)))
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        taps = np.floor(centres).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
        d = np.abs(taps - centres) / stretch
        weights = np.maximum(1 - d, 0)
        if cubic:
            weights = np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))
        if antialias:
            weights = weights * ((taps >= 0) & (taps < old))
        lines = np.ascontiguousarray(np.moveaxis(x, axis, 0))
        total = np.zeros((new, *lines.shape[1:]), np.float32)
        for tap, weight in zip(
            taps.clip(0, old - 1), (weights / weights.sum(axis=0)).astype(np.float32), strict=True
        ):
            total += lines[tap] * weight.reshape(-1, *[1] * (x.ndim - 1))
        x = np.moveaxis(total, 0, axis)
        if cubic and antialias:  # Pillow holds 8 bits between its two passes.
            x = x.clip(0, 255)
    return (x.clip(0, 255) if cubic else x).astype(np.float32)


def shortest_edge_size(height: int, width: int, shortest: int, longest: int | None) -> tuple[int, int]:
    """The short side becomes `shortest`, or less if the long side would then pass `longest`."""
    short, long = sorted((height, width))
    exact = longest * short / long if longest and long / short * shortest > longest else shortest
    if round(exact) != short:
        short, long = max(round(exact), 1), int(exact * long / short)
    return (short, long) if height <= width else (long, short)


def resize_shortest_edge(
    x: np.ndarray, shortest: int, longest: int | None, interpolation: str, antialias: bool
) -> np.ndarray:
    height, width = shortest_edge_size(x.shape[-3], x.shape[-2], shortest, longest)
    return resample(x, height, width, interpolation, antialias)


def size_within(height: int, width: int, most_height: int, most_width: int) -> tuple[int, int]:
    scale = min(most_height / height, most_width / width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def letterbox(
    x: np.ndarray, height: int, width: int, pad: float, interpolation: str, antialias: bool
) -> np.ndarray:
    """As large as fits, keeping its aspect, in the middle of a picture that holds `pad`."""
    rows, columns = size_within(x.shape[-3], x.shape[-2], height, width)
    top, left = (height - rows) // 2, (width - columns) // 2
    boxed = np.full((*x.shape[:-3], height, width, x.shape[-1]), pad, np.float32)
    boxed[..., top : top + rows, left : left + columns, :] = resample(
        x, rows, columns, interpolation, antialias
    )
    return boxed


def crop_start(spare: int, offset: str) -> int:
    """Of an odd margin, torchvision rounds the half to even, and transformers rounds it down."""
    return round(spare / 2) if offset == "round" else spare // 2


def centre_crop(x: np.ndarray, height: int, width: int, offset: str) -> np.ndarray:
    top, left = crop_start(x.shape[-3] - height, offset), crop_start(x.shape[-2] - width, offset)
    return x[..., top : top + height, left : left + width, :]


def reverse_channels(x: np.ndarray) -> np.ndarray:
    return x[..., ::-1]


def true_shape(x: np.ndarray, batch: int) -> np.ndarray:
    """Height, width and channels, once for each picture of the batch."""
    return np.tile(np.array(x.shape[-3:], np.int32), (batch, 1))


def pad(x: np.ndarray, size: int, pixel: tuple) -> np.ndarray:
    """Extend the bottom and the right with `pixel`, to a square."""
    padded = np.full((*x.shape[:-3], size, size, x.shape[-1]), pixel, np.float32)
    padded[..., : x.shape[-3], : x.shape[-2], :] = x
    return padded


def normalize(
    x: np.ndarray,
    divisor: float = 1,
    mean: float | tuple | np.ndarray = 0,
    std: float | tuple = 1,
    multiplier: float | tuple = 1,
    dtype: str = "float32",
) -> np.ndarray:
    centred = x.astype(dtype) / np.asarray(divisor, dtype) - np.asarray(mean, dtype)
    return centred / np.asarray(std, dtype) * np.asarray(multiplier, dtype)


def cast(x: np.ndarray, dtype: str) -> np.ndarray:
    """For an integer type, round to nearest and stay within its range."""
    if np.dtype(dtype).kind in "iu" and x.dtype != dtype:
        x = np.clip(np.rint(x.astype(np.float64)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype)


def arrange(x: np.ndarray, source: str, target: str) -> np.ndarray:
    """Reorder axes by their letters, as from "HWC" to "NCHW". Axes of length 1 come and go as needed."""
    sizes = dict(zip(source, x.shape, strict=True))
    order = sorted(range(x.ndim), key=lambda axis: target.find(source[axis]))
    return np.ascontiguousarray(x.transpose(order)).reshape([sizes.get(axis, 1) for axis in target])


def repeat(x: np.ndarray, batch: int) -> np.ndarray:
    return np.repeat(x, batch, axis=0)
