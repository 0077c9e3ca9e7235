"""Every answer that the viewer can need, worked out beforehand for a page that has no kernel."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from mowork.draw import VIEWS
from mowork.draw.atlas import Page, atlas_of
from mowork.draw.cards import within
from mowork.draw.flow import weight
from mowork.draw.paint import Errors
from mowork.graph.snapshot import building
from mowork.ui.viewer.answers import Answers
from mowork.ui.viewer.records import Records

if TYPE_CHECKING:
    from mowork.analysis.diff import Diff

MOST_VALUES = 2**18


def pack(states: Sequence[tuple[Diff, Errors | None]]) -> str:
    """The states for `mountOffline`, as gzip in base64. What they have in common is stored once."""
    packer = _Packer()
    with building():
        packed = json.dumps([packer.state(Answers(diff, errors)) for diff, errors in states])
    text = f'{{"store":[{",".join(packer.store)}],"states":{packed}}}'
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


class _Packer:
    def __init__(self) -> None:
        self.store: dict[str, int] = {}
        self._encode = json.JSONEncoder(separators=(",", ":")).encode
        self._pictures: dict[Hashable, int] = {}
        self._statistics: dict[Hashable, int] = {}

    def keep(self, value: object) -> int:
        return self.store.setdefault(self._encode(value), len(self.store))

    def state(self, answers: Answers) -> dict[str, Any]:
        records = Records(answers.diff, answers.errors, MOST_VALUES)
        index = list(records.index())
        kept: dict[str, int] = {}
        # A box is drawn from what its record and its tensors' records say, so these tell if it changed.
        looks = {row[0]: self._gather(row[0], records, kept) for row in index}
        return {
            "pictures": {view: self._view(answers, view, looks) for view in VIEWS},
            "changes": {view: self.keep(answers.changes(view)) for view in VIEWS},
            "records": list(kept.values()),
            "index": [self.keep(row) for row in index],
            "summary": self.keep(answers.summary()),
        }

    def _gather(self, key: str, records: Records, kept: dict[str, int]) -> int:
        """Keep a record and those that it refers to. Returns a fingerprint of them."""
        record = records.get(key) or {"id": key}
        kept[key] = self.keep(record)
        related = [tensor for _, tensor in record.get("inputs", []) + record.get("outputs", [])]
        related += [record["manual"]] if "manual" in record else []
        for other in related:
            if other not in kept:
                self._gather(other, records, kept)
        if (values := record.get("values")) and values not in kept:
            side, value = records.value(key)
            identity = (values, id(value and weight(records.models[side], value)))
            if identity not in self._statistics:
                self._statistics[identity] = self.keep(records.get(values))
            kept[values] = self._statistics[identity]
        return hash((kept[key], *(kept[other] for other in related)))

    def _view(self, answers: Answers, view: str, looks: dict[str, int]) -> dict[str, int]:
        atlas = atlas_of(answers.diff, view)

        def picture(page: Page) -> int:
            content = tuple(looks.get(item.id, item) for item in within(page.items))
            trail = tuple((step.key, step.title) for step in page.trail())
            identity = (view, atlas.sides, answers.diff.before, trail, content)
            if identity not in self._pictures:
                drawn = answers.picture(view, page.key)
                assert drawn is not None
                shared = {
                    "panes": [self.keep(svg) for svg in drawn["panes"]],
                    "plan": self.keep(drawn["plan"]),
                }
                self._pictures[identity] = self.keep(drawn | shared)
            return self._pictures[identity]

        return {key: picture(page) for key, page in atlas.pages.items()}
