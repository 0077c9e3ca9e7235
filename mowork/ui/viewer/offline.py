"""Every answer that the viewer can need, worked out beforehand for a page that has no kernel."""

import base64
import gzip
import json
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw import VIEWS
from mowork.draw.cards import with_bodies
from mowork.draw.overlay import Item
from mowork.draw.pages import Page, PageTree, page_tree
from mowork.draw.paint import Colouring
from mowork.ui.viewer.answers import Answers
from mowork.ui.viewer.records import Records

MOST_VALUES = 2**18
MOST_NODES_LAID_OUT_THRICE = 1000
"""Beyond, a later state's views before and after are the panes of its side by side, and need no layout."""
MOST_NODES_WHOLE = 10_000
BOXES_OF_FIRST, BOXES_OF_LATER = 3000, 600
"""How much of a model that is not held whole goes into each view of a state."""


def pack(
    states: Sequence[tuple[Diff, Colouring | None]],
    clean: Callable[[str], str] = str,
    sampled: SampleShapes | None = None,
) -> str:
    """The states for `mountOffline`, as gzip in base64. What they have in common is stored once."""
    store = _JsonStore()
    packed: dict[Hashable, int] = {}
    numbers = []
    for diff, colouring in states:
        identity = diff.before, diff.after, id(colouring or None)  # A switch that matches nothing adds none.
        if identity not in packed:
            packed[identity] = store.keep(
                _StatePacker(Answers(diff, colouring, sampled), store, not packed).pack()
            )
        numbers.append(packed[identity])
    text = f'{{"states":{numbers},"store":[{",".join(store.texts)}]}}'
    return base64.b64encode(gzip.compress(clean(text).encode(), 6, mtime=0)).decode()


def _pages_to_pack(tree: PageTree, room: int | None) -> list[Page]:
    """Pages with about `room` boxes in all: first those on the way to a change, then from the top down."""
    if room is None:
        return list(tree.pages.values())
    held: dict[Page, None] = {}
    homes = dict.fromkeys(tree.page_of[ids[0]] for ids in tree.changes)
    for wanted in (*homes, *tree.pages.values()):
        if room > 0:
            room -= sum(len(page.parts) for page in wanted.trail() if page not in held)
            held |= dict.fromkeys(wanted.trail())
    return list(held)


class _JsonStore:
    """Distinct JSON values, each known by its number."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.known: dict[Hashable, int] = {}
        """The numbers of values that are slow to make, by what they are made from."""
        self._encode = json.JSONEncoder(separators=(",", ":")).encode

    def keep(self, value: object) -> int:
        return self.texts.setdefault(self._encode(value), len(self.texts))


class _StatePacker:
    """Puts the answers about one diff in the store, drawing no page that the store already has."""

    def __init__(self, answers: Answers, store: _JsonStore, is_first: bool) -> None:
        self.answers, self.store = answers, store
        self.records = Records(answers.diff, answers.colouring, MOST_VALUES, answers.sampled)
        self.kept: dict[str, dict[str, int]] = {side: {} for side in self.records.tree.sides}
        """For each side, its records' numbers by id."""
        self.differing: set[str] = set()
        """The ids whose name or type is not the same in both models."""
        size = max(len(answers.diff.before.by_name), len(answers.diff.after.by_name))
        self.views = VIEWS if is_first or size <= MOST_NODES_LAID_OUT_THRICE else ("diff", "side-by-side")
        self.room = None if size <= MOST_NODES_WHOLE else BOXES_OF_FIRST if is_first else BOXES_OF_LATER
        self.pages = {view: _pages_to_pack(page_tree(answers.diff, view), self.room) for view in self.views}
        parts = (part for pages in self.pages.values() for page in pages for part in page.parts)
        shown = {part.id for part in parts if isinstance(part, Item)}
        self.items = [i for i in with_bodies(self.records.tree.main.items) if not self.room or i.id in shown]
        self.contents = {item.id: self._content(item) for item in self.items}

    def pack(self) -> dict[str, Any]:
        keep = self.store.keep
        return {
            "pictures": {view: self._pictures(view) for view in self.views},
            "changes": {view: keep(self.answers.changes(view)) for view in self.views},
            "records": {side: list(kept.values()) for side, kept in self.kept.items()},
            "index": {side: list(map(keep, self.records.index(side, self.items))) for side in self.kept},
            "summary": keep(self.answers.summary()),
        }

    def _content(self, item: Item) -> tuple[bool, tuple[int | None, ...]]:
        """Whether an item is drawn alike in every view, and the records that say all that is drawn of it."""
        keys = self._keep_records(item.id)
        error = self.records.errors.get(item.name)
        alike = all(len(edge.sides) == len(self.kept) for edge in item.incoming + item.outgoing)
        alike = alike and not item.mark and self.differing.isdisjoint(keys)
        alike = alike and (error is None or max(error.introduced, error.carried) <= 1)
        alike = alike and not (self.records.measure and len(self.kept) > 1)
        sides = ["after"] if alike else self.kept
        return alike, tuple(self.kept[side].get(key) for side in sides for key in keys)

    def _keep_records(self, key: str) -> list[str]:
        """Keep an id's records and those that they refer to, and return all those ids."""
        records = {side: record for side in self.kept if (record := self.records.get(key, side))}
        if (
            len(
                {
                    (record.get("name"), record.get("type"), record.get("on_sample"))
                    for record in records.values()
                }
            )
            > 1
        ):
            self.differing.add(key)
        keys = [key]
        for side, record in records.items():
            self.kept[side][key] = self.store.keep(record)
            related = [tensor for _, tensor in record.get("inputs", []) + record.get("outputs", [])]
            for other in related + ([record["manual"]] if "manual" in record else []):
                keys.append(other)
                if other not in self.kept[side]:
                    self._keep_records(other)
            if values := record.get("values"):
                identity: Hashable = values, frozenset(self.records.weights(key).items())
                if identity not in self.store.known:
                    self.store.known[identity] = self.store.keep(self.records.get(values, side))
                self.kept[side][values] = self.store.known[identity]
        return list(dict.fromkeys(keys))

    def _pictures(self, view: str) -> dict[str, int]:
        keep, known = self.store.keep, self.store.known

        def identity(page: Page) -> Hashable:
            if self.room and any(isinstance(part, Page) for part in page.parts):  # Its groups lack records.
                return page, view, self.records.measure
            contents = tuple(self.contents.get(item.id, (False, item)) for item in with_bodies(page.items))
            seen_as = None if all(alike for alike, _ in contents) else (view, self.answers.diff.before)
            trail = tuple((step.key, step.title) for step in page.trail())
            return seen_as, trail, contents, self.records.measure

        identities = {page.key: identity(page) for page in self.pages[view]}
        new = [key for key in identities if identities[key] not in known]
        with ThreadPoolExecutor(2) as pool:  # One page is composed while Graphviz lays out another.
            for key, drawn in zip(new, pool.map(partial(self.answers.picture, view), new), strict=True):
                assert drawn is not None
                panes = [list(map(keep, svg.split("\n"))) for svg in dict.fromkeys(drawn["panes"])]
                known[identities[key]] = keep(drawn | {"panes": panes, "plan": keep(drawn["plan"])})
        return {key: known[identities[key]] for key in identities}
