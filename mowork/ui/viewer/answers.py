"""What the JavaScript may ask about a diff. Every answer is plain JSON."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

from mowork.draw import render
from mowork.draw.pages import Page, page_tree
from mowork.draw.paint import Errors, panes
from mowork.draw.scene import Box, scene_of
from mowork.draw.svg import to_svg
from mowork.ui.viewer.assets import VARIABLES
from mowork.ui.viewer.records import Records
from mowork.ui.viewer.summary import summarise

if TYPE_CHECKING:
    from mowork.analysis.diff.diff import Diff

QUESTIONS = ("picture", "changes", "locate", "records", "index", "summary", "file")


class Answers:
    def __init__(self, diff: Diff, errors: Errors | None) -> None:
        self.diff, self.errors = diff, errors

    def picture(self, view: str, key: str) -> dict[str, Any] | None:
        tree = page_tree(self.diff, view)
        if (page := tree.pages.get(key)) is None:
            return None
        scene = scene_of(tree, page)
        return {
            "trail": [_crumb(step) for step in page.trail()],
            "panes": [to_svg(pane, VARIABLES) for pane in panes(tree, page, view, self.errors)],
            "plan": {
                "width": round(scene.layout.width),
                "height": round(scene.layout.height),
                "boxes": [_box(box, *at) for box, at in zip(scene.boxes, scene.layout.centres, strict=True)],
                "edges": [{"id": edge.tensor, "tail": edge.tail, "head": edge.head} for edge in scene.arrows],
            },
        }

    def changes(self, view: str) -> list[list[str]]:
        return page_tree(self.diff, view).changes

    def locate(self, view: str, ids: list[str]) -> dict[str, str]:
        """For each id that the view has, the key of its page."""
        home = page_tree(self.diff, view).home
        return {each: home[each].key for each in ids if each in home}

    def records(self, ids: list[str]) -> list[dict[str, Any] | None]:
        return list(map(Records(self.diff, self.errors).get, ids))

    def index(self) -> list[list[str]]:
        return list(Records(self.diff, self.errors).index())

    def summary(self) -> dict[str, Any]:
        return summarise(self.diff)

    def file(self, view: str, key: str, format: str) -> str:
        data = render(self.diff, view=view, format=format, errors=self.errors, at=key)
        return base64.b64encode(data).decode()


def _crumb(page: Page) -> dict[str, str]:
    return {"key": page.key, "title": page.title}


def _box(box: Box, x: float, y: float) -> dict[str, Any]:
    width, height = box.size
    described = {
        "id": box.id,
        "kind": box.kind,
        "x": round(x),
        "y": round(y),
        "width": width,
        "height": height,
    }
    if box.page:
        described["page"] = box.page.key
    if mark := box.mark or ("changed" if box.changes_inside else ""):
        described["mark"] = mark
    for side, card in box.cards.items():
        links = [
            {"page": row.page.key} if row.page else row.tensor and {"id": row.tensor} for row in card.rows
        ]
        if any(links) and links != described.get("rows"):
            described["rows" if "rows" not in described else f"rows-{side}"] = links
    return described
