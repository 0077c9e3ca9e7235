"""y = (x / divisor - mean) / std, or with a multiplier in place of std."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mowork.samples import pixels
from mowork.samples.values import show_numbers


@dataclass(frozen=True)
class MeanImage:
    """A mean for every pixel. Held as bytes, so that it compares and hashes like any value."""

    shape: tuple[int, ...]
    data: bytes = field(repr=False)
    is_rgb: bool = field(default=False, compare=False)
    """Read from a picture, so not yet in the model's channel order."""

    @classmethod
    def of(cls, chw: np.ndarray) -> "MeanImage":
        return cls(chw.shape, chw.astype(np.float32).tobytes())

    @property
    def hwc(self) -> np.ndarray:
        return np.frombuffer(self.data, np.float32).reshape(self.shape).transpose(1, 2, 0)

    def reversed(self) -> "MeanImage":
        return MeanImage.of(self.hwc.transpose(2, 0, 1)[::-1])


@dataclass(frozen=True)
class Normalization:
    """Each tuple holds one number, or one per channel. The default does nothing, and is false."""

    divisor: float = 1.0
    mean: tuple[float, ...] | MeanImage = (0.0,)
    std: tuple[float, ...] = (1.0,)
    multiplier: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        # A canonical form, so that 0.5 and (0.5, 0.5, 0.5) compare equal.
        object.__setattr__(self, "divisor", float(self.divisor))
        for name in ("mean", "std", "multiplier"):
            if not isinstance(given := getattr(self, name), MeanImage):
                numbers = tuple(np.ravel(given).astype(float).tolist())
                object.__setattr__(self, name, numbers[:1] if len(set(numbers)) == 1 else numbers)

    def __bool__(self) -> bool:
        return bool(self.terms())

    def terms(self) -> dict[str, Any]:
        """The terms that do something, in the order they apply: numbers, tuples or an [H, W, C] array."""
        terms: dict[str, Any] = {}
        for name, neutral in (("divisor", 1), ("mean", 0), ("std", 1), ("multiplier", 1)):
            value = getattr(self, name)
            if isinstance(value, MeanImage):
                value = value.hwc
            elif isinstance(value, tuple) and len(value) == 1:
                value = value[0]
            if np.any(np.not_equal(value, neutral)):
                terms[name] = value
        return terms

    @property
    def per_channel(self) -> bool:
        return any(np.ndim(term) for term in self.terms().values())

    def apply(self, x: np.ndarray, dtype: str = "float32") -> np.ndarray:
        """`x` has its channels last."""
        return pixels.normalize(x, **self.terms(), dtype=dtype)

    def undo(self, y: np.ndarray, dtype: str = "float32") -> np.ndarray:
        x = (y.astype(np.float64) / self.multiplier * self.std + self.terms().get("mean", 0)) * self.divisor
        # Where a whole pixel gives exactly this value, it is the answer, free of rounding error.
        whole = np.rint(x)
        is_exact = self.apply(whole, dtype).astype(y.dtype) == y
        return np.where(is_exact, whole, x).astype(dtype).reshape(y.shape)

    def reversed(self) -> "Normalization":
        """The same, for channels in the opposite order."""
        mean = self.mean[::-1] if isinstance(self.mean, tuple) else self.mean.reversed()
        return replace(self, mean=mean, std=self.std[::-1], multiplier=self.multiplier[::-1])

    def formula(self) -> str:
        """With its numbers, such as "(x / 255 - 0.5) / 0.25"."""
        text, terms = "x", self.terms()
        for name, term in terms.items():
            shown = "mean image" if np.ndim(term) > 1 else show_numbers(tuple(np.ravel(term)))
            text += f" {_SIGNS[name]} {shown}"
            if name == "mean" and name != list(terms)[-1]:
                text = f"({text})"
        return text


_SIGNS = {"divisor": "/", "mean": "-", "std": "/", "multiplier": "*"}

PRESETS = {
    "imagenet": Normalization(255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "inception": Normalization(127.5, (1,)),
    "unit": Normalization(255),
    "vgg": Normalization(mean=(103.939, 116.779, 123.68)),
    "clip": Normalization(255, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}
PRESETS |= {"torchvision": PRESETS["imagenet"], "yolo": PRESETS["unit"]}
BGR_PRESETS = frozenset({"vgg"})
