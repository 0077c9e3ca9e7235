"""What a model's record says of its caller, and the record that a rewritten model is saved with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mowork.engine.caller_record import KEY, Record, Recorded, fingerprint, read_record
from mowork.engine.image_metadata import restate_image_metadata
from mowork.graph import Snapshot, name
from mowork.graph.cloning import clone
from mowork.graph.inputs import find_axes
from mowork.samples.caller import Caller
from mowork.samples.preprocessing import Preprocessing


def recall(
    model: Snapshot, inferred: Mapping[str, Preprocessing], own: Record, other: Record
) -> tuple[dict[str, Preprocessing], list[str]]:
    """The inputs that the model's own record, or that of a model to compare it with, describes. And caveats."""
    title = f"The record of how to feed {model.source.title}"
    found, notes = {}, [f"{title} {own.problem}, so it is not used."] if own.problem else []
    for key, prep in inferred.items():
        if not (entries := [entry for entry in own.entries + other.entries if entry.input == key]):
            continue
        actual = fingerprint(model, model.value(key))
        usable = [entry for entry in entries if _fits(entry, prep, inferred)]
        true = [entry for entry in usable if entry.fingerprint == actual]
        # Another tool's copy of the other model has that model's record, and is to be fed like it.
        true += [entry for entry in usable if entry in own.inputs and entry in other.inputs]
        if true:
            found[key] = _merged(prep, true[0])
        elif stale := next((entry for entry in own.inputs if entry.input == key), None):
            notes.append(f"{title} is not used: another tool has changed how it reads {key!r}.")
            # Tools hardly ever take these steps out again, and doing one twice would go unnoticed.
            found[key] = replace(
                prep, in_model=stale.preprocessing.in_model, model_resize=stale.preprocessing.model_resize
            )
    return found, notes


def assume(inferred: Mapping[str, Preprocessing], other: Record) -> dict[str, Preprocessing]:
    """A model with no record is taken to be fed like the earliest of the other's line that has its input."""
    return {
        entry.input: _merged(inferred[entry.input], entry)
        for entry in other.entries
        if entry.input in inferred and _fits(entry, inferred[entry.input], inferred)
    }


def _fits(entry: Recorded, prep: Preprocessing, inputs: Mapping[str, Preprocessing]) -> bool:
    def sizes(prep: Preprocessing) -> list[int | None]:
        return [size if isinstance(size, int) else None for size in (prep.shape or ())[1:]]

    recorded = entry.preprocessing
    # The inferred shape has the channels of the first Conv filled in, which that of an inner tensor has not.
    is_open = prep.shape is None or (entry.is_inner and None in (sizes(recorded) or [None]))
    is_alike = recorded.dtype == prep.dtype and (is_open or sizes(recorded) == sizes(prep))
    return is_alike and recorded.true_shape in (None, *inputs)


def _merged(inferred: Preprocessing, entry: Recorded) -> Preprocessing:
    recorded = replace(entry.preprocessing, valid_range=inferred.valid_range, choices=inferred.choices)
    if entry.is_inner:
        return recorded
    return replace(
        recorded,
        shape=inferred.shape or recorded.shape,
        layout=recorded.layout or inferred.layout,
        layout_is_guess=inferred.layout_is_guess and not recorded.layout,
    )


def with_record(stages: Sequence[tuple[Snapshot, Caller]]) -> Snapshot:
    """The last model of `stages`, with metadata that says how to feed it and how the first was fed."""
    (source, source_caller), (model, caller) = stages[0], stages[-1]
    earlier = read_record(source)
    keys = {entry.input for entry in earlier.inputs}
    keys |= {key for each in (source_caller, caller) for key, prep in each.items() if _says_more(prep)}
    inputs = _entries(model, caller, keys)
    sources = {(e.input, e.fingerprint): e for e in inputs}
    for entry in (*_entries(source, source_caller, keys), *earlier.sources):
        sources.setdefault((entry.input, entry.fingerprint), entry)
    metadata = dict(model.model.metadata_props)
    restate_image_metadata(model, caller, metadata)
    if inputs:
        metadata[KEY] = Record(inputs, tuple(sources.values())[len(inputs) :]).text()
    elif not (earlier.problem and model is source):
        metadata.pop(KEY, None)
    if metadata == model.model.metadata_props:
        return model
    recorded = clone(model.model)
    recorded.metadata_props.clear()
    recorded.metadata_props.update(metadata)
    return Snapshot(recorded, model.source, model.retired)


def _says_more(prep: Preprocessing) -> bool:
    """Whether it holds something that the graph does not show."""
    takes_pixels = prep.is_picture and not (prep.could_normalize or prep.is_integer)
    return bool(prep.resize or prep.reverse_channels or prep.normalization or prep.in_model or takes_pixels)


def _entries(model: Snapshot, caller: Caller, keys: set[str]) -> tuple[Recorded, ...]:
    entries = []
    for value in model.inputs:
        if (prep := caller.get(key := name(value))) is not None:
            is_inner = not prep.layout and prep.dtype != "object" and bool(find_axes(model, value).layout)
            if is_inner or key in keys:
                entries.append(Recorded(key, fingerprint(model, value), prep, is_inner))
    return tuple(entries)
