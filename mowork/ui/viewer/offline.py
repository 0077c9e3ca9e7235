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
from mowork.draw.cards import within
from mowork.draw.flow import Item
from mowork.draw.pages import Page, PageTree, page_tree
from mowork.draw.paint import Errors
from mowork.ui.viewer.answers import Answers
from mowork.ui.viewer.records import Records

if TYPE_CHECKING:
    from mowork.analysis.diff.diff import Diff

MOST_VALUES = 2**18
MOST_NODES_LAID_OUT_THRICE = 1000
"""Beyond, a later state's views before and after are the panes of its side by side, and need no layout."""
MOST_NODES_WHOLE = 10_000
BOXES_OF_FIRST, BOXES_OF_LATER = 3000, 600
"""How much of a model that is not held whole goes into each view of a state."""


def pack(states: Sequence[tuple[Diff, Errors | None]]) -> str:
    """The states for `mountOffline`, as gzip in base64. What they have in common is stored once."""
    store = _Store()
    packed: dict[Hashable, int] = {}
    numbers = []
    for diff, errors in states:
        identity = (
            diff.before,
            diff.after,
            id(errors or None),
        )  # A switch that matches nothing adds none.
        if identity not in packed:
            packed[identity] = store.keep(_State(Answers(diff, errors), store, not packed).packed())
        numbers.append(packed[identity])
    text = f'{{"states":{numbers},"store":[{",".join(store.texts)}]}}'
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _held(tree: PageTree, room: int | None) -> list[Page]:
    """Pages with about `room` boxes in all: first those on the way to a change, then from the top down."""
    if room is None:
        return list(tree.pages.values())
    held: dict[Page, None] = {}
    homes = dict.fromkeys(tree.home[ids[0]] for ids in tree.changes)
    for wanted in (*homes, *tree.pages.values()):
        if room > 0:
            room -= sum(len(page.parts) for page in wanted.trail() if page not in held)
            held |= dict.fromkeys(wanted.trail())
    return list(held)


def _boxed(page: Page) -> list[Item]:
    return [part for part in page.parts if isinstance(part, Item)]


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
    def __init__(self, answers: Answers, store: _Store, is_first: bool) -> None:
        self.answers, self.store = answers, store
        self.records = Records(answers.diff, answers.errors, MOST_VALUES)
        self.kept: dict[str, int] = {}
        self.two_faced: set[str] = set()
        """The records that tell of a difference between the two models."""
        size = max(len(answers.diff.before.by_name), len(answers.diff.after.by_name))
        self.views = VIEWS if is_first or size <= MOST_NODES_LAID_OUT_THRICE else ("diff", "side-by-side")
        self.room = None if size <= MOST_NODES_WHOLE else BOXES_OF_FIRST if is_first else BOXES_OF_LATER
        self.pages = {view: _held(page_tree(answers.diff, view), self.room) for view in self.views}
        shown = {part.id for pages in self.pages.values() for page in pages for part in _boxed(page)}
        self.items = [i for i in within(self.records.tree.main.items) if not self.room or i.id in shown]
        self.looks = {item.id: self._look(item) for item in self.items}

    def packed(self) -> dict[str, Any]:
        keep = self.store.keep
        return {
            "pictures": {view: self._pictures(view) for view in self.views},
            "changes": {view: keep(self.answers.changes(view)) for view in self.views},
            "records": list(self.kept.values()),
            "index": list(map(keep, self.records.index(self.items))),
            "summary": keep(self.answers.summary()),
        }

    def _look(self, item: Item) -> tuple[bool, tuple[int, ...]]:
        """Whether an item is drawn alike in every view, and the records that say all that is drawn of it."""
        keys = self._gather(item.id)
        sides, error = len(self.records.tree.sides), self.records.errors.get(item.name)
        alike = all(len(edge.sides) == sides for edge in item.incoming + item.outgoing)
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
            identity = (values, id(value and self.records.models[side].weight(value)))
            if identity not in self.store.known:
                self.store.known[identity] = self.store.keep(self.records.get(values))
            self.kept[values] = self.store.known[identity]
        return [key, *related]

    def _pictures(self, view: str) -> dict[str, int]:
        keep, known = self.store.keep, self.store.known

        def identity(page: Page) -> Hashable:
            if self.room and len(_boxed(page)) < len(page.parts):  # Not all in its groups has a record.
                return page, view
            looks = tuple(self.looks.get(item.id, (False, item)) for item in within(page.items))
            seen_as = None if all(alike for alike, _ in looks) else (view, self.answers.diff.before)
            return seen_as, tuple((step.key, step.title) for step in page.trail()), looks

        identities = {page.key: identity(page) for page in self.pages[view]}
        new = [key for key in identities if identities[key] not in known]
        with ThreadPoolExecutor(2) as pool:  # One page is composed while Graphviz lays out another.
            for key, drawn in zip(new, pool.map(partial(self.answers.picture, view), new), strict=True):
                assert drawn is not None
                panes = [list(map(keep, svg.split("\n"))) for svg in dict.fromkeys(drawn["panes"])]
                known[identities[key]] = keep(drawn | {"panes": panes, "plan": keep(drawn["plan"])})
        return {key: known[identities[key]] for key in identities}
