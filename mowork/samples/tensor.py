"""A picture as a tensor, with the arithmetic of Arm NN's ImageTensorGenerator."""

from typing import Any

import numpy as np

from mowork.errors import MoworkError
from mowork.samples import pixels
from mowork.samples.normalization import Normalization
from mowork.samples.pictures import read_picture
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.random_inputs import check_size
from mowork.samples.settings import fit_to_input, is_bgr, read_normalization
from mowork.samples.tensor_formats import MODEL_FORMATS
from mowork.samples.values import read_choice

_QUANTIZED = {"qasymm8": "uint8", "qasymmu8": "uint8", "qasymms8": "int8"}
_OUTPUT_TYPES = {"float": "float32", "int": "int32", **_QUANTIZED}
_OUTPUT_TYPES |= {name: name for name in _OUTPUT_TYPES.values()}
_TENSORFLOW = {
    "float32": Normalization(127.5, (1,)),
    "int32": Normalization(mean=(128,)),
    "int8": Normalization(mean=(128,)),
    "uint8": Normalization(),
}


def image_tensor(
    picture: Any,
    model_format: str | None = None,
    output_type: str = "float",
    *,
    new_width: int = 0,
    new_height: int = 0,
    layout: str = "NHWC",
    preset: str | None = None,
    mean: Any = None,
    std: Any = None,
    multiplier: Any = None,
    divisor: Any = None,
    reverse_channels: bool | None = None,
) -> np.ndarray:
    """Resize, compute (pixel / divisor - mean) / std in float32, and truncate if the type is an integer.

    `picture` is a path, a Pillow image or a uint8 array; a list of them makes a batch. A size of 0 keeps
    that side. `model_format` ("caffe", "tensorflow" or "tflite") chooses the normalisation, unless a preset
    or any value is given. `output_type` is "float", "int", "qasymm8", "qasymmu8", "qasymms8" or NumPy's name
    for one. Channels are RGB unless `reverse_channels` is true or the preset is a BGR model's.
    """
    dtype = _OUTPUT_TYPES[read_choice("output type", _OUTPUT_TYPES, output_type)]
    layout = read_choice("layout", ("NHWC", "NCHW"), layout)
    model_format = (
        "caffe" if model_format is None else read_choice("model format", MODEL_FORMATS, model_format)
    )
    if all(value is None for value in (preset, mean, std, multiplier, divisor)):
        normalization = Normalization() if model_format == "caffe" else _TENSORFLOW[dtype]
    else:
        normalization = read_normalization(preset, mean, std, multiplier, divisor)
    reverse = is_bgr(preset) if reverse_channels is None else reverse_channels
    batch = _resized(list(picture) if isinstance(picture, list | tuple) else [picture], new_height, new_width)
    prep = Preprocessing(dtype, batch.shape, "NHWC", reverse_channels=reverse)
    normalization = fit_to_input(normalization, "the tensor", prep)
    values = normalization.apply(pixels.reverse_channels(batch) if reverse else batch)
    return pixels.arrange(values if dtype == "float32" else _truncated(values, dtype), "NHWC", layout)


def _resized(sources: list[Any], height: int, width: int) -> np.ndarray:
    if not sources:
        raise MoworkError("The list of pictures is empty. Give at least one.")
    if not all(isinstance(side, int | np.integer) and side >= 0 for side in (height, width)):
        raise MoworkError(f"The new size is {width!r} × {height!r}. Give whole numbers; 0 keeps that side.")
    batch: list[np.ndarray] = []
    for source in sources:
        picture = read_picture(source)
        shape = (height or picture.shape[0], width or picture.shape[1], 3)
        check_size("the tensor", (len(sources), *shape))
        if batch and shape != batch[0].shape:
            raise MoworkError(
                f"The pictures of a batch differ in size: {batch[0].shape[1]} × {batch[0].shape[0]} and "
                f"{shape[1]} × {shape[0]}. Give a new width and a new height."
            )
        batch.append(picture if shape == picture.shape else pixels.resize(picture, height, width))
    return np.stack(batch)


def _truncated(values: np.ndarray, dtype: str) -> np.ndarray:
    whole, limits = np.trunc(values), np.iinfo(dtype)
    if float(whole.min()) < limits.min or float(whole.max()) > limits.max:
        raise MoworkError(
            f"The values run from {whole.min():g} to {whole.max():g}, but {dtype} holds {limits.min} to "
            f"{limits.max}. Choose another output type, or a mean and a divisor that bring them into range."
        )
    return whole.astype(dtype)
