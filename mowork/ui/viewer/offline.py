"""Every answer that the viewer can need, worked out beforehand for a page that has no kernel."""

import base64
import gzip
import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw import VIEWS
from mowork.draw.cards import with_bodies
from mowork.draw.looks import Colouring
from mowork.draw.measure import Measure
from mowork.draw.overlay import Item
from mowork.draw.pages import Page, PageTree, page_tree
from mowork.draw.scene import scene_of
from mowork.runtime import check_stop
from mowork.runtime.threads import threads
from mowork.ui.viewer.answers import Answers
from mowork.ui.viewer.records import Records, colour_facts, weight_statistics

MOST_VALUES = 2**18
MOST_NODES_LAID_OUT_THRICE = 1000
"""Beyond, a later state's views before and after are the panes of its side by side, and need no layout."""
MOST_NODES_WHOLE = 10_000
BOXES_OF_FIRST, BOXES_OF_LATER = 3000, 600
"""How much of a model that is not held whole goes into each view of a state."""
_MOST_NODES_FOR_ONE_WORKER = 2000
"""A second Graphviz worker takes longer to start than it would save."""


def pack(
    diffs: Sequence[Diff],
    colourings: Callable[[], Sequence[Colouring | None]] | None = None,
    clean: Callable[[str], str] = str,
    sampled: SampleShapes | None = None,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> str:
    """A state of `mountOffline` for each diff. What they have in common is stored once.

    `colourings` gives one for each. It is asked late, so it may still be at work. `clean` edits each JSON text.
    """
    store, layouts, claimed = _Store(), [], set[Hashable]()
    described: dict[Hashable, _PackedDiff] = {}
    with threads(1 if _size(diffs[0]) <= _MOST_NODES_FOR_ONE_WORKER else 2) as start:
        for done, diff in enumerate(diffs):
            progress(done, 2 * len(diffs))
            if (diff.before, diff.after) not in described:
                pages = _pages_by_view(diff, is_first=not done)
                described[diff.before, diff.after] = packed = _PackedDiff(diff, sampled, store, pages)
                for view, held in pages.items():  # Graphviz works on these while the next diff is described.
                    identities = {page: packed.identity(view, page) for page in held}
                    new = [page for page in held if identities[page] not in claimed]
                    claimed.update(identities.values())
                    if view != "side-by-side":  # That has the diff's layout.
                        layouts.append(start(_lay_out, page_tree(diff, view), new))
        colours = colourings() if colourings else [None] * len(diffs)
        for wait in layouts:
            wait()
    states, numbers = list[int](), dict[Hashable, int]()
    for diff, colouring in zip(diffs, colours, strict=True):
        progress(len(diffs) + len(states), 2 * len(diffs))
        packed = described[diff.before, diff.after]
        key = packed, id(colouring or None)
        if key not in numbers:  # A switch that matches nothing adds none.
            numbers[key] = store.keep(_state(packed, colouring, is_first=not states))
        states.append(numbers[key])
    return compressed(f'{{"states":{states},"store":[{",".join(map(clean, store.texts))}]}}')


def compressed(text: str) -> str:
    """As gzip in base64."""
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _size(diff: Diff) -> int:
    return max(len(diff.before.by_name), len(diff.after.by_name))


def _pages_by_view(diff: Diff, is_first: bool) -> dict[str, list[Page]]:
    """Those that a state holds."""
    views = VIEWS if is_first or _size(diff) <= MOST_NODES_LAID_OUT_THRICE else ("diff", "side-by-side")
    if _size(diff) <= MOST_NODES_WHOLE:
        return {view: list(page_tree(diff, view).pages.values()) for view in views}
    room = BOXES_OF_FIRST if is_first else BOXES_OF_LATER
    return {view: _pages_within(page_tree(diff, view), room) for view in views}


def _pages_within(tree: PageTree, room: int) -> list[Page]:
    """Pages with about `room` boxes in all: first those on the way to a change, then from the top down."""
    held: dict[Page, None] = {}
    homes = dict.fromkeys(tree.page_of[ids[0]] for ids in tree.changes)
    for wanted in (*homes, *tree.pages.values()):
        if room > 0:
            room -= sum(len(page.parts) for page in wanted.trail() if page not in held)
            held |= dict.fromkeys(wanted.trail())
    return list(held)


class _Store:
    """Distinct JSON values, each known by its number, and what else the states share."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.pictures: dict[Hashable, int] = {}
        """Their numbers, by `_PackedDiff.identity`."""
        self.statistics: dict[object, dict[str, Any]] = {}
        """By the weights that they describe."""
        self._lines: dict[str, int] = {}
        self._encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

    def keep(self, value: object) -> int:
        return self.texts.setdefault(self._encode(value), len(self.texts))

    def keep_lines(self, text: str) -> list[int]:
        """Most lines of a picture are in other pictures too."""
        lines, known = text.split("\n"), self._lines
        known |= {line: self.keep(line) for line in lines if line not in known}
        return list(map(known.__getitem__, lines))


class _PackedDiff:
    """One diff's records and search index, in the store. All its colourings share them."""

    def __init__(
        self, diff: Diff, sampled: SampleShapes | None, store: _Store, pages: dict[str, list[Page]]
    ) -> None:
        self.diff, self.store, self.is_whole = diff, store, _size(diff) <= MOST_NODES_WHOLE
        self.records = records = Records(diff, sampled)
        self.sides = records.tree.sides
        self.numbers: dict[str, dict[str, int]] = {side: {} for side in self.sides}
        """For each side, its records' numbers by id."""
        self._differing: set[str] = set()
        """The ids whose name or type is not the same in both models."""
        self.items = list(with_bodies(records.tree.main.items))
        if not self.is_whole:
            parts = (part for held in pages.values() for page in held for part in page.parts)
            shown = {part.id for part in parts if isinstance(part, Item)}
            self.items = [item for item in self.items if item.id in shown]
        self.contents = {item.id: self._content(item) for item in self.items}
        self.fields = {
            "records": store.keep({side: list(kept.values()) for side, kept in self.numbers.items()}),
            "index": store.keep({s: list(map(store.keep, records.index(s, self.items))) for s in self.sides}),
        }

    def identity(self, view: str, page: Page, colouring: Colouring | None = None) -> Hashable:
        """Equal for pages that are drawn alike, also across diffs."""
        if isinstance(colouring, Measure):
            return page, view if len(self.sides) > 1 else None, colouring
        items = list(with_bodies(page.items))
        errors = [(item.id, e) for item in items if (e := colouring.get(item.name))] if colouring else []
        shown = tuple((key, error) for key, error in errors if max(error.introduced, error.carried) > 1)
        if not self.is_whole and any(isinstance(part, Page) for part in page.parts):
            return page, view, shown  # Its groups lack records.
        contents = tuple(self.contents.get(item.id, (False, item)) for item in items)
        is_alike = not shown and all(alike for alike, _ in contents)
        trail = tuple((step.key, step.title) for step in page.trail())
        return None if is_alike else (view, self.diff.before), trail, contents, shown

    def _content(self, item: Item) -> tuple[bool, tuple[int | None, ...]]:
        """Whether an item is drawn alike in every view, and the records that say all that is drawn of it."""
        check_stop()
        keys = self._keep_with_related(item.id)
        alike = all(len(edge.sides) == len(self.sides) for edge in item.incoming + item.outgoing)
        alike = alike and not item.mark and self._differing.isdisjoint(keys)
        sides = ["after"] if alike else self.sides
        return alike, tuple(self.numbers[side].get(key) for side in sides for key in keys)

    def _keep_with_related(self, key: str) -> list[str]:
        """Keep an id's records and those that they refer to, and return all those ids."""
        records = self.records.by_side(key, self.sides)
        if (
            len({(each.get("name"), each.get("type"), each.get("on_sample")) for each in records.values()})
            > 1
        ):
            self._differing.add(key)
        keys, kept, number = [key], None, 0
        for side, record in records.items():
            if record != kept:  # Comparing is far quicker than encoding.
                kept, number = record, self.store.keep(record)
            self.numbers[side][key] = number
            related = [tensor for _, tensor in record.get("inputs", []) + record.get("outputs", [])]
            for other in related + ([record["manual"]] if "manual" in record else []):
                keys.append(other)
                if other not in self.numbers[side]:
                    self._keep_with_related(other)
            if values := record.get("values"):
                self.numbers[side][values] = self.store.keep({"id": values} | self._statistics(key))
        return list(dict.fromkeys(keys))

    def _statistics(self, key: str) -> dict[str, Any]:
        weights, known = self.records.weights(key), self.store.statistics
        if (distinct := tuple(dict.fromkeys(weights.values()))) not in known:
            known[distinct] = weight_statistics(weights, MOST_VALUES)
        return known[distinct]


def _lay_out(tree: PageTree, pages: list[Page]) -> None:
    """Each page keeps its scene, which nearly every colouring then uses."""
    for page in pages:
        check_stop()
        scene_of(tree, page)


def _state(packed: _PackedDiff, colouring: Colouring | None, is_first: bool) -> dict[str, Any]:
    answers, keep = Answers(packed.diff, colouring, packed.records.sampled), packed.store.keep
    pages = _pages_by_view(packed.diff, is_first)
    return packed.fields | {
        "pictures": {
            view: {p.key: _picture(packed, answers, view, p) for p in pages[view]} for view in pages
        },
        "changes": {view: keep(answers.changes(view)) for view in pages},
        "facts": {side: _colour_facts(packed, colouring, side) for side in packed.sides},
        "summary": keep(answers.summary()),
    }


def _picture(packed: _PackedDiff, answers: Answers, view: str, page: Page) -> int:
    store, identity = packed.store, packed.identity(view, page, answers.colouring)
    if identity not in store.pictures:
        check_stop()
        drawn = answers.picture(view, page.key)
        assert drawn is not None
        panes = list(map(store.keep_lines, dict.fromkeys(drawn["panes"])))
        store.pictures[identity] = store.keep(drawn | {"panes": panes, "plan": store.keep(drawn["plan"])})
    return store.pictures[identity]


def _colour_facts(packed: _PackedDiff, colouring: Colouring | None, side: str) -> dict[str, list[list[str]]]:
    keys = [item.id for item in packed.items if item.kind == "node"] if colouring else []
    names = {key: node.name for key in keys if (node := packed.records.ids.parts(key).get(side))}
    return {key: facts for key, node in names.items() if (facts := colour_facts(colouring, side, node))}
