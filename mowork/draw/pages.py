"""A model of any size as pages, each small enough to draw: the main graph, its groups, its bodies."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from mowork.analysis.diff.diff import Diff
from mowork.draw.glue import Glue
from mowork.draw.grouping import Part, divide
from mowork.draw.ids import SIDES, DiffIds
from mowork.draw.overlay import Item, Overlay, OverlayBuilder
from mowork.draw.scopes import Scopes, common, find_scopes
from mowork.draw.wording import shorten
from mowork.errors import unknown
from mowork.graph import reachable
from mowork.graph.scopes import Scope

VIEWS = ("diff", "before", "after", "side-by-side")
MAIN = "main"


@dataclass(eq=False)
class Page:
    key: str
    title: str
    parent: Page | None
    items: Part
    scope: Scope = ()
    is_block: bool = False
    """Whether it is a module or a stretch that may repeat, and not gathered glue."""
    parts: list[Item | Page] = field(default_factory=list)
    repeats: list[list[Page]] | None = None
    scenes: dict[Any, Any] = field(default_factory=dict)
    """Where `scene_of` keeps the page once it is laid out, by the copies that it shows as one."""

    def trail(self) -> list[Page]:
        pages = [self]
        while pages[-1].parent:
            pages.append(pages[-1].parent)
        return pages[::-1]


class PageTree:
    """All the pages of one view of a diff. Only the main page is divided until another is asked for."""

    def __init__(self, ids: DiffIds, sides: tuple[str, ...]) -> None:
        self.ids, self.sides = ids, sides
        self._pages: dict[str, Page] = {}
        self._page_of: dict[str, Page] = {}
        self.bodies: dict[Overlay, Page] = {}
        overlay = OverlayBuilder(ids, sides).main()
        self.main = Page(MAIN, ids.models[sides[-1]].source.title, None, overlay.items)
        self.changes = _changes(overlay, ids.matches)
        self._undivided = deque(self._fill(self.main, find_scopes(overlay.items)))
        self._dividing = threading.Lock()

    @property
    def pages(self) -> dict[str, Page]:
        self.divide_all()
        return self._pages

    @property
    def page_of(self) -> dict[str, Page]:
        """For an item's id, the page on which it has a box of its own."""
        self.divide_all()
        return self._page_of

    def divide_all(self) -> None:
        with self._dividing:
            while self._undivided:
                # A page leaves the queue only once it is divided, as a Stop may come in between.
                self._undivided += self._fill(*self._undivided[0])
                self._undivided.popleft()

    def find(self, place: str) -> Page:
        """The page that a group's name, a body's owner or any other node's name stands for."""
        if place == MAIN:
            return self.main
        if place in self.pages:
            return self.pages[place]
        for key in (f"node:{place}", f"old-node:{place}"):
            if page := self.page_of.get(key):
                item = next(item for item in page.items if item.id == key)
                return self.bodies[item.bodies[0][1]] if item.bodies else page
        groups: dict[str, Page] = {}
        for page in self.pages.values():
            groups.setdefault("/".join(page.scope) or page.title, page)
            groups.setdefault(page.title, page)
        if place.strip("/") not in groups:
            raise unknown("group or node", place, [*groups, *(key.partition(":")[2] for key in self.page_of)])
        return groups[place.strip("/")]

    def _fill(self, page: Page, scopes: Scopes) -> Iterator[tuple[Page, Scopes]]:
        """Divide a page, and yield the pages that open from it."""
        self._pages[page.key] = page
        for part in divide(page.items, scopes, fold=len(self.sides) == 2, is_top=page is self.main):
            item = part[0]
            if len(part) > 1:
                scope = common(scopes[member] for member in part)
                title = _title(part, scope[len(page.scope) :], len(scope), scopes)
                if isinstance(part, Glue):
                    title, scope = part.title, ()
                group = Page(
                    f"{len(part)} from {item.id}", title, page, part, scope, not isinstance(part, Glue)
                )
                page.parts.append(group)
                yield group, scopes
                continue
            page.parts.append(item)
            self._page_of[item.id] = page
            for label, overlay in item.bodies:
                if overlay not in self.bodies:
                    title = f"{item.latest.op_type} {label}"
                    self.bodies[overlay] = Page(f"{label} of {item.id}", title, page, overlay.items)
                    yield self.bodies[overlay], find_scopes(overlay.items)


def _title(part: Part, own: Scope, depth: int, scopes: Scopes) -> str:
    """A module's name; for any other group, its first and last members."""
    if own:
        return "/".join(own)
    modules = list(dict.fromkeys(scopes[item][depth] for item in part if len(scopes[item]) > depth))
    names = modules if len(modules) > 1 else [item.name.rpartition("/")[2] for item in (part[0], part[-1])]
    return f"{shorten(names[0], 22)} … {shorten(names[-1], 22)}"


def _changes(overlay: Overlay, matches: Mapping[str, object]) -> list[list[str]]:
    """The ids in each change, from the top down. One match is one change, so that their counts agree."""
    found: dict[object, list[str]] = defaultdict(list)
    for place in _places(overlay, set()):
        # What no edit names, such as a changed output, goes with a match beside it.
        first = next((matches[key] for key in place if key in matches), place[0])
        for key in place:
            found[matches.get(key, first)].append(key)
    return list(found.values())


def _places(overlay: Overlay, visited: set[Overlay]) -> Iterator[list[str]]:
    """The ids in each place that changed, from the top down. Neighbours and replacements count as one."""
    visited.add(overlay)
    waiting = {item for item in overlay.items if item.mark}
    for item in overlay.items:
        if item in waiting:
            place = list(reachable([item], lambda member: filter(waiting.__contains__, _neighbours(member))))
            waiting.difference_update(place)
            yield [member.id for member in place]
        if item.holds_changes and item.mark in ("", "changed"):
            for _, body in item.bodies:
                if body not in visited:
                    yield from _places(body, visited)


def _neighbours(item: Item) -> list[Item]:
    """What it reads, what reads it, and what may stand in its place in the other model."""
    near = [edge.source for edge in item.incoming] + [edge.target for edge in item.outgoing]
    rivals = (rival for edge in item.outgoing[:4] for rival in edge.target.incoming[:8])
    return near + [rival.source for rival in rivals if len(rival.sides) == 1]


_trees: WeakKeyDictionary[Diff, dict[tuple[str, ...], PageTree]] = WeakKeyDictionary()
_making = threading.Lock()


def page_tree(diff: Diff, view: str) -> PageTree:
    """Side by side uses the diff's pages and layout, so that a node lies at the same spot in both panes."""
    if view not in VIEWS:
        raise unknown("view", view, VIEWS)
    sides = ("after",) if diff.before is diff.after else (view,) if view in SIDES else SIDES
    with _making:
        made = _trees.setdefault(diff, {})
        if sides not in made:
            made[sides] = PageTree(next(iter(made.values())).ids if made else DiffIds(diff), sides)
        return made[sides]
