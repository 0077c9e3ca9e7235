"""The normalisation as a float16 accelerator's stages: (x + float16(-mean)) * float16(s)."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from mowork.engine import Expression, op
from mowork.rewrites.arithmetic import Arithmetic
from mowork.rewrites.mean_std.sites import Site
from mowork.rewrites.mean_std.stages import FloatStages
from mowork.rewrites.reasons import Refused
from mowork.samples.values import show_numbers

_LARGEST, _SMALLEST = 65504, 2.0**-14
_HALF_STEP = 2.0**-11  # the most that one rounding to float16 costs, relative to the value


def to_float16(values: np.ndarray) -> np.ndarray:
    """The VPU's conversion of finite numbers: ties go away from zero, no infinities, and no subnormals."""
    with np.errstate(over="ignore"):
        single = np.asarray(values, np.float32)
    size = np.minimum(np.abs(single), _LARGEST).astype(np.float64)
    fraction, exponent = np.frexp(size)
    rounded = np.ldexp(np.floor(fraction * 2**11 + 0.5), exponent - 11)
    normal = np.where(rounded < _SMALLEST / 2, 0, np.maximum(rounded, _SMALLEST))
    return np.asarray(np.copysign(normal, single), np.float16)


class VpuStages(FloatStages):
    deviation = "its constants are rounded to float16"

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.normalization.terms().get("mean", 0), np.float64) * self.normalization.divisor

    @property
    def scale(self) -> np.ndarray:
        scales = np.divide(self.normalization.multiplier, self.normalization.std) / self.normalization.divisor
        if np.ptp(scales) > 2**-23:
            raise Refused(
                f"a VPU has one scale for all channels, and these differ: {show_numbers(tuple(scales))}. "
                'Give one std or multiplier, or use target="onnx"'
            )
        if not _SMALLEST <= abs(scales[0]) <= _LARGEST:
            raise Refused(f"the scale {scales[0]:g} is out of the range of a VPU's float16")
        return np.asarray(scales[0])

    def stages(self, site: Site) -> Iterator[Arithmetic]:
        x = site.name
        if self.mean.any():
            kind = "mean-image" if self.mean.ndim > 1 else "mean-values"
            bias = to_float16(0 - site.broadcastable(self.mean))
            yield Arithmetic("Add", bias, constant_name=f"{x}@{kind}", name=(x := f"{x}@after-{kind}"))
        if self.scale != 1:
            scale = to_float16(site.broadcastable(self.scale))
            yield Arithmetic("Mul", scale, constant_name=f"{x}@std-scale", name=f"{x}@after-std-scale")

    def build(self, x: Expression, site: Site) -> Expression:
        if site.dtype == ir.DataType.FLOAT16:
            return super().build(x, site)
        narrow = op("Cast", x, to=ir.DataType.FLOAT16, name=f"{site.name}@FP16")
        return op("Cast", super().build(narrow, site), to=site.dtype, name=f"{site.name}@restored")

    def describe(self) -> str:
        bias, scale = to_float16(0 - self.mean), float(to_float16(self.scale))
        shown = "negated mean image" if bias.ndim > 1 else show_numbers(tuple(np.ravel(bias).tolist()))
        ends = (x + bias.astype(np.float64) for x in (0, 255))
        exact = ((x - self.mean) * self.scale for x in (0, 255))
        error = max(np.abs(end * scale - right).max() for end, right in zip(ends, exact, strict=True))
        return (
            f"y = {self.normalization.formula()}, as (x + {shown}) * {scale:.7g} in float16. "
            f"For pixels from 0 to 255, rounding the constants costs up to {error:.2g}; the error shown "
            "includes that, and the rounding of the values at each stage to the nearest float16, which can "
            f"add {self.slack():.2g}. The device's own rounding is not known."
        )

    def slack(self) -> float:
        """Rounding a pixel, its sum and its product to float16."""
        return float(3 * _HALF_STEP * (255 + np.abs(self.mean).max()) * abs(self.scale))
