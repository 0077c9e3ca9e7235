"""Gathering the loose nodes between modules, so that the path of the data stands out."""

from mowork.draw.overlay import Item
from mowork.draw.palette import family
from mowork.graph import is_op

MOST_LOOSE = 12
"""This many nodes of glue do not yet hide the modules, and only arithmetic on sizes is gathered."""
MOST_VALUES = 1024
"""A node with a larger weight, such as an embedding, is a layer."""


class Glue(list[Item]):
    """Nodes that only prepare what the same boxes read."""

    @property
    def title(self) -> str:
        return "Glue" if any(item.holds_data for item in self) else "Sizes and constants"

    @property
    def is_preprocessing(self) -> bool:
        """Whether it works on the inputs' values, and on nothing that another box computes."""
        members = set(self)
        sources = {edge.source for item in self for edge in item.incoming} - members
        return any(item.holds_data for item in self) and all(item.kind == "input" for item in sources)


def gather_glue(parts: list[list[Item]], ordered: list[Item], most_parts: int) -> list[list[Item]]:
    """Nothing is gathered where more than `most_parts` would remain: that takes quadratic memory, in vain."""
    loose = {part[0] for part in parts if len(part) == 1 and _is_glue(part[0])}
    if len(loose) <= MOST_LOOSE:
        loose = {item for item in loose if not item.holds_data}
    kept = [part for part in parts if part[0] not in loose]
    return [*kept, *map(Glue, gather_between(kept, ordered))] if loose and len(kept) <= most_parts else parts


def gather_between(kept: list[list[Item]], ordered: list[Item]) -> list[list[Item]]:
    """The other items, by the kept parts that they lead to. So no edge has to point upwards."""
    bit = {item: 1 << index for index, part in enumerate(kept) for item in part}
    leads_to: dict[Item, int] = {}
    gathered: dict[int, list[Item]] = {}
    for item in reversed(ordered):
        boxes = bit.get(item, 0)
        for edge in item.outgoing:
            boxes |= leads_to.get(edge.target, 0)
        leads_to[item] = boxes
        if item not in bit:
            gathered.setdefault(boxes, []).append(item)
    return [part[::-1] for part in gathered.values()]


def _is_glue(item: Item) -> bool:
    """Anything but layers, pools, the choice of boxes, custom operators, bodies and changes."""
    if item.kind != "node" or item.mark or item.bodies:
        return False
    node = item.latest
    does_work = family(node.op_type) in ("layer", "normalization") or node.op_type.endswith("Pool")
    weights = (value.const_value for value in node.inputs if value is not None)
    does_work = does_work or any(weight is not None and weight.size > MOST_VALUES for weight in weights)
    return not item.holds_data or not (does_work or node.domain or is_op(node, "NonMaxSuppression", "TopK"))
