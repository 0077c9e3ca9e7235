"""Dividing a graph's items into few enough boxes for one picture. A part of several items is a group."""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate, groupby
from math import ceil

from mowork.draw.glue import Glue, gather_between, gather_glue
from mowork.draw.overlay import Item
from mowork.draw.palette import family
from mowork.draw.scopes import Scopes, common
from mowork.runtime import check_stop

MOST_PARTS = 182
MOST_EDGES = 300
MOST_ENDS = 24
MOST_STRETCHES = 24
SMALLEST_GROUP = 4
SMALLEST_AT_INPUT = 16
FOLD_ABOVE = 48
"""A diff of fewer boxes than this is shown whole."""
OUTLINE_ABOVE = 80
"""A model with more nodes than this opens as its modules or blocks, if it has any."""
MOST_IN_OUTLINE = 18

Part = list[Item]


def divide(items: Part, scopes: Scopes, fold: bool, is_top: bool) -> list[Part]:
    """The first division that keeps to the budgets. With `fold`, try to show the changes and fold the rest."""
    ends = [item for item in items if item.kind != "node"]
    ends = ends if len(ends) <= MOST_ENDS else []
    inner = [item for item in items if item.kind == "node"] if ends else items

    modules = cache(lambda: _by_scope(inner, scopes))

    def choices() -> Iterator[list[Part]]:
        changes = [item for item in items if item.differs]
        in_context = []
        if fold and 0 < len(changes) <= MOST_PARTS and len(items) > FOLD_ABOVE:
            in_context = [_around(changes, steps, inner, scopes) for steps in (2, 1)]
        is_large = is_top and len(inner) > OUTLINE_ABOVE
        if is_large and (not in_context or len(in_context[-1]) > OUTLINE_ABOVE):
            outline = _outline(items, inner, modules(), scopes)
            # Changes are shown one by one, unless the blocks that hold them repeat.
            if not in_context or any(_is_changed(run[0]) for run in _runs(outline) if len(run) > 1):
                yield outline
        yield from in_context
        if len(inner) <= MOST_PARTS:
            yield [[item] for item in inner]
        yield _with_glue(modules(), items)
        yield _by_topology(modules())
        yield _by_topology([[item] for item in inner])

    position = {item: index for index, item in enumerate(items)}
    for choice in choices():
        check_stop()
        parts = choice + [[end] for end in ends]
        if _fits(parts):
            break
    for part in parts:
        part.sort(key=position.__getitem__)
    return sorted(parts, key=lambda part: position[part[-1]])


def _fits(parts: list[Part]) -> bool:
    if len(parts) > MOST_PARTS or (len(parts) == 1 and len(parts[0]) > 1):
        return False
    return len(set(_edges_between(parts))) <= MOST_EDGES


def _edges_between(parts: list[Part]) -> Iterator[tuple[int, int]]:
    owner = {item: index for index, part in enumerate(parts) for item in part}
    pairs = ((tail, owner.get(edge.target, tail)) for item, tail in owner.items() for edge in item.outgoing)
    return ((tail, head) for tail, head in pairs if tail != head)


def _without_small_groups(parts: list[Part]) -> list[Part]:
    """A tiny group hides more than it saves. So does a small one at an input: it is the preprocessing."""
    kept = []
    for part in parts:
        if len(part) == 1:
            kept.append(part)
            continue
        at_input = any(
            edge.source.kind == "input" for item in part[:SMALLEST_AT_INPUT] for edge in item.incoming
        )
        smallest = SMALLEST_AT_INPUT if at_input else SMALLEST_GROUP
        kept += [part] if len(part) >= smallest else [[item] for item in part]
    return kept


def _with_glue(parts: list[Part], items: Part) -> list[Part]:
    if all(len(part) == 1 for part in parts):
        return parts
    placed = {item for part in parts for item in part}
    gathered = gather_glue(parts + [[item] for item in items if item not in placed], items, MOST_PARTS)
    kept = []
    for part in gathered:
        if isinstance(part, Glue) and len(part) < (
            SMALLEST_AT_INPUT if part.is_preprocessing else SMALLEST_GROUP
        ):
            kept += [[item] for item in part]
        elif part[0] in placed:
            kept.append(part)
    position = {item: index for index, item in enumerate(items)}
    return sorted(kept, key=lambda part: position[part[-1]])


def _outline(items: Part, inner: Part, modules: list[Part], scopes: Scopes) -> list[Part]:
    """Modules, opened where they are mostly repeats. If those are too many: the large ones alone, or blocks."""
    parts = _with_glue(modules, items)
    for module in sorted(modules, key=len, reverse=True)[:MOST_IN_OUTLINE]:
        pieces = _submodules(module, scopes)
        if 2 * sum(len(piece) for run in _runs(pieces) if len(run) > 1 for piece in run) >= len(module):
            at = modules.index(module)
            opened = modules[:at] + pieces + modules[at + 1 :]
            if _count_boxes(tried := _with_glue(opened, items)) <= MOST_IN_OUTLINE:
                modules, parts = opened, tried
    if _count_boxes(parts) <= MOST_IN_OUTLINE:
        return parts
    large = [module for module in modules if 4 * len(module) >= len(inner)]
    if len(large) > 1 and sum(map(len, large)) >= 0.8 * len(inner) and not _is_changed(items):
        ends = [[item] for item in set(items).difference(inner)]
        return large + _without_small_groups(gather_between(large + ends, items))
    blocks = _with_glue(_by_blocks(inner), items)
    is_even = max(map(len, blocks)) <= 0.4 * len(inner)
    return blocks if is_even and _count_boxes(blocks) < _count_boxes(parts) else parts


def _runs(parts: list[Part]) -> Iterator[list[Part]]:
    """Neighbouring groups of one size and the same last operator. `repeats` decides which are drawn as one."""

    def likeness(part: Part) -> object:
        return (len(part), part[-1].latest.op_type) if len(part) > 1 and part[-1].kind == "node" else part[0]

    return (list(run) for _, run in groupby(parts, likeness))


def _count_boxes(parts: list[Part]) -> int:
    return sum(1 for _ in _runs(parts))


def _is_changed(part: Part) -> bool:
    return any(item.differs for item in part)


def _by_blocks(items: Part) -> list[Part]:
    """The spans between the places where all data passes through one node, such as residual blocks."""
    position = {item: index for index, item in enumerate(items)}
    blocks: list[Part] = [[]]
    reach = 0
    for index, item in enumerate(items):
        blocks[-1].append(item)
        # An activation stays with what it follows.
        following = [edge.target for edge in item.outgoing if edge.target in position]
        activates = len(following) == 1 and following[0].kind == "node"
        activates = activates and family(following[0].latest.op_type) == "activation"
        if item.holds_data:
            if reach <= index and not activates:
                blocks.append([])
            reach = max([reach, *(position[target] for target in following)])
    return _without_small_groups(blocks)


def _submodules(part: Part, scopes: Scopes) -> list[Part]:
    depth = len(common(scopes[item] for item in part))
    children: dict[object, Part] = {}
    for item in part:
        children.setdefault(scopes[item][depth] if len(scopes[item]) > depth else item, []).append(item)
    return _without_small_groups(list(children.values()))


def _by_scope(items: Part, scopes: Scopes) -> list[Part]:
    """Modules, opened until none holds most of the nodes: a transformer shows as its layers."""
    parts = _submodules(items, scopes)
    while len(largest := max(parts, key=len)) > max(0.4 * len(items), FOLD_ABOVE):
        pieces = _submodules(largest, scopes)
        if len(parts) + len(pieces) > FOLD_ABOVE:
            break
        at = parts.index(largest)
        parts[at : at + 1] = pieces
    return parts


def _by_topology(parts: list[Part]) -> list[Part]:
    """Stretches of about equal length, cut where the fewest tensors cross."""
    last_reader: dict[int, int] = {}
    for pair in _edges_between(parts):
        last_reader[min(pair)] = max(last_reader.get(min(pair), 0), *pair)
    steps = [0] * (len(parts) + 1)
    for start, end in last_reader.items():
        steps[start + 1] += 1
        steps[end + 1] -= 1
    crossing = list(accumulate(steps))

    count = min(max(2, ceil(len(parts) / 70)), MOST_STRETCHES, len(parts))
    length = len(parts) / count
    cuts = [0]
    for index in range(1, count):
        aim, reach = round(index * length), int(length / 3)
        cuts.append(min(range(aim - reach, aim + reach + 1), key=lambda cut: (crossing[cut], abs(cut - aim))))
    bounds = zip(cuts, [*cuts[1:], len(parts)], strict=True)
    return [[item for part in parts[start:end] for item in part] for start, end in bounds if start < end]


def _around(changes: Part, steps: int, items: Part, scopes: Scopes) -> list[Part]:
    """The changes and their neighbours as boxes; the rest folded into the stretches between them."""
    shown, frontier = set(changes), changes
    for _ in range(steps):
        near = [edge.source for item in frontier for edge in item.incoming[:4]]
        near += [edge.target for item in frontier for edge in item.outgoing[:4]]
        frontier = [item for item in dict.fromkeys(near) if item not in shown]
        shown.update(frontier)

    # Items that follow the same shown item can share a box without any edge having to point upwards.
    follows: dict[Item, int] = {}
    stretches: dict[int, Part] = {}
    for index, item in enumerate(items):
        if item in shown:
            follows[item] = index
        else:
            follows[item] = max((follows.get(edge.source, -1) for edge in item.incoming), default=-1)
            stretches.setdefault(follows[item], []).append(item)

    parts = [[item] for item in items if item in shown]
    for stretch in stretches.values():
        modules = _by_scope(stretch, scopes) if len(stretch) > len(items) / 3 else [stretch]
        parts += _without_small_groups(modules if len(modules) <= 30 else [stretch])
    return parts
