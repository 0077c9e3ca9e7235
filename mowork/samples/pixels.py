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


def resize_keeping_aspect(x: np.ndarray, shortest: int, longest: int) -> np.ndarray:
    """Scale the short side to `shortest`, or less if the long side would then pass `longest`."""
    sides = np.array(x.shape[-3:-1], np.float32)
    scale = min(np.float32(shortest) / sides.min(), np.float32(longest) / sides.max())
    height, width = np.maximum(np.rint(sides * scale), 1)
    return resize(x, int(height), int(width))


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
