"""The panels of a report that follow its switches, for each combination of them."""

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from mowork.analysis.numeric.comparison import Comparison
from mowork.analysis.numeric.tensors import TensorPair
from mowork.errors import MoworkError
from mowork.graph import Snapshot, name
from mowork.graph.topology import downstream
from mowork.runtime import check_stop
from mowork.state import State
from mowork.ui import panels, precision
from mowork.ui.outputs import outputs
from mowork.ui.tensor import tensor

ACTIONS = {"reveal", "divergence", "tensor", "copy"}
"""The clicks that report.js answers."""
SMALL_NODES = 80
_FEW_TENSORS, _TENSOR_CHARACTERS = 6, 1_500_000
_Panels = dict[str, Markup]


class PanelStore:
    """Each state's panels, cut into fragments, so that a picture or a panel that recurs is stored once."""

    def __init__(self, picture: bool, ranks: bool) -> None:
        self._picture, self._ranks = picture, ranks
        self._characters_left = _TENSOR_CHARACTERS
        self.fragments: dict[str, int] = {}
        self.states: list[dict[str, Any]] = []
        self._by_model: dict[Hashable, tuple[_Panels, _Panels]] = {}

    def add(self, state: State, comparison: Comparison) -> _Panels:
        """A switch that matches nothing changes only the verdict's notes."""
        check_stop()
        key = state.inputs, *state.history.commits
        if key not in self._by_model:
            self._by_model[key] = self._panels_and_tensors(state, comparison)
        shared, tensors = self._by_model[key]
        made = {"verdict": panels.verdict(comparison, ACTIONS), **shared}
        self.states.append({"panels": self._store(made), "tensors": self._store(tensors)})
        return made

    def _panels_and_tensors(self, state: State, comparison: Comparison) -> tuple[_Panels, _Panels]:
        tensors, divergence = self._tensors(state, comparison), comparison.first_divergence
        made = {
            "changes": panels.changes(state.diff(), ACTIONS),
            "outputs": outputs(comparison, state.labels, ACTIONS, self._picture),
            "layers": precision.layers(comparison.layers, ACTIONS) if self._ranks else Markup(),
            "tensor": tensors.get(divergence.tensor, Markup()) if divergence else Markup(),
            "caller": panels.callers(state, ACTIONS, self._picture),
        }
        return made, tensors

    def _tensors(self, state: State, comparison: Comparison) -> _Panels:
        """The first divergence; then, while there is room, all of a small model, or else the first changes."""
        diff, divergence = state.diff(), comparison.first_divergence
        if len(diff.after.by_name) <= SMALL_NODES:
            values = [node.outputs[0] for node in diff.after.graph if node.outputs]
        elif not self.states:
            values = [node.outputs[0] for node in (*diff.added, *diff.changed) if node.outputs][:_FEW_TENSORS]
        else:
            values = []
        read = [value for node in diff.changed for value in node.inputs if value is not None]
        values += [value for value in read if diff.after.weight(value) is not None][:_FEW_TENSORS]
        few_outputs = comparison.outputs[:_FEW_TENSORS]
        ends = {o.name: TensorPair(o.name, o.name, o.before, o.after) for o in few_outputs}
        first = [divergence.tensor] if divergence else []
        fed, made = _input_dependent(diff.after), {}
        for key in dict.fromkeys([*first, *ends, *map(name, values)]):
            if self._characters_left > 0 or key in first:
                with suppress(MoworkError):  # The sample does not reach it, or the model does not run.
                    iteration = divergence.iteration if divergence and key in first else 0
                    pair = ends.get(key) or state.tensor(key, iteration=iteration)
                    note = panels.found_by_search(comparison) if key in first else Markup()
                    made[key] = note + tensor(pair, picture=self._picture and key in fed)
                    unstored = [part for part in _split_at_images(made[key]) if part not in self.fragments]
                    self._characters_left -= sum(map(len, unstored))
                    self._fragment_numbers(made[key])
        return made

    def _store(self, made: _Panels) -> list[tuple[str, list[int]]]:
        return [(key, self._fragment_numbers(html)) for key, html in made.items()]

    def _fragment_numbers(self, html: Markup) -> list[int]:
        """Fragments that are new are stored."""
        return [self.fragments.setdefault(part, len(self.fragments)) for part in _split_at_images(html)]


def _input_dependent(model: Snapshot) -> set[str]:
    """The tensors that depend on an input. A map of any other would be a picture of weights."""
    inputs = list(map(name, model.inputs))
    return {*inputs, *downstream(model.graph, inputs)}


def _split_at_images(html: str) -> list[str]:
    return re.split(r'(data:image/[^"]{2000,})', str(html))
