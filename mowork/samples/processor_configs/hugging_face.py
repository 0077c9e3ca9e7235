"""A preprocessor_config.json, as the image processors of transformers 5 read it."""

import re
from collections.abc import Mapping
from typing import Any

from mowork.errors import MoworkError
from mowork.samples.normalization import PRESETS
from mowork.samples.processor_configs.fields import check_known, fraction, required, unsupported
from mowork.samples.resampling import SHORTEST_EDGE, STRETCH
from mowork.samples.resize_settings import read_sides
from mowork.samples.values import read_numbers

_TYPES = ("image_processor_type", "feature_extractor_type")
MARKS = frozenset({*_TYPES, "image_mean", "do_resize", "do_normalize", "do_rescale", "do_center_crop"})
_BILINEAR, _BICUBIC = 2, 3
_FILTERS: dict[tuple[float, ...], str] = {(_BILINEAR,): "bilinear", (_BICUBIC,): "bicubic"}
_HALF = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET, _CLIP = (
    {"image_mean": PRESETS[k].mean, "image_std": PRESETS[k].std} for k in ("imagenet", "clip")
)
_BY_EDGE = {"default_to_square": False}
_CROP = {"do_center_crop": True, "crop_size": 224}
_COMMON = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_LIKE_CLIP = {"size": 224, "resample": _BICUBIC, **_BY_EDGE, **_CROP, **_CLIP}
_LIKE_DETR = {"size": 800, "max_size": 1333, **_BY_EDGE, **_IMAGENET}
_LIKE_MOBILENET = {"size": 256, **_BY_EDGE, **_CROP, **_HALF}
# A file leaves out what its processor does by default. Other processors have steps of their own in code.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "beit": {"size": 224, "crop_size": 224, "resample": _BICUBIC, **_HALF},
    "bit": _LIKE_CLIP,
    "blip": {"size": 384, "resample": _BICUBIC, **_CLIP},
    "chineseclip": _LIKE_CLIP,
    "clip": _LIKE_CLIP,
    "conditionaldetr": _LIKE_DETR,
    "convnext": {"size": 384, "resample": _BICUBIC, "crop_pct": 0.875, **_BY_EDGE, **_HALF},
    "deformabledetr": _LIKE_DETR,
    "deit": {"size": 256, "resample": _BICUBIC, **_CROP, **_HALF},
    "detr": _LIKE_DETR,
    "dpt": {"size": 384, "resample": _BICUBIC, **_HALF},
    "mobilenetv1": _LIKE_MOBILENET,
    "mobilenetv2": _LIKE_MOBILENET,
    "mobilevit": {
        "size": 224,
        "resample": _BICUBIC,
        "do_center_crop": True,
        "crop_size": 256,
        **_BY_EDGE,
        "do_normalize": False,
        "do_flip_channel_order": True,
    },
    "pvt": {"size": 224, "resample": _BICUBIC, **_IMAGENET},
    "rtdetr": {"size": [640, 640], "do_normalize": False, **_BY_EDGE, **_IMAGENET},
    "segformer": {"size": 512, **_IMAGENET},
    "siglip": {"size": [224, 224], "resample": _BICUBIC, **_BY_EDGE, **_HALF},
    "vit": {"size": 224, **_HALF},
}
_READ = {*MARKS, *_COMMON, *_LIKE_CLIP, "max_size", "crop_pct", "do_flip_channel_order", "do_pad"}
# These concern labels, tensors' containers or the class, or say what mowork does anyway.
_UNRELATED = """
    _processor_class _valid_processor_keys data_format device disable_grouping do_convert_annotations
    do_convert_rgb do_reduce_labels format image_seq_length input_data_format model_input_names processor_class
    reduce_labels return_segmentation_masks return_tensors transformers_version
""".split()  # noqa: SIM905
_IDLE_AT = {"keep_aspect_ratio": False, "ensure_multiple_of": 1, "use_square_size": False}
_OLD_NAMES = {"do_flip_channels": "do_flip_channel_order", "pad_and_return_pixel_mask": "do_pad"}


def read(given: Mapping[str, Any]) -> dict[str, Any]:
    given = {_OLD_NAMES.get(k, k): v for k, v in given.items() if k not in _IDLE_AT or v != _IDLE_AT[k]}
    processor = _processor(given)
    check_known(given, {*_READ, *_UNRELATED})
    config = {**_COMMON, **_PROCESSORS.get(processor, {}), **given}
    for key, value in config.items():
        if key.startswith(("do_", "default_")) and value not in (True, False):
            raise unsupported(key, value, "which is neither true nor false")
    # DETR's pads to the largest picture of a batch, which does nothing to pictures of one size.
    if config.get("do_pad") and not processor.endswith("detr"):
        raise unsupported("do_pad", True)
    for key, owner in (("crop_pct", "convnext"), ("do_flip_channel_order", "mobilevit")):
        if config.get(key) and processor != owner:
            raise unsupported(key, config[key], f"which only the processor of {owner} reads")
    values = _resize(config, processor) | _normalization(config)
    if not config.get("do_flip_channel_order"):
        return values
    if config["do_normalize"]:
        raise unsupported("do_normalize", True, "which the processor of mobilevit does not read")
    return values | {"reverse_channels": True}


def _processor(config: Mapping[str, Any]) -> str:
    """Its family; empty if the file does not say, as the oldest do not."""
    if (key := next((key for key in _TYPES if key in config), None)) is None:
        return "convnext" if "crop_pct" in config else ""
    family = re.sub("(imageprocessor|featureextractor)(fast|pil)?$", "", str(config[key]).strip().lower())
    if family not in _PROCESSORS:
        raise unsupported(key, config[key], f"and mowork knows the steps of {', '.join(_PROCESSORS)} only")
    return family


def _normalization(config: Mapping[str, Any]) -> dict[str, Any]:
    # A file holds 1/255 to some digits only.
    divisor = float(f"{1 / fraction(config, 'rescale_factor'):.7g}") if config["do_rescale"] else 1
    terms = ("mean", "std") if config["do_normalize"] else ()
    return {"divisor": divisor} | {
        t: read_numbers(required(config, f"image_{t}"), f"image_{t}") for t in terms
    }


def _resize(config: Mapping[str, Any], processor: str) -> dict[str, Any]:
    crops = config.get("do_center_crop")
    if not config["do_resize"]:
        if crops:
            raise unsupported("do_center_crop", True, "and mowork crops only after a resize")
        return {}
    code = config.get("resample", _BILINEAR)
    if (interpolation := _FILTERS.get(read_numbers(code, "resample"))) is None:
        raise unsupported("resample", code, "and mowork has 2 (bilinear) and 3 (bicubic)")
    values: dict[str, Any] = _size(config, processor) | {"interpolation": interpolation, "antialias": True}
    if processor == "convnext":
        if values["resize"] != SHORTEST_EDGE or crops:
            raise unsupported("size", config["size"], "but this processor takes a shortest edge, and no crop")
        (side,) = values["size"]
        if side >= 384:
            return values | {"resize": STRETCH}
        size = int(side / fraction(config, "crop_pct"))
        return values | {"size": size, "crop": side, "crop_offset": "floor"}
    if not crops:
        return values
    crop = _sides(required(config, "crop_size"), "crop_size")
    if "longest" in values or crop[0] > values["size"][0] or crop[-1] > values["size"][-1]:
        raise unsupported("crop_size", config["crop_size"], "which can be larger than the resized picture")
    return values | {"crop": crop, "crop_offset": "floor"}


def _size(config: Mapping[str, Any], processor: str) -> dict[str, Any]:
    size = required(config, "size")
    if isinstance(size, Mapping):
        size = {key: value for key, value in size.items() if value is not None}
    elif len(read_sides(size, "size")) == 1:
        if not processor and config.get("do_center_crop") and "default_to_square" not in config:
            raise MoworkError(
                f"Its size of {size} may mean a square or the shortest edge. Add its image_processor_type."
            )
        if not config.get("default_to_square", "max_size" not in config):
            size = {"shortest_edge": size} | (
                {"longest_edge": config["max_size"]} if "max_size" in config else {}
            )
    if not (isinstance(size, Mapping) and size.keys() - {"longest_edge"} == {"shortest_edge"}):
        return {"resize": STRETCH, "size": _sides(size, "size")}
    edges = {
        "size" if key == "shortest_edge" else "longest": read_sides(n, key, 1) for key, n in size.items()
    }
    return {"resize": SHORTEST_EDGE, **edges}


def _sides(size: Any, key: str) -> tuple[int, ...]:
    if not isinstance(size, Mapping):
        return read_sides(size, key)
    if {side for side, length in size.items() if length is not None} != {"height", "width"}:
        raise unsupported(key, dict(size))
    return read_sides([size["height"], size["width"]], key)
