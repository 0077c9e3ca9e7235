"""Trains the examples' weights: `python -m mowork.examples.train` rewrites the .npz files beside it.

Both networks are three 3x3 convolutions, with a skip connection around the last, a global average and a
dense layer. They differ in their activations and in the normalisation that they expect.
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mowork.examples.pictures import LABELS, picture

SIZE = 32
# Name, channels in, channels out, stride.
LAYERS = (("stem", 3, 12, 2), ("block1", 12, 24, 2), ("block2", 24, 24, 1))
Weights = dict[str, np.ndarray]
Bounds = list[tuple[float, float]]


def dataset(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Pictures of many proportions, squeezed to the networks' size, and their classes."""
    classes = np.arange(count) % len(LABELS)
    pictures = []
    for seed, index in enumerate(classes, start=1000):
        height, width = random.integers(50, 90, 2)
        rows, columns = (np.arange(SIZE) * side // SIZE for side in (height, width))
        pictures.append(picture(LABELS[index], seed, height, width)[rows][:, columns])
    return np.array(pictures, np.float32), classes


def patches(x: np.ndarray, stride: int) -> np.ndarray:
    """Each zero-padded 3x3 neighbourhood of an NHWC batch as a row, so that a Conv is a matrix product."""
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
    return windows.reshape(-1, x.shape[-1] * 9)


def forward(weights: Weights, bounds: Bounds, x: np.ndarray) -> tuple[np.ndarray, list[tuple]]:
    """The last feature map, and for each layer its patches and where its clamp let values through."""
    trace = []
    for (name, _, channels, stride), (low, high) in zip(LAYERS, bounds, strict=True):
        rows, side = patches(x, stride), x.shape[1] // stride
        y = (rows @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]).reshape(-1, side, side, channels)
        y += x if stride == 1 else 0
        x = np.clip(y, low, high)
        trace.append((rows, x == y))
    return x, trace


def gradients(weights: Weights, bounds: Bounds, x: np.ndarray, classes: np.ndarray) -> Weights:
    """Of the cross-entropy. Smoothed labels keep the other classes' probabilities visible."""
    features, trace = forward(weights, bounds, x)
    pooled = features.mean((1, 2))
    logits = pooled @ weights["head.weight"].T + weights["head.bias"]
    odds = np.exp(logits - logits.max(1, keepdims=True))
    wanted = np.eye(len(LABELS), dtype=np.float32)[classes] * 0.98 + 0.02 / len(LABELS)
    slope = (odds / odds.sum(1, keepdims=True) - wanted) / len(x)
    found = {"head.weight": slope.T @ pooled, "head.bias": slope.sum(0)}
    slope = (slope @ weights["head.weight"])[:, None, None] / features.shape[1] ** 2
    for (name, inputs, channels, stride), (rows, passed) in reversed(list(zip(LAYERS, trace, strict=True))):
        slope = slope * passed
        flat, side = slope.reshape(-1, channels), slope.shape[1] * stride
        found |= {f"{name}.weight": flat.T @ rows, f"{name}.bias": flat.sum(0)}
        spread = (flat @ weights[f"{name}.weight"]).reshape(*slope.shape[:3], inputs, 3, 3)
        below = np.zeros((len(x), side + 2, side + 2, inputs), np.float32)
        for i, j in np.ndindex(3, 3):
            below[:, i : i + side : stride, j : j + side : stride] += spread[..., i, j]
        slope = below[:, 1:-1, 1:-1] + (slope if stride == 1 else 0)
    return found


def train(bounds: Bounds, x: np.ndarray, classes: np.ndarray, steps: int = 2500) -> Weights:
    """Adam, with a learning rate that falls to zero."""
    random = np.random.default_rng(0)
    sizes = {name: (channels, inputs * 9) for name, inputs, channels, _ in LAYERS}
    weights = {}
    for name, (rows, columns) in (sizes | {"head": (len(LABELS), LAYERS[-1][2])}).items():
        weights[f"{name}.weight"] = random.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(rows, np.float32)
    mean, square = ({name: np.zeros_like(array) for name, array in weights.items()} for _ in range(2))
    for step in range(steps):
        batch = random.integers(len(x), size=32)
        rate = 0.012 * min(step / 200, 1 - step / steps)
        for name, slope in gradients(weights, bounds, x[batch], classes[batch]).items():
            mean[name] += 0.1 * (slope - mean[name])
            square[name] += 0.01 * (slope**2 - square[name])
            weights[name] -= rate * mean[name] / (np.sqrt(square[name]) + 1e-8)
    return weights


def with_batch_norms(weights: Weights, bounds: Bounds, x: np.ndarray) -> Weights:
    """The same function, with each Conv split into unit-length filters and a BatchNormalization."""
    split = dict(weights)
    for (name, *_), (rows, _) in zip(LAYERS, forward(weights, bounds, x)[1], strict=True):
        gain = np.linalg.norm(weights[f"{name}.weight"], axis=1)
        filters = split[f"{name}.weight"] = weights[f"{name}.weight"] / gain[:, None]
        mean, variance = (rows @ filters.T).mean(0), (rows @ filters.T).var(0)
        split[f"{name}.mean"], split[f"{name}.variance"] = mean, variance
        split[f"{name}.scale"] = gain * np.sqrt(variance + 1e-5)
        split[f"{name}.bias"] = weights[f"{name}.bias"] + gain * mean
    return split


def save(example: str, weights: Weights) -> None:
    for name, inputs, channels, _ in LAYERS:
        weights[f"{name}.weight"] = weights[f"{name}.weight"].reshape(channels, inputs, 3, 3)
    np.savez(Path(__file__).with_name(f"{example}.npz"), allow_pickle=False, **weights)


def main() -> None:
    pixels, classes = dataset(4000, np.random.default_rng(0))
    save("shapes", train([(-1, 1)] * 3, pixels / 127.5 - 1, classes))
    x = ((pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).astype(np.float32)
    bounds: Bounds = [(0, 6), (0, np.inf), (0, np.inf)]
    save("classifier", with_batch_norms(train(bounds, x, classes), bounds, x[:500]))


if __name__ == "__main__":
    main()
