"""Every answer that the viewer can need, worked out beforehand for a page that has no kernel."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from mowork.draw import VIEWS
from mowork.draw.atlas import Page, atlas_of
from mowork.draw.cards import within
from mowork.draw.flow import Item, weight
from mowork.draw.paint import Errors
from mowork.graph.snapshot import building
from mowork.ui.viewer.answers import Answers
from mowork.ui.viewer.records import Records

if TYPE_CHECKING:
    from mowork.analysis.diff import Diff

MOST_VALUES = 2**18


def pack(states: Sequence[tuple[Diff, Errors | None]]) -> str:
    """The states for `mountOffline`, as gzip in base64. What they have in common is stored once."""
    store = _Store()
    packed: dict[Hashable, int] = {}
    numbers = []
    with building():
        for diff, errors in states:
            identity = (
                diff.before,
                diff.after,
                id(errors or None),
            )  # A switch that matches nothing adds none.
            if identity not in packed:
                packed[identity] = store.keep(_State(Answers(diff, errors), store).packed())
            numbers.append(packed[identity])
    text = f'{{"states":{numbers},"store":[{",".join(store.texts)}]}}'
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


class _Store:
    """Distinct JSON values, each known by its number."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.known: dict[Hashable, int] = {}
        """The numbers of values that are slow to make, by what they are made from."""
        self._encode = json.JSONEncoder(separators=(",", ":")).encode

    def keep(self, value: object) -> int:
        return self.texts.setdefault(self._encode(value), len(self.texts))


class _State:
    def __init__(self, answers: Answers, store: _Store) -> None:
        self.answers, self.store = answers, store
        self.records = Records(answers.diff, answers.errors, MOST_VALUES)
        self.kept: dict[str, int] = {}
        self.two_faced: set[str] = set()
        """The records that tell of a difference between the two models."""
        self.looks = {item.id: self._look(item) for item in within(self.records.atlas.main.items)}

    def packed(self) -> dict[str, Any]:
        keep = self.store.keep
        return {
            "pictures": {view: self._pictures(view) for view in VIEWS},
            "changes": {view: keep(self.answers.changes(view)) for view in VIEWS},
            "records": list(self.kept.values()),
            "index": list(map(keep, self.records.index())),
            "summary": keep(self.answers.summary()),
        }

    def _look(self, item: Item) -> tuple[bool, tuple[int, ...]]:
        """Whether an item is drawn alike in every view, and the records that say all that is drawn of it."""
        keys = self._gather(item.id)
        sides, error = len(self.records.atlas.sides), self.records.errors.get(item.name)
        alike = all(len(link.sides) == sides for link in item.incoming + item.outgoing)
        alike = alike and not item.mark and self.two_faced.isdisjoint(keys)
        alike = alike and (error is None or max(error.introduced, error.carried) <= 1)
        return alike, tuple(self.kept[key] for key in keys)

    def _gather(self, key: str) -> list[str]:
        """Keep a record and those that it refers to, and return their ids."""
        record = self.records.get(key) or {"id": key}
        self.kept[key] = self.store.keep(record)
        if "was" in record or len(set(record.get("names", {}).values())) > 1:
            self.two_faced.add(key)
        related = [tensor for _, tensor in record.get("inputs", []) + record.get("outputs", [])]
        related += [record["manual"]] if "manual" in record else []
        for other in related:
            if other not in self.kept:
                self._gather(other)
        if values := record.get("values"):
            side, value = self.records.value(key)
            identity = (values, id(value and weight(self.records.models[side], value)))
            if identity not in self.store.known:
                self.store.known[identity] = self.store.keep(self.records.get(values))
            self.kept[values] = self.store.known[identity]
        return [key, *related]

    def _pictures(self, view: str) -> dict[str, int]:
        atlas, keep, known = atlas_of(self.answers.diff, view), self.store.keep, self.store.known

        def identity(page: Page) -> Hashable:
            looks = tuple(self.looks.get(item.id, (False, item)) for item in within(page.items))
            seen_as = None if all(alike for alike, _ in looks) else (view, self.answers.diff.before)
            return seen_as, tuple((step.key, step.title) for step in page.trail()), looks

        identities = {key: identity(page) for key, page in atlas.pages.items()}
        new = [key for key in identities if identities[key] not in known]
        with ThreadPoolExecutor(2) as pool:  # One page is composed while Graphviz lays out another.
            for key, drawn in zip(new, pool.map(partial(self.answers.picture, view), new), strict=True):
                assert drawn is not None
                panes = [list(map(keep, svg.split("\n"))) for svg in dict.fromkeys(drawn["panes"])]
                known[identities[key]] = keep(drawn | {"panes": panes, "plan": keep(drawn["plan"])})
        return {key: known[identities[key]] for key in identities}
