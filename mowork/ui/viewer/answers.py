"""What the JavaScript may ask about a diff. Every answer is plain JSON."""

import base64
from typing import Any

from mowork.analysis.diff.diff import Diff
from mowork.analysis.numeric.sample_shapes import SampleShapes
from mowork.draw import render
from mowork.draw.legend import legend
from mowork.draw.looks import Colouring, coloured_scene
from mowork.draw.pages import MAIN, page_tree
from mowork.draw.paint import panes
from mowork.draw.scene import Arrow, SceneBox
from mowork.draw.svg import to_svg
from mowork.ui.viewer.assets import VARIABLES
from mowork.ui.viewer.records import Records
from mowork.ui.viewer.summary import summarise

QUESTIONS = ("picture", "changes", "locate", "records", "index", "summary", "file")


class Answers:
    def __init__(self, diff: Diff, colouring: Colouring | None, sampled: SampleShapes | None = None) -> None:
        self.diff, self.colouring, self.sampled = diff, colouring, sampled

    def picture(self, view: str, key: str) -> dict[str, Any] | None:
        tree = page_tree(self.diff, view)
        if (page := tree.main if key == MAIN else tree.pages.get(key)) is None:
            return None
        scene = coloured_scene(tree, page, self.colouring)
        painted = panes(tree, page, view, self.colouring, self.sampled)
        explained = legend({mark for pane in painted for mark in pane.marks}, painted[0].scale)
        return {
            "trail": [{"key": step.key, "title": step.title} for step in page.trail()],
            "panes": [to_svg(pane, VARIABLES) for pane in painted],
            "legend": explained and to_svg(explained, VARIABLES),
            "plan": {
                "width": round(scene.layout.width),
                "height": round(scene.layout.height),
                "boxes": [_box(box, *at) for box, at in zip(scene.boxes, scene.layout.centres, strict=True)],
                "edges": list(map(_edge, scene.arrows)),
            },
        }

    def changes(self, view: str) -> list[list[str]]:
        return page_tree(self.diff, view).changes

    def locate(self, view: str, ids: list[str]) -> dict[str, str]:
        """For each id that the view has, the key of its page."""
        page_of = page_tree(self.diff, view).page_of
        return {each: page_of[each].key for each in ids if each in page_of}

    def records(self, ids: list[str], side: str) -> list[dict[str, Any] | None]:
        records = Records(self.diff, self.sampled)
        return [records.get(key, side, self.colouring) for key in ids]

    def index(self, side: str) -> list[list[str]]:
        return list(Records(self.diff).index(side))

    def summary(self) -> dict[str, Any]:
        return summarise(self.diff)

    def file(self, view: str, key: str, format: str, theme: str) -> str:
        data = render(
            self.diff,
            view=view,
            format=format,
            colouring=self.colouring,
            at=key,
            theme=theme,
            sampled=self.sampled,
        )
        return base64.b64encode(data).decode()


def _edge(arrow: Arrow) -> dict[str, Any]:
    edge = {"ids": arrow.tensors, "tail": arrow.tail, "head": arrow.head}
    return edge if arrow.is_data else edge | {"auxiliary": True}


def _box(box: SceneBox, x: float, y: float) -> dict[str, Any]:
    width, height = box.size
    rows = {
        side: [
            {"page": row.page.key} if row.page else row.tensor and {"id": row.tensor}
            for row in card.rows + card.copies
        ]
        for side, card in box.cards.items()
    }
    optional = {
        "page": box.page and box.page.key,
        "mark": box.mark or (box.changes_inside and "changed"),
        "rows": any(map(any, rows.values())) and rows,
    }
    place = {"x": round(x), "y": round(y), "width": width, "height": height}
    return {"id": box.id, "kind": box.kind} | place | {key: value for key, value in optional.items() if value}
