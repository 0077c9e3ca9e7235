"""What a reader must know beside the verdict."""

from collections.abc import Iterator, Sequence

from mowork.analysis.error import Output, default_tolerance
from mowork.analysis.numeric.propagation import CARRIED_ALLOWANCE
from mowork.analysis.outputs.detections import boxes_of_sides, pair_boxes
from mowork.engine.replay import History
from mowork.graph.traits import unusual_types
from mowork.samples.preprocessing import Preprocessing
from mowork.samples.sample import Sample, moves_resize
from mowork.samples.values import show_numbers


def about_history(history: History) -> Iterator[str]:
    """Steps that did not happen, and what was assumed."""
    yield from dict.fromkeys(note for caller in history.callers for note in caller.notes)
    for step in history.idle:
        if step.error:
            yield f"{step.rewrite.name} was left out. {step.error}"
        elif reason := step.idle_because:
            yield f"{step.rewrite.name} is on but changed nothing: {reason}."
    yield from (f"{step.rewrite.name} {step.warning}." for step in history.steps if step.warning)
    edits = [applied.edit for commit in history.commits for applied in commit.edits]
    yield from (edit.note for edit in edits if edit.note and (edit.assumes or edit.change))
    for commit in history.commits:
        narrower = (
            unusual_types(commit.after) - unusual_types(commit.before) if not commit.is_recorded else ()
        )
        for dtype in (dtype.numpy() for dtype in sorted(narrower) if dtype.is_floating_point()):
            yield (
                f"{commit.rewrite or 'The second model'} brings in {dtype}. What is computed in it is judged at "
                f"{default_tolerance(dtype):g}, which a small fault can hide behind."
            )
    if history.against:
        first, second = history.callers[:2]
        for old, (key, new) in zip(first.values(), second.items(), strict=False):
            if new.is_picture and _feed(old) != _feed(new):
                order = "BGR" if new.reverse_channels else "RGB"
                values = f"as {new.normalization.formula()}" if new.normalization else "from 0 to 255"
                yield (
                    f"The two models take different inputs. This assumes that the second takes {key} in {order}, "
                    f"{values}; if it does not, they differ for that reason: give against_preprocessing."
                )
        for prep in (*first.values(), *second.values()):
            pad = getattr(prep.resize, "pad", None) or ()
            if prep.is_integer and any(value != round(value) for value in pad) and first != second:
                yield (
                    f"One caller pads with {show_numbers(pad)}, which {prep.dtype} rounds. A model that pads "
                    'for itself does not round, and so differs; remove-preprocessor with dtype="float32" is exact.'
                )


def about_frames(history: History, sample: Sample) -> Iterator[str]:
    for key in sample.arrays:
        if moves_resize([caller[key] for caller in history.callers if key in caller]):
            yield f"One model resizes for itself, so the array for {key} is read as a frame, and resized for both."


def _feed(prep: Preprocessing) -> tuple[object, ...]:
    return (
        "float" if "float" in str(prep.dtype) else prep.dtype,
        prep.layout,
        prep.reverse_channels,
        prep.normalization,
    )


def about_boxes(outputs: Sequence[Output]) -> Iterator[str]:
    """Element by element, boxes that only changed places look far apart."""
    if all(output.error.excess() <= CARRIED_ALLOWANCE for output in outputs):
        return
    before, after = boxes_of_sides(outputs)
    if before and after:
        pairs = pair_boxes(before, after)
        gaps = [abs(old.score - new.score) for old, new in pairs if old and new]
        scores = f", with scores within {max(gaps):.2g}" if gaps else ""
        yield (
            f"Compared as a set, the best boxes match in {len(gaps)} of {len(pairs)}{scores}. "
            "The errors by element also count weak boxes that changed places."
        )
