"""Everything that a workbench shows at one moment. It never changes, so any thread may work on it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from mowork import graph
from mowork.analysis.diff.diff import Diff
from mowork.analysis.error import TOLERANCES
from mowork.analysis.numeric.compare import compare
from mowork.analysis.numeric.comparison import Comparison, Progress, Verdict
from mowork.analysis.numeric.evidence import Checker, feeds_along
from mowork.analysis.numeric.finding import SearchResult
from mowork.analysis.numeric.precision.scan import Scan, scan
from mowork.analysis.numeric.retry import find_inputs_that_run
from mowork.analysis.numeric.tensors import TensorPair, pair_tensor
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.comparison import (
    ReferenceCheck,
    ReferenceComparison,
    check_reference,
    with_reference,
)
from mowork.analysis.references.reading import read_reference
from mowork.analysis.references.reference import Reference
from mowork.analysis.search.search import search_for_faults
from mowork.cache import Cache
from mowork.engine import Rewrite
from mowork.engine.calibration import Calibration
from mowork.engine.callers import original_caller, read_preprocessing, second_caller
from mowork.engine.commit import Commit
from mowork.engine.matches import Matches
from mowork.engine.recipe import Entry, Recipe
from mowork.engine.replay import History, Replayer
from mowork.engine.rewrite import plain_name
from mowork.errors import MoworkError, unknown
from mowork.examples import EXAMPLES, Example
from mowork.files import FilesRead
from mowork.graph import Snapshot
from mowork.graph.loading import Model
from mowork.messages import working
from mowork.runtime import DEFAULT, Runtime
from mowork.runtime.threads import threads
from mowork.samples.labels import read_labels
from mowork.samples.ranges import Ranges, read_ranges
from mowork.samples.sample import Sample
from mowork.samples.sources import read_samples
from mowork.workers import ONNX_RUNTIME

EXAMPLE_PREFIX = "example:"


@dataclass(eq=False)
class Caches:
    """Results worth keeping, shared by all the states of one opened model."""

    replayer: Replayer = field(default_factory=Replayer)
    checker: Checker = field(default_factory=Checker)
    diffs: Cache[object, Diff] = field(default_factory=lambda: Cache(24))
    comparisons: Cache[object, Comparison] = field(default_factory=lambda: Cache(24))
    references: Cache[object, ReferenceCheck] = field(default_factory=lambda: Cache(8))
    scans: Cache[object, Scan] = field(default_factory=lambda: Cache(8))
    searches: Cache[object, SearchResult] = field(default_factory=lambda: Cache(24))
    files_read: FilesRead = field(default_factory=dict)
    calibrations: Cache[object, Calibration] = field(default_factory=lambda: Cache(6))
    costs: Cache[object, Any] = field(default_factory=lambda: Cache(32))

    def emptied(self) -> Caches:
        """Without any result, but with the same runtime and the same files to protect."""
        return Caches(checker=Checker(runtime=self.checker.runtime), files_read=self.files_read)

    def forget_aborted(self) -> None:
        if self.checker.aborted:
            self.checker.aborted, self.comparisons, self.searches = False, Cache(24), Cache(24)
            self.references = Cache(8)


@dataclass(frozen=True, eq=False)
class Inputs:
    """The samples, and what they were read from."""

    source: Any
    shapes: Any
    ranges: Ranges
    samples: Sequence[Sample]


@dataclass(frozen=True, eq=False)
class State:
    start: History
    """The original model, and the second model if there is one."""
    inputs: Inputs
    rewrites: Mapping[str, Rewrite]
    recipe: Recipe
    labels: Mapping[int, str] | None = None
    tolerance: float | None = None
    example: Example | None = None
    against_preprocessing: Mapping[str, Any] | None = None
    """What the caller does for the second model, if the user has said."""
    searches: bool = True
    """False judges by the samples alone, also for saving and in a report."""
    unticked: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each rewrite that is off, the sites that were switched off while it was on."""
    colour_by: str | Mapping[str, float] | None = None
    calibrates_on: Inputs | None = None
    """All the samples, where `inputs` has been cut down to one of them."""
    reference: Reference | None = None
    """What the model is compared with, if that is no second model."""
    caches: Caches = field(default_factory=Caches, repr=False)

    @classmethod
    def open(
        cls,
        model: Model | Snapshot | None,
        rewrites: Mapping[str, Rewrite],
        sample: Any = None,
        preprocessing: Any = None,
        labels: Any = None,
        against: Any = None,
        shapes: Any = None,
        progress: Callable[[str], None] = lambda _: None,
        runtime: Runtime | None = None,
        ranges: Any = None,
        against_preprocessing: Any = None,
    ) -> State:
        if not isinstance(runtime := DEFAULT if runtime is None else runtime, Runtime):
            raise MoworkError(f"runtime is a mowork.Runtime(providers=..., optimize=...), not {runtime!r}.")
        runtime.check_installed()
        model = f"{EXAMPLE_PREFIX}{next(iter(EXAMPLES))}" if model is None else model
        with threads(1) as start_thread:
            # Copying one file's weights needs no Python, so it overlaps with building the other's graph.
            is_file = isinstance(against, str | Path) and Path(against).suffix.lower() == ".onnx"
            second_model = start_thread(_load, against, progress) if is_file else None
            original, example = _load(model, progress)
            against = second_model()[0] if second_model else against
        ONNX_RUNTIME.warm_up()  # Not sooner: reading the weights keeps two cores busy.
        if reference := read_reference(against, original, runtime):
            against, sample = None, reference.sample if sample is None else sample
        if example:
            sample = example.picture() if sample is None else sample
            preprocessing = example.preprocessing if preprocessing is None else preprocessing
            labels = example.labels if labels is None else labels
        values, second = read_preprocessing(preprocessing), read_preprocessing(against_preprocessing)
        start = _start(original, None if against is None else _load(against, progress)[0], values, second)
        names = None if labels is None else read_labels(labels)
        return cls(
            start,
            _inputs(start, sample, shapes, ranges, reference),
            rewrites,
            Recipe((), values),
            names,
            example=example,
            against_preprocessing=second,
            reference=reference,
            caches=Caches(checker=Checker(runtime=runtime)),
        )

    def with_sample(self, sample: Any, shapes: Any = None) -> State:
        return replace(self, inputs=_inputs(self.start, sample, shapes, self.inputs.ranges, self.reference))

    def with_ranges(self, ranges: Any) -> State:
        return replace(self, inputs=_inputs(self.start, self.inputs.source, self.inputs.shapes, ranges))

    def with_preprocessing(self, preprocessing: Any) -> State:
        recipe = replace(self.recipe, preprocessing=read_preprocessing(preprocessing))
        if recipe == self.recipe:
            return self
        return replace(self, recipe=recipe)._restarted()

    def with_against_preprocessing(self, preprocessing: Any) -> State:
        return replace(self, against_preprocessing=read_preprocessing(preprocessing))._restarted()

    def _restarted(self) -> State:
        start = _start(self.original, self.against, self.recipe.preprocessing, self.against_preprocessing)
        return replace(self, start=start).with_sample(self.inputs.source, self.inputs.shapes)

    def with_models(self, model: Model | Snapshot, against: Any, progress: Callable[[str], None]) -> State:
        """Other models under the same settings."""
        original = _load(model, progress)[0]
        reference = read_reference(against, original, self.caches.checker.runtime)
        second = None if against is None or reference else _load(against, progress)[0]
        stated = None if second is None else self.against_preprocessing
        start = _start(original, second, self.recipe.preprocessing, stated)
        caches = self.caches.emptied()
        state = replace(self, start=start, against_preprocessing=stated, reference=reference, caches=caches)
        return state.with_sample((reference and reference.sample) or self.inputs.source, self.inputs.shapes)

    def with_declared_parameters(self) -> State:
        """Without the parameters that a rewrite has lost by being defined again."""

        def declared(entry: Entry) -> Entry:
            kept = replace(entry, parameters=self.rewrites[entry.name].still_valid(entry.parameters))
            return entry if kept == entry else kept

        return self.with_entries([declared(entry) for entry in self.recipe])

    def with_entries(self, entries: Sequence[Entry]) -> State:
        """These rewrites and no others, in their fixed order. Their parameters have been read already."""
        order = list(self.rewrites)
        ordered = sorted(entries, key=lambda entry: order.index(entry.name))
        return replace(self, recipe=replace(self.recipe, entries=tuple(ordered)))

    def rewrite(self, name: str) -> Rewrite:
        if not isinstance(name, str) or plain_name(name) not in self.rewrites:
            raise unknown("rewrite", name, self.rewrites)
        return self.rewrites[plain_name(name)]

    def rewrites_before(self, name: str) -> list[str]:
        """The names of those that apply earlier, on or off."""
        return list(takewhile(lambda other: other != name, self.rewrites))

    @property
    def original(self) -> Snapshot:
        return self.start.original

    @property
    def against(self) -> Snapshot | None:
        return self.start.against.after if self.start.against else None

    @property
    def against_title(self) -> str:
        """Of the second model or the reference; empty if there is neither."""
        return self.against.source.title if self.against else self.reference.title if self.reference else ""

    @cached_property
    def history(self) -> History:
        with working("Rewriting"):
            return self.caches.replayer.replay(
                self.start, self.recipe.entries, self.rewrites, self._calibration
            )

    def _calibration(self, history: History, key: Hashable) -> Calibration:
        inputs, checker = self.calibrates_on or self.inputs, self.caches.checker
        samples = inputs.samples

        def start(index: int) -> Trace:
            return checker.trace(history.current, _feeds(checker, history, samples, index), checker.runtime)

        return self.caches.calibrations.get(
            (key, inputs), lambda: Calibration(len(samples), start, tuple(samples[0].made_up(history.caller)))
        )

    @cached_property
    def pinned_recipe(self) -> Recipe:
        """The recipe as it is shown and saved: with the sites that lossy rewrites chose on these samples."""
        if not any(self.rewrites[entry.name].lossy for entry in self.recipe):
            return self.recipe
        return replace(self.recipe, entries=tuple(step.pinned for step in self.history.steps))

    def matches(self, name: str, parameters: Mapping[str, Any] | None = None) -> Matches:
        """For a rewrite that is off, the sites that it would find at its place in the order, with `parameters`."""
        rewrite = self.rewrite(name)
        earlier = self.rewrites_before(rewrite.name)
        if step := next((step for step in self.history.steps if step.rewrite is rewrite), None):
            return step.matches
        turns = takewhile(lambda turn: turn.rewrite.name in earlier, self.history.turns)
        history, entry = replace(self.history, turns=tuple(turns)), Entry(rewrite.name, parameters or {})
        return self.caches.replayer.step(history, rewrite, entry, self._calibration, preview=True).matches

    def diff(self, step: str | None = None) -> Diff:
        """Of the whole recipe, or of the one rewrite named."""
        start, end = self._span(step)
        commits = tuple(self.history.commits[start:end])
        models = self.history.models
        return self.caches.diffs.get(
            (models[start], commits), lambda: Diff(models[start], models[end], commits)
        )

    def compare(self, progress: Progress | None = None, search: bool = True) -> Comparison:
        found, caches = self._compare_steps(progress, search), self.caches
        if (reference := self.reference) is None:
            return found
        key = self.start, self.history.steps, self.inputs, reference, reference.version
        run = partial(check_reference, caches.checker, self.history, reference, self.inputs.samples, progress)
        return with_reference(found, caches.references.get(key, run))

    def _compare_steps(self, progress: Progress | None, search: bool) -> Comparison:
        history, caches = self.history, self.caches
        key = self.start, history.turns, self.inputs
        found = caches.comparisons.get(
            key, lambda: compare(caches.checker, history, self.inputs.samples, progress)
        )
        found = found.read_with(self.tolerance, self.labels)
        if not (search and self.searches):
            return found
        # The search is never stricter than the defaults, and what passed those needs no second search.
        is_diverged = found.verdict_on_samples is Verdict.DIVERGED
        is_strict = is_diverged and self.tolerance is not None
        loose = self.tolerance if self.tolerance and self.tolerance > TOLERANCES["float32"] else None
        if is_strict or not history.commits:
            return replace(found, search=SearchResult())
        run = partial(search_for_faults, caches.checker, history, found.evidence, loose)
        with working("Searching"):
            return caches.comparisons.get(
                (found, loose), lambda: replace(found, search=caches.searches.get((key, loose), run))
            )

    def tensor(
        self, name: str | None, before: str | None = None, step: str | None = None, iteration: int = 0
    ) -> TensorPair:
        found = self.compare(search=False)
        if not isinstance(found, ReferenceComparison):
            return pair_tensor(found, name, before, *self._span(step), iteration)
        pair = pair_tensor(found.rewrites, name, before, *self._span(step), iteration)
        return pair if step else found.tensor(pair)

    def scan(self, progress: Progress | None = None) -> Scan:
        history, checker, samples = self.history, self.caches.checker, self.inputs.samples

        def run() -> Scan:
            traces = (
                (sample.name, checker.trace(history.current, self.feeds(index), checker.runtime))
                for index, sample in enumerate(samples)
            )
            is_made_up = all(sample.kind == "random" for sample in samples)
            return scan(history.current, traces, len(samples), is_made_up, progress)

        return self.caches.scans.get((self.start, history.steps, self.inputs), run)

    def feeds(self, sample: int = 0) -> dict[str, Any]:
        return _feeds(self.caches.checker, self.history, self.inputs.samples, sample)

    def feeds_around(self, step: str | None = None) -> list[dict[str, Any]]:
        """The first sample, as the two sides of `diff(step)` take it."""
        return [
            _feeds(self.caches.checker, self.history, self.inputs.samples, 0, at) for at in self._span(step)
        ]

    def _span(self, step: str | None) -> tuple[int, int]:
        if step is None:
            return 0, len(self.history.commits)
        timeline = self.history.timeline
        if span := timeline.get(str(step)) or timeline.get(self.rewrite(step).name):
            return span
        position = int(self.start.against is not None)
        for candidate in self.history.turns:
            if candidate.rewrite is self.rewrite(step):
                return position, position
            position += len(candidate.commits)
        raise MoworkError(f"{step} is not switched on. Enable it first.")


def _feeds(
    checker: Checker, history: History, samples: Sequence[Sample], index: int, at: int = -1
) -> dict[str, Any]:
    sample = samples[index]
    find_inputs_that_run(checker, history, sample)
    return feeds_along(history, sample, checker)[at]


def _load(model: Model | Snapshot, progress: Callable[[str], None]) -> tuple[Snapshot, Example | None]:
    if isinstance(model, Snapshot):
        return model, None
    if not (isinstance(model, str) and model.lower().startswith(EXAMPLE_PREFIX)):
        return graph.load(model, progress), None
    name = plain_name(model[len(EXAMPLE_PREFIX) :])
    if name not in EXAMPLES:
        raise unknown("example", name, EXAMPLES)
    return graph.load(EXAMPLES[name].model()), EXAMPLES[name]


def _start(
    original: Snapshot, against: Snapshot | None, preprocessing: Any, against_preprocessing: Any
) -> History:
    caller = original_caller(original, preprocessing, against)
    if against is None:
        if against_preprocessing is not None:
            raise MoworkError("`against_preprocessing` is for a second model. Give one as `against`.")
        return History(original, caller)
    second = second_caller(against, original, preprocessing, against_preprocessing)
    return History(original, caller, Commit("", original, against, second))


def _inputs(
    start: History, sample: Any, shapes: Any, ranges: Any, reference: Reference | None = None
) -> Inputs:
    ranges = read_ranges(ranges, start.caller)
    samples = read_samples(sample, start.caller, shapes, ranges)
    if reference:
        reference.check_samples(sample, samples, start.caller)
    return Inputs(sample, shapes, ranges, samples)
