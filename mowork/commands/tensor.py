"""`mowork tensor`, which takes the flags of Arm NN's ImageTensorGenerator. Importing it loads no NumPy."""

import argparse
from typing import TYPE_CHECKING, Any, BinaryIO

from mowork.errors import MoworkError
from mowork.files import atomic_write, check_target
from mowork.samples.tensor_formats import MODEL_FORMATS

if TYPE_CHECKING:
    import numpy as np

_VALUES = ("preset", "mean", "std", "multiplier", "divisor")
_OPTIONS = ("new_width", "new_height", "layout", "reverse_channels")
_CHUNK = 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--infile", required=True, nargs="+", action="extend", help="a picture; several make a batch")
    add("-o", "--outfile", required=True, help="a new file: an array if it ends in .npy, and text otherwise")
    add("-f", "--model-format", help=f"chooses the normalisation: {', '.join(MODEL_FORMATS)}")
    types = "float (the default), int, qasymm8, qasymmu8 or qasymms8"
    add("-z", "--output-type", default="float", help=types)
    add("--new-width", type=int, default=0, help="0, the default, keeps the width")
    add("--new-height", type=int, default=0, help="0, the default, keeps the height")
    add("-l", "--layout", default="NHWC", help="NHWC (the default) or NCHW")
    add("--reverse-channels", action="store_true", default=None, help="write BGR")
    add = parser.add_argument_group("(pixel / divisor - mean) / std, in place of --model-format").add_argument
    add("--preset", help="imagenet, inception, unit or vgg")
    add("--divisor", help="one number")
    add("--mean", nargs="+", help="one number, one for each channel, or a mean image (.npy or a picture)")
    add("--std", nargs="+", help="one number, or one for each channel")
    add("--multiplier", nargs="+", help="in place of --std")


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from mowork.samples.tensor import image_tensor

    values = {name: " ".join(v) if isinstance(v := getattr(args, name), list) else v for name in _VALUES}
    if args.model_format is None and not any(values.values()):
        raise MoworkError(
            f"Say how to normalise: --model-format ({', '.join(MODEL_FORMATS)}), --preset, or --mean, "
            "--std and --divisor. For plain pixels, give --model-format caffe."
        )
    outfile = check_target(args.outfile)
    if outfile.exists():
        raise MoworkError(f"{outfile} exists, and is never overwritten. Remove it, or choose another name.")
    options: dict[str, Any] = {name: getattr(args, name) for name in _OPTIONS} | values
    tensor = image_tensor(args.infile, args.model_format, args.output_type, **options)
    with atomic_write(outfile) as file:
        if outfile.suffix.lower() == ".npy":
            np.save(file, tensor)
        else:
            _write_text(file, tensor.ravel())
    return 0


def _write_text(file: BinaryIO, values: "np.ndarray") -> None:
    import numpy as np

    pattern = b"%g " if values.dtype.kind == "f" else b"%d "
    for start in range(0, values.size, _CHUNK):
        # Pictures repeat their values, so each is formatted once.
        bits = values[start : start + _CHUNK].view(f"u{values.itemsize}")
        distinct = np.unique(bits)
        words = np.array([pattern % value for value in distinct.view(values.dtype).tolist()])
        file.write(words[np.searchsorted(distinct, bits)].tobytes().translate(None, b"\0"))
