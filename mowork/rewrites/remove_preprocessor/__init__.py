"""Find the block (block, stages), check it by trial runs (proof, sizes), and replace it (removal)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from mowork.engine import Edit, Option, Refusal, rewrite
from mowork.errors import MoworkError
from mowork.graph import Snapshot, name
from mowork.rewrites.arithmetic import zero_pixel
from mowork.rewrites.reasons import Refused
from mowork.rewrites.remove_preprocessor.block import Block, find_blocks, find_resize_or_loop
from mowork.rewrites.remove_preprocessor.config import read_batch, read_config, read_size
from mowork.rewrites.remove_preprocessor.proof import NotABatch, Probe, Proof, prove
from mowork.rewrites.remove_preprocessor.removal import Removal
from mowork.rewrites.remove_preprocessor.sizes import side_outputs
from mowork.rewrites.remove_preprocessor.stages import PAD, RESIZE, Route, arithmetic
from mowork.samples.caller import Caller
from mowork.samples.preprocessing import KeepAspect, Preprocessing, Resize

EXAMPLE = """
<ir_version: 8, opset_import: ["": 17]>
preprocessor (uint8[1, height, width, 3] image) => (float[1, 3, 8, 8] y)
<int64[4] size = {1, 3, 8, 8}, float mean = {128}> {
    pixels = Cast <to = 1> (image)
    planes = Transpose <perm = [0, 3, 1, 2]> (pixels)
    resized = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (planes, , , size)
    y = Sub(resized, mean)
}"""

SIZE = Option(
    "One number, or the height and the width. By default, the model's own", read_size, example="300, 300"
)
BATCH = Option("Pictures per run, where the model leaves that free. By default 1", read_batch, example="1")
DTYPE = Option("The new input's type. By default as it is; float32 avoids rounding the resized picture")
KEEP = Option("Keep the normalisation in the model. If not, the caller does that too, and feeds float32")
CONFIG = Option(
    "A pipeline.config or Model Optimizer's JSON, for a model that does not hold its size",
    read_config,
    example="pipeline.config",
)


@rewrite(
    purpose="preprocessing",
    nothing="no Loop or Resize lies between a picture input and the first layer",
    example=EXAMPLE,
)
def remove_preprocessor(
    model: Snapshot,
    caller: Caller,
    *,
    size: Annotated[Sequence[int] | None, SIZE] = None,
    batch: Annotated[int | None, BATCH] = None,
    dtype: Annotated[Literal["uint8", "float32"] | None, DTYPE] = None,
    keep_normalization: Annotated[bool, KEEP] = True,
    config: Annotated[Mapping[str, int] | None, CONFIG] = None,
) -> Iterator[Edit | Refusal]:
    """network(normalise(resize(picture))) = model(picture); the resize moves out to the caller.

    TensorFlow detectors resize each picture in a Loop, which accelerators cannot run. Valid when the block
    only casts, normalises, resizes bilinearly and pads with zero, and nothing else reads the picture.
    The caller must resize exactly as the model did, with no half-pixel offset and no antialiasing.
    Resizing and normalising commute, so the normalisation can stay wherever it stood.
    A uint8 input rounds the resized picture, which moves the outputs a little; float32 does not.
    """
    if dtype == "uint8" and not keep_normalization:
        raise MoworkError(
            'A normalised picture does not fit uint8. Give dtype="float32", or keep_normalization.'
        )
    for picture in model.inputs:
        prep = caller.get(name(picture))
        if not (prep and prep.is_picture and (resize_node := find_resize_or_loop(model, picture))):
            continue
        try:
            _check_input(prep, batch, dtype)
            probe = Probe(model, picture, prep, batch or prep.size("N") or 1)
            blocks = find_blocks(model, picture, resize_node, probe.channels)
            block, proof = _best_proven(probe, blocks, keep_normalization)
            resizer, note = _choose_resizer(probe, proof, size, config, blocks[-1].route)
            new_dtype = dtype or (prep.dtype if keep_normalization else "float32")
            removal = Removal(probe, block, proof, resizer, new_dtype, keep_normalization)
            yield removal.edit(name(resize_node), note)
        except Refused as error:
            yield Refusal(resize_node, str(error))


def _check_input(prep: Preprocessing, batch: int | None, dtype: str | None) -> None:
    if prep.resize:
        raise Refused("its caller has taken over a resize already, and does only one")
    if prep.dtype not in ("uint8", "float32") or len(prep.layout or "") != 4:
        raise Refused("the input is not a batch of uint8 or float32 pictures")
    if dtype == "uint8" and prep.dtype != "uint8":
        raise Refused("the input is float32 now. Leave dtype out; input-format can make it uint8")
    if batch and prep.size("N") not in (None, batch):
        raise Refused(f"the model is built for a batch of {prep.size('N')}. Leave batch out")


def _best_proven(probe: Probe, blocks: list[Block], keep_normalization: bool) -> tuple[Block, Proof]:
    """The shortest block that takes in the resize, the padding and, if it is to go, the normalisation."""

    def preference(block: Block) -> tuple[bool, bool, int]:
        # With one picture size to try, a layer's own padding could pass for the resizer's.
        pads = (PAD in block.route) != probe.is_static
        return RESIZE in block.route, pads, 0 if keep_normalization else len(block.arithmetic)

    failures: dict[Block, Refused] = {}
    for block in sorted(blocks, key=preference, reverse=True):
        try:
            return block, prove(probe, block, side_outputs(probe.model, block))
        except Refused as error:
            failures[block] = error
    raise min((failures[block] for block in blocks), key=lambda error: isinstance(error, NotABatch))


def _choose_resizer(
    probe: Probe, proof: Proof, size: Sequence[int] | None, config: Mapping[str, int] | None, route: Route
) -> tuple[Resize | KeepAspect, str]:
    """By `size`, else by the graph, else by `config`; and a note for the user."""
    if size:
        return Resize(*size), ""
    configured: Resize | KeepAspect | None = None
    if config and "height" in config:
        configured = Resize(config["height"], config["width"])
    elif config:
        pad = zero_pixel(arithmetic(route)) if config["pad_to_max_dimension"] else None
        configured = KeepAspect(config["min_dimension"], config["max_dimension"], pad)
    own = proof.resizer or (Resize(*probe.fitted((0, 0))) if probe.is_static else None)
    if own and configured and _in_words(configured) != _in_words(own):
        return own, f"the config says {_in_words(configured)}, but the graph's own {_in_words(own)} is used"
    if resizer := own or configured:
        return resizer, ""
    lacking = "so the graph holds no size" if config is None else "and the config holds no size"
    raise Refused(f"the Loop does not resize, {lacking}. Give size, or the model's pipeline.config as config")


def _in_words(resizer: Resize | KeepAspect) -> str:
    if isinstance(resizer, KeepAspect):
        return f"keep-aspect {resizer.shortest} to {resizer.longest}" + (", padded" if resizer.pad else "")
    return f"{resizer.height} × {resizer.width}"
