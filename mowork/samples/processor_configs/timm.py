"""timm's pretrained_cfg or data config, as its transform for evaluation reads it."""

from collections.abc import Mapping
from typing import Any

from mowork.samples.normalization import PRESETS
from mowork.samples.processor_configs.fields import check_known, fraction, required, unsupported
from mowork.samples.resampling import INTERPOLATIONS, SHORTEST_EDGE, STRETCH
from mowork.samples.resize_settings import read_sides

MARKS = frozenset({"input_size"})
_DEFAULTS = {
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": PRESETS["imagenet"].mean,
    "std": PRESETS["imagenet"].std,
}
# These describe the network and its weights, or a second size that timm uses only when asked to.
_UNRELATED = """
    architecture classifier custom_load description file first_conv fixed_input_size global_pool hf_hub_filename
    hf_hub_id label_descriptions label_names label_offset labels license min_input_size notes num_classes
    num_features origin_url paper_ids paper_name pool_size source state_dict tag tags test_crop_pct
    test_input_size url
""".split()  # noqa: SIM905


def read(given: Mapping[str, Any]) -> dict[str, Any]:
    check_known(given, {*MARKS, *_DEFAULTS, *_UNRELATED})
    config = _DEFAULTS | dict(given)
    sides = read_sides(required(config, "input_size"), "input_size", 3)[-2:]
    share = fraction(config, "crop_pct")
    mode, interpolation = (str(config[key]).strip().lower() for key in ("crop_mode", "interpolation"))
    if interpolation not in INTERPOLATIONS:
        raise unsupported("interpolation", config["interpolation"], "and mowork has bilinear and bicubic")
    if mode not in ("center", "squash"):
        raise unsupported("crop_mode", mode, "and mowork has center and squash")
    if mode == "center" and sides[0] != sides[-1]:
        raise unsupported(
            "input_size", config["input_size"], "and mowork crops as timm does only to a square"
        )
    size = [int(side / share) for side in sides]
    return {
        "resize": SHORTEST_EDGE if mode == "center" else STRETCH,
        "size": size[:1] if mode == "center" else size,
        "crop": sides,
        "interpolation": interpolation,
        "antialias": True,
        "divisor": 255,
        "mean": config["mean"],
        "std": config["std"],
    }
