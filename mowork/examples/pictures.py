"""Pictures of one coloured shape on a plain, slightly grainy background."""

import numpy as np

from mowork.errors import unknown

COLOURS = {"red": (215, 50, 45), "green": (55, 185, 70), "blue": (45, 70, 215)}
# Each gives a point's distance from the centre, measured so that the outline is at 1.
OUTLINES = {
    "circle": lambda x, y: np.hypot(x, y),
    "square": lambda x, y: np.maximum(abs(x), abs(y)) / 0.9,
    "triangle": lambda x, y: np.maximum(y / 0.9, 1.8 * abs(x) - y),
}
LABELS = (*(f"{colour} {outline}" for colour in COLOURS for outline in OUTLINES), "nothing")


def picture(label: str, seed: int = 0, height: int = 150, width: int = 200) -> np.ndarray:
    """An RGB picture, uint8 `[height, width, 3]`, of one of `LABELS`. Each seed gives another."""
    if label not in LABELS:
        raise unknown("label", label, LABELS)
    random = np.random.default_rng([LABELS.index(label), seed])
    short = min(height, width)
    y = (np.arange(height)[:, None, None] - height / 2) / short
    x = (np.arange(width)[None, :, None] - width / 2) / short
    # Empty pictures go all the way to black, which is what a picture normalised twice looks like.
    grey = random.uniform(-30 if label == "nothing" else 90, 235)
    pixels = grey + random.uniform(-10, 10, 3) + random.uniform(-25, 25) * x + random.uniform(-25, 25) * y
    if label != "nothing":
        colour, outline = label.split()
        radius = random.uniform(0.26, 0.38)
        across, down = random.uniform(radius - 0.45, 0.45 - radius, 2)
        distance = OUTLINES[outline]((x - across) / radius, (y - down) / radius)
        cover = np.clip((1 - distance) * radius * short + 0.5, 0, 1)
        pixels += cover * (np.add(COLOURS[colour], random.uniform(-30, 30, 3)) - pixels)
    pixels += random.uniform(0, 8) * (random.random(pixels.shape) - 0.5)
    return np.clip(pixels, 0, 255).round().astype(np.uint8)
