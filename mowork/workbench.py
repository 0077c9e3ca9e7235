"""The workbench: the one mutable object. Code and widgets both act on it. `api` adds what needs `ui`."""

import inspect
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any, Self

import numpy as np
import onnx

from mowork import catalogue, colouring, draw, graph, profiling
from mowork.analysis.cost.profile import Profile
from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.comparison import Comparison, check_tolerance
from mowork.analysis.numeric.precision.scan import Scan
from mowork.analysis.numeric.tensors import TensorPair
from mowork.engine import Rewrite
from mowork.engine.matches import Match, Matches
from mowork.engine.recipe import Entry, Recipe
from mowork.engine.rewrite import plain_name
from mowork.errors import MoworkError, unknown
from mowork.files import PathLike, atomic_write
from mowork.graph import saving
from mowork.graph.loading import Model
from mowork.graph.topology import to_networkx
from mowork.messages import progress_bar, say, warn, working
from mowork.reproducer import write_reproducer
from mowork.runtime import Runtime, check_stop
from mowork.safeguards import kept_from_recipes, obstacle_to_saving, protects_what_it_reads, writable
from mowork.samples.caller import Caller
from mowork.samples.labels import read_labels
from mowork.state import State
from mowork.undo import UndoStack


class BaseWorkbench:
    """A model, a sample, and the rewrites that are switched on. As a cell's last line, it shows itself.

    model: a path, an onnx.ModelProto, an onnx_ir.Model or "example:NAME"; by default the built-in example.
    sample: a picture, {input name: array}, an .npz file, or a list or folder of them; by default random inputs.
    preprocessing: what the caller does for the original model: a preset, a library's config, or parameters.
    labels: class names, as a list or a text or JSON file.
    against: what to compare the model with: a second model, a PyTorch module, a function of the inputs, saved
        outputs (an .npz file or a test-data folder), or a Runtime.
    against_preprocessing: what the caller does for the second model, where that model does not record it.
    shapes: {input name: shape} or {dimension name: size}, for free dimensions.
    ranges: {input name: (low, high)}, what the original model's inputs can hold. The search stays inside.
    recipe: a Recipe, or the path of a saved one.
    runtime: a Runtime for the verdict; by default the CPU, with graph optimisation off.
    """

    @protects_what_it_reads
    def __init__(
        self,
        model: Model | None = None,
        sample: Any = None,
        *,
        preprocessing: Any = None,
        labels: Any = None,
        against: Any = None,
        against_preprocessing: Any = None,
        shapes: Any = None,
        ranges: Any = None,
        recipe: Recipe | PathLike | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        if "ipykernel" in sys.modules:
            draw.warm_up()  # A picture is next, and its worker can start while the model loads.
        self._lock = RLock()
        self._undo = UndoStack()
        self._observers: list[Callable[[], None]] = []
        with working("Opening"):
            self.state = State.open(
                model,
                catalogue.available(),
                sample,
                preprocessing,
                labels,
                against,
                shapes,
                _say,
                runtime,
                ranges=ranges,
                against_preprocessing=against_preprocessing,
            )
        """All that is shown, as of now. It is replaced on each change, never altered."""
        if recipe is not None:
            recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
            self.recipe = (
                recipe if preprocessing is None else replace(recipe, preprocessing=self.preprocessing)
            )
        self._undo.past.clear()
        catalogue.listeners.add(self)

    def __repr__(self) -> str:
        state = self.state
        against = f" against {state.against_title}" if state.against_title else ""
        on = ", ".join(entry.name for entry in state.recipe) or "no rewrites"
        return f"<Workbench: {state.original.source.title}{against}; {on}>"

    # Changing things

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "state" or hasattr(type(self), name):
            return super().__setattr__(name, value)
        # Otherwise `bench.model = ...` would be accepted, and change nothing.
        settings = [key for key, member in inspect.getmembers(type(self)) if getattr(member, "fset", None)]
        raise MoworkError(
            f"{unknown('setting', name, settings)} For another model, call open(model, against=...)."
        )

    @protects_what_it_reads
    def enable(self, rewrite: str | Callable[..., Any], /, **parameters: Any) -> Self:
        """Switch a rewrite on, with these parameters and the defaults for the rest.

        In place of a name, give a function that gives edits, or one from ModelProto to ModelProto.
        """
        with self._lock:
            state = self.state
            is_plain_function = callable(rewrite) and not isinstance(rewrite, Rewrite)
            chosen = _as_rewrite(rewrite, state) if callable(rewrite) else state.rewrite(rewrite)
            state = _enabled(state, chosen, parameters)
            # Only a call shows which of the two a function is.
            if is_plain_function and any(
                s.wants_snapshot for s in state.history.steps if s.rewrite is chosen
            ):
                state = _enabled(state, replace(chosen, whole_model=False), parameters)
            self._adopt(_checked(state, {chosen.name}))
        return self

    def simplify(self) -> Self:
        """Switch on every rewrite that keeps the outputs, the interface and the opset."""
        with self._lock, working("Simplifying"):
            state = self.state
            chosen = [r for r in state.rewrites.values() if r.simplifies and r.name not in state.recipe]
            for rewrite in chosen:
                state = _enabled(state, rewrite, {})
            self._adopt(_checked(state, {rewrite.name for rewrite in chosen}))
        return self

    def disable(self, rewrite: str | Callable[..., Any]) -> Self:
        """Switch a rewrite off. Matches that were switched off stay so when it is enabled again."""
        with self._lock:
            state = self.state
            name = state.rewrite(_name_of(rewrite, state)).name
            if entry := state.recipe.get(name):
                state = replace(state, unticked={**state.unticked, name: entry.off})
            self._adopt(state.with_entries([other for other in state.recipe if other.name != name]))
        return self

    def disable_match(self, rewrite: str | Rewrite, match: str | int | Match) -> Self:
        """Leave one site alone. Give the Match, its site, or its index in `matches(rewrite)`."""
        return self._switch(rewrite, match, on=False)

    def enable_match(self, rewrite: str | Rewrite, match: str | int | Match) -> Self:
        """Tick a match again, also one that a lossy rewrite advises against."""
        return self._switch(rewrite, match, on=True)

    @protects_what_it_reads
    def open(self, model: Model | graph.Snapshot | None = None, sample: Any = None, **settings: Any) -> Self:
        """Start afresh on another model. Takes the constructor's arguments, but for `recipe`. The runtime stays."""
        with self._lock, working("Opening"):
            settings.setdefault("runtime", self.state.caches.checker.runtime)
            self._adopt(State.open(model, self.state.rewrites, sample, **{"progress": _say, **settings}))
        return self

    def reopen(self, model: Model | graph.Snapshot, progress: Callable[[str], None] | None = None) -> Self:
        """Take a new version of the model, and keep the recipe and every setting."""
        with self._lock, working("Opening"):
            against = self.state.against or self.state.reference
            self._adopt(self.state.with_models(model, against, progress or _say))
        return self

    @protects_what_it_reads
    def compare_with(self, model: Any, progress: Callable[[str], None] | None = None) -> Self:
        """Set `against`, or remove it with None. The recipe stays, and acts on a second model if there is one."""
        with self._lock, working("Opening"):
            self._adopt(self.state.with_models(self.state.original, model, progress or _say))
        return self

    def undo(self) -> Self:
        """Take back the last change, whether code or the widget made it."""
        with self._lock:
            self._announce(self._undo.undo(self.state))
        return self

    def redo(self) -> Self:
        """Make again the change that `undo` took back."""
        with self._lock:
            self._announce(self._undo.redo(self.state))
        return self

    @property
    def can_undo(self) -> bool:
        return bool(self._undo.past)

    @property
    def can_redo(self) -> bool:
        return bool(self._undo.future)

    @protects_what_it_reads
    def set_sample(self, sample: Any = None, shapes: Any = None) -> Self:
        """Change the sample and the shapes at once."""
        with self._lock, working("Reading the samples"):
            self._adopt(self.state.with_sample(sample, shapes))
        return self

    @property
    def sample(self) -> Any:
        """The sample as it was given, or None for a made-up one. Assign to change it."""
        return self.state.inputs.source

    @sample.setter
    def sample(self, sample: Any) -> None:
        self.set_sample(sample, self.shapes)

    @property
    def shapes(self) -> Any:
        """The sizes given for free dimensions. Assign to change them."""
        return self.state.inputs.shapes

    @shapes.setter
    def shapes(self, shapes: Any) -> None:
        self.set_sample(self.sample, shapes)

    @property
    def ranges(self) -> Any:
        """{input name: (low, high)}, as read from what was given. Empty if there are none."""
        return dict(self.state.inputs.ranges)

    @ranges.setter
    def ranges(self, ranges: Any) -> None:
        with self._lock:
            self._adopt(self.state.with_ranges(ranges))

    @property
    def recipe(self) -> Recipe:
        """What is switched on. It prints as Python; assign a Recipe or a path to load one."""
        return replace(self.state.pinned_recipe, keeps=kept_from_recipes(self.state))

    @recipe.setter
    @protects_what_it_reads
    def recipe(self, recipe: Recipe | PathLike) -> None:
        recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
        with self._lock:
            state = self.state.with_preprocessing(recipe.preprocessing)
            for entry in recipe:
                if entry.name not in state.rewrites:
                    raise MoworkError(
                        f"The recipe uses {entry.name!r}, which is not defined. If it is your own rewrite, "
                        f"run its definition first. {unknown('rewrite', entry.name, state.rewrites)}"
                    )
                state.caches.replayer.forget(state.rewrite(entry.name))
            entries = [replace(e, parameters=state.rewrite(e.name).read(e.parameters)) for e in recipe]
            state = _checked(state.with_entries(entries), {entry.name for entry in recipe})
            for step in state.history.steps:
                if lost := step.entry.off - {match.site for match in step.matches}:
                    switch = f"{step.rewrite.name} off at {min(lost)}"
                    warn(f"The recipe switches {switch}, which is no match here.", stacklevel=3)
            self._adopt(replace(state, unticked={}))

    @property
    def preprocessing(self) -> Any:
        """What the caller does for the original model."""
        return self.state.recipe.preprocessing

    @preprocessing.setter
    @protects_what_it_reads
    def preprocessing(self, preprocessing: Any) -> None:
        with self._lock:
            self._adopt(self.state.with_preprocessing(preprocessing))

    @property
    def against_preprocessing(self) -> Any:
        """What the caller does for the second model. If None, what that model records, or else `preprocessing`."""
        return self.state.against_preprocessing

    @against_preprocessing.setter
    @protects_what_it_reads
    def against_preprocessing(self, preprocessing: Any) -> None:
        with self._lock:
            self._adopt(self.state.with_against_preprocessing(preprocessing))

    @property
    def labels(self) -> Any:
        """The classes' names. Assign to change them."""
        return self.state.labels

    @labels.setter
    @protects_what_it_reads
    def labels(self, labels: Any) -> None:
        with self._lock:
            self._adopt(replace(self.state, labels=None if labels is None else read_labels(labels)))

    @property
    def tolerance(self) -> float | None:
        """For every float type; None for each type's default. Changing it needs no new run."""
        return self.state.tolerance

    @tolerance.setter
    def tolerance(self, tolerance: float | None) -> None:
        with self._lock:
            self._adopt(replace(self.state, tolerance=check_tolerance(tolerance)))

    @property
    def colour_by(self) -> Any:
        """For the widget, pictures and the report: "error", "time", "flops", "memory" or {node name: number}."""
        return self.state.colour_by

    @colour_by.setter
    @protects_what_it_reads
    def colour_by(self, given: Any) -> None:
        with self._lock:
            self._adopt(replace(self.state, colour_by=colouring.read_colour_by(self.state, given)))

    def observe(self, callback: Callable[[], None]) -> None:
        """Have `callback` called after each change, on the thread that made it."""
        self._observers.append(callback)

    def offer(self, rewrite: Rewrite) -> None:
        """Take up a rewrite that was just defined, in place of any by that name."""
        with self._lock:
            state = replace(self.state, rewrites={**self.state.rewrites, rewrite.name: rewrite})
            self._announce(state.with_declared_parameters())

    # Looking

    @property
    def rewrites(self) -> Mapping[str, Rewrite]:
        """Every rewrite on offer, by name. Each shows its explanation."""
        return self.state.rewrites

    @property
    def caller(self) -> Caller:
        """What a caller must do for the rewritten model: `.describe()` in words, `.code()` in NumPy."""
        return self.state.history.callers[-1]

    def matches(self, rewrite: str | Rewrite) -> Matches:
        """Every site: applied, switched off, or refused with a reason."""
        return self.state.matches(_name_of(rewrite, self.state))

    def diff(self, step: str | None = None) -> Diff:
        """What changed in the graph: through the whole recipe, or through the one rewrite named."""
        return self.state.diff(step)

    def compare(self, tolerance: float | None = None, *, search: bool = True) -> Comparison:
        """Run both sides on the samples and judge each step; then search for inputs that break an edit."""
        state = self.state if tolerance is None else replace(self.state, tolerance=check_tolerance(tolerance))
        state.caches.forget_aborted()
        with progress_bar(label="Comparing") as progress:
            return state.compare(progress, search)

    def scan(self) -> Scan:
        """Run the rewritten model alone, for its first NaN or infinity and the tensors that float16 cannot hold."""
        with progress_bar(label="Scanning") as progress:
            return self.state.scan(progress)

    def profile(
        self, step: str | None = None, *, seconds: float = profiling.SECONDS, threads: int | None = None
    ) -> Profile:
        """FLOPs, weights, activation memory and time, before and after, on the first sample.

        seconds: how long to time for; 0 only counts.
        threads: the runtime's, by default one for each core.
        """
        with progress_bar("", "Profiling") as show:
            return profiling.timed(
                self.state, step, seconds, threads, lambda s: show(int(100 * s), 100), again=True
            )

    def tensor(self, name: str, step: str | None = None, iteration: int = 0) -> TensorPair:
        """The values of a tensor, or of a node's output, before and after.

        In a Loop, a Scan or a function, `iteration` counts the times that it is computed. -1 is the last.
        """
        with working("Running"):
            return self.state.tensor(name, step=step, iteration=iteration)

    def feeds(self, sample: int = 0) -> dict[str, Any]:
        """The sample, ready for the rewritten model."""
        with working("Preparing the sample"):
            return deepcopy(self.state.feeds(sample))

    def networkx(self, side: str = "after") -> Any:
        """The main graph "before" or "after", as a networkx.DiGraph of node names."""
        sides = {"before": self.state.original, "after": self.state.history.current}
        if side not in sides:
            raise unknown("side", side, sides)
        return to_networkx(sides[side].graph)

    def proto(self) -> onnx.ModelProto:
        """The rewritten model, whatever its verdict."""
        with working("Building the model"):
            return saving.to_proto(self.state.history.result)

    def svg(self, view: str = "diff", **options: Any) -> str:
        """The current picture. Takes the options of `draw`."""
        return self._render("svg", view, **options).decode()

    # Writing files

    def draw(self, path: PathLike, view: str = "diff", **options: Any) -> Path:
        """Write the picture as .svg, .png, .pdf or .dot.

        view: "diff", "before", "after" or "side-by-side".
        at: a group or node to open.
        step: one rewrite alone.
        colour_by: in place of the workbench's `colour_by`.
        theme: "light" or "dark".
        sizes: True to run the sample, for the sizes that inference cannot tell.
        """
        target = writable(self.state, path)
        picture = self._render(draw.format_of(path), view, **options)
        with atomic_write(target) as file:
            file.write(picture)
        return Path(path)

    def save(self, path: PathLike, *, force: bool = False, external_data: bool | None = None) -> Path:
        """Write the rewritten model, after checking it. A diverged, suspect or unchecked one needs `force`."""
        state, target = self.state, writable(self.state, path)
        saving.check_name(target)
        if not force and (obstacle := obstacle_to_saving(state)):
            raise MoworkError(
                f"Nothing was saved: {obstacle.rstrip('.')}. Switch that off, or save with force=True."
            )
        with working("Saving"):
            return graph.save(state.history.result, target, external_data)

    def reproducer(self, folder: PathLike) -> Path:
        """Write the first divergence alone: before.onnx, after.onnx, inputs.npz, and reproduce.py to run them."""
        with working("Writing a reproducer"):
            return write_reproducer(self.state, folder)

    def _render(
        self,
        kind: str,
        view: str,
        step: str | None = None,
        errors: bool = False,
        colour_by: Any = None,
        sizes: bool = False,
        **options: Any,
    ) -> bytes:
        state = self.state
        if errors or colour_by is not None:
            state = replace(
                state, colour_by=colouring.read_colour_by(state, "error" if errors else colour_by)
            )
        by = colouring.NOTHING if state.colour_by is None else colouring.chosen(state)
        with working("Drawing"):
            options["sampled"] = state.compare(search=False).sample_shapes() if sizes else None
            colours = colouring.colouring(state, by, step)
            return draw.render(state.diff(step), view=view, format=kind, colouring=colours, **options)

    def _switch(self, rewrite: str | Rewrite, match: str | int | Match, on: bool) -> Self:
        with self._lock:
            name = self.state.rewrite(_name_of(rewrite, self.state)).name
            if (entry := self.state.recipe.get(name)) is None:
                raise MoworkError(f"{name} is not switched on. Enable it first.")
            sites = [found.site for found in self.matches(name)]
            site = match.site if isinstance(match, Match) else match
            if isinstance(site, int | np.integer) and -len(sites) <= site < len(sites):
                site = sites[site]
            if not isinstance(site, str) or not site or site not in {*sites, *entry.off}:
                raise unknown(f"match of {name}", site, filter(None, sites))
            step = next(step for step in self.state.history.steps if step.rewrite.name == name)
            self._adopt(_with(self.state, step.switched(site, on)))
        return self

    def _adopt(self, state: State) -> None:
        check_stop()
        self._undo.record(self.state, state)
        self._announce(state)

    def _announce(self, state: State) -> None:
        self.state = state
        for callback in self._observers:
            callback()


def _with(state: State, entry: Entry) -> State:
    return state.with_entries([*(other for other in state.recipe if other.name != entry.name), entry])


def _checked(state: State, names: set[str]) -> State:
    """Replay now, so that bad parameters are an error at once and leave the workbench as it was."""
    for step in (step for step in state.history.steps if step.rewrite.name in names):
        rewrite = step.rewrite
        if step.error and step.bad_parameters:
            raise MoworkError(step.error)
        if step.error:
            warn(step.error, stacklevel=4)
            continue
        if step.warning:
            warn(f"{rewrite.name} {step.warning}.", stacklevel=4)
        if lost := {*(rewrite.excluded(step.entry.parameters) or ())} - {m.site for m in step.matches}:
            warn(f"{rewrite.name} is to exclude {min(lost)}, which is no match here.", stacklevel=4)
    return state


def _enabled(state: State, rewrite: Rewrite, parameters: Mapping[str, Any]) -> State:
    if state.rewrites.get(rewrite.name) is not rewrite:
        state = replace(state, rewrites={**state.rewrites, rewrite.name: rewrite})
    state.caches.replayer.forget(rewrite)
    entry = state.recipe.get(rewrite.name) or Entry(
        rewrite.name, off=state.unticked.get(rewrite.name, frozenset())
    )
    return _with(state, replace(entry, parameters=rewrite.read(parameters)))


def _as_rewrite(function: Callable[..., Any], state: State) -> Rewrite:
    if isinstance(function, Rewrite):
        return function
    return catalogue.declare(function, state.rewrites, whole_model=not inspect.isgeneratorfunction(function))


def _name_of(rewrite: Any, state: State) -> str:
    if isinstance(rewrite, Rewrite):
        return rewrite.name
    by_name = plain_name(rewrite.__name__) if hasattr(rewrite, "__name__") else rewrite
    return next((key for key, known in state.rewrites.items() if known.function is rewrite), by_name)


def _say(message: str) -> None:
    say(message, sys.stderr)
