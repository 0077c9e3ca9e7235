"""Read pictures as RGB arrays, and encode arrays for display."""

import base64
import io
import os
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mowork.errors import MoworkError
from mowork.files import reading

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Named, because some of Pillow's other readers start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


def read_picture(source: Any) -> np.ndarray:
    """uint8 [H, W, 3] in RGB, upright, from a path, a file's bytes, a Pillow image or a uint8 array."""
    if isinstance(source, np.ndarray):
        if not is_picture(source):
            raise MoworkError(
                f"An array of {source.dtype} {list(source.shape)} is not a picture. "
                "Give uint8, as [height, width] or [height, width, channels] with 1, 3 or 4 channels."
            )
        planes = np.atleast_3d(source)
        return planes.repeat(3, axis=2) if planes.shape[2] == 1 else planes[..., :3].copy()
    if isinstance(source, Image.Image):
        return _decode(source, "The picture")
    if isinstance(source, bytes | memoryview):
        return _decode(io.BytesIO(source), "The file")
    if isinstance(source, str | os.PathLike):
        with reading(source, "picture") as file:
            return _decode(file, str(source))
    raise MoworkError(
        f"A {type(source).__name__} is not a picture. Give a path, a Pillow image or a uint8 array."
    )


def is_picture(source: Any) -> bool:
    """Whether `source` is a picture in memory."""
    if not isinstance(source, np.ndarray):
        return isinstance(source, Image.Image | bytes | memoryview)
    has_shape = source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (1, 3, 4))
    return source.dtype == np.uint8 and has_shape and source.size > 0


def data_uri(
    pixels: np.ndarray, format: str = "PNG", longest: int | None = None, palette: np.ndarray | None = None
) -> str:
    """A uint8 array ([H, W] or [H, W, C]) for an <img>, shrunk if a side is over `longest`. It may index `palette`."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if palette is not None:
        image.putpalette(palette.tobytes())
    if longest:
        image.thumbnail((longest, longest))
    encoded = io.BytesIO()
    image.save(encoded, format, quality=85)
    return f"data:image/{format.lower()};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _decode(source: BinaryIO | Image.Image, name: str) -> np.ndarray:
    try:
        image = source if isinstance(source, Image.Image) else _open(source)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if not image.width * image.height:
            raise MoworkError(f"{name} has no pixels. Give another picture.")
        # Pillow holds some files' 16-bit grey as int32, and there even a dark picture has 16 bits.
        may_be_8_bit = image.mode == "I" and image.format not in ("PNG", "PPM")
        if image is source:  # the user's own, which must not be turned
            image = ImageOps.exif_transpose(image)
        else:
            ImageOps.exif_transpose(image, in_place=True)
        return _rgb(image, name, may_be_8_bit)
    except Image.DecompressionBombError:
        raise MoworkError(
            f"{name} has more than {MAX_PIXELS // 10**6} million pixels, which is the limit. Scale it down."
        ) from None
    except UnidentifiedImageError:
        raise MoworkError(
            f"{name} is not a picture in a format that mowork reads ({', '.join(_FORMATS)}). "
            "Save it as PNG or JPEG."
        ) from None
    except (OSError, ValueError, SyntaxError, TypeError) as error:
        raise MoworkError(f"{name} is damaged or cut off ({error}). Copy or save it again.") from error


def _open(file: BinaryIO) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _rgb(image: Image.Image, name: str, may_be_8_bit: bool) -> np.ndarray:
    if image.mode == "P" and image.has_transparency_data:  # Pillow warns if that goes straight to RGB.
        image = image.convert("RGBA")
    if image.mode[0] not in "IF":
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # Pillow would clip 16-bit grey to 255 rather than keep its high byte.
    levels = np.asarray(image)
    if image.mode == "F" or levels.min() < 0 or levels.max() > 0xFFFF:
        raise MoworkError(f"{name} has 32-bit samples, whose range is unknown. Save it with 8 or 16 bits.")
    return read_picture((levels if may_be_8_bit and levels.max() <= 255 else levels >> 8).astype(np.uint8))
