"""The cost before and after, as data and as the tables that the terminal and the notebook show."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from mowork.analysis.cost.model_cost import Cost, ModelCost
from mowork.analysis.cost.speed import SpeedChange
from mowork.errors import listed
from mowork.result import Result
from mowork.units import bytes_text, flops_text, rounded, seconds_text

COLUMNS = {"seconds": "Time", "flops": "FLOPs", "weights": "Weights", "memory": "Memory"}
TABLES = {"nodes": "Node", "groups": "Group", "operators": "Operator"}
TEXTS: dict[str, Callable[[float], str]] = {
    "seconds": seconds_text,
    "flops": flops_text,
    "weights": bytes_text,
    "memory": bytes_text,
}


class Row(NamedTuple):
    name: str
    before: Cost | None
    after: Cost | None


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Result):
    """With nothing switched on, `before` is `after`."""

    before: ModelCost
    after: ModelCost
    change: SpeedChange | None
    """None unless two sides were timed."""
    shapes: Mapping[str, tuple[int, ...]]
    """Of the inputs after."""
    conditions: str
    """How it was timed; empty if it was not."""
    earlier: Mapping[str, str]
    """For a node after, its name before."""

    @property
    def sides(self) -> list[ModelCost]:
        return list(dict.fromkeys([self.before, self.after]))

    @property
    def columns(self) -> dict[str, str]:
        has_times = any(side.kernels is not None for side in self.sides)
        return {key: title for key, title in COLUMNS.items() if key != "seconds" or has_times}

    def totals(self) -> list[list[str]]:
        """Rows of a label, a text for each side, and the change if there are two."""
        sides = self.sides

        def row(label: str, key: str, text: Callable[[float], str], partial: list[bool]) -> list[str]:
            numbers = [getattr(side, key) for side in sides]
            cells = [
                ("≥ " if is_partial else "") + text(n)
                for n, is_partial in zip(numbers, partial, strict=False)
            ]
            return [label, *cells, *(["" if any(partial) else _relative(*numbers)] if len(sides) > 1 else [])]

        rows = [
            row("FLOPs", "flops", flops_text, [bool(side.uncounted) for side in sides]),
            row("Parameters", "parameters", rounded, [False, False]),
            row("Weights", "weights", bytes_text, [False, False]),
            row("Peak activations", "memory", bytes_text, [not side.has_all_sizes for side in sides]),
        ]
        if any(side.timing for side in sides):
            rows += [
                ["Time, median", *(seconds_text(s.timing.median) if s.timing else "–" for s in sides)],
                ["Middle half of runs", *(s.timing.spread if s.timing else "–" for s in sides)],
                ["Kernels run", *("–" if s.kernels is None else f"{len(s.kernels):,}" for s in sides)],
            ]
        return rows

    def rows(self, table: str = "nodes", by: str = "") -> list[Row]:
        """One of TABLES, with the costliest on either side first. `by` is one of COLUMNS."""
        before, after = dict(getattr(self.before, table)), getattr(self.after, table)
        olds = self.earlier if table == "nodes" else {key: key for key in after}
        rows = [Row(key, before.pop(olds.get(key), None), cost) for key, cost in after.items()]
        rows += [Row(key, cost, None) for key, cost in before.items()]
        by = by if by in self.columns else next(iter(self.columns))
        return sorted(rows, key=lambda row: -self.largest(row, by))

    @staticmethod
    def largest(row: Row, column: str) -> float:
        return max(getattr(cost, column, None) or 0 for cost in (row.before, row.after))

    def cell(self, row: Row, column: str) -> str:
        """One text if both sides read alike."""
        return " → ".join(dict.fromkeys(_text(cost, column) for cost in (row.before, row.after)))

    def notes(self) -> Iterator[str]:
        """What is left out, and why."""
        said: dict[str, list[str]] = {}
        for title, side in (("Before", self.before), ("After", self.after)):
            for note in _notes(side):
                said.setdefault(note, []).append(title)
        for note, titles in said.items():
            yield note if len(titles) > 1 else f"{titles[0]}: {note[0].lower()}{note[1:]}"

    @property
    def basis(self) -> str:
        inputs = listed((f"{key} {list(shape)}" for key, shape in self.shapes.items()), 4)
        return f"For one run{' on ' * bool(inputs)}{inputs}. {self.conditions}".strip()

    def text(self, most_rows: int = 10) -> str:
        heading = ["", "Before", "After", "Change"] if len(self.sides) > 1 else []
        lines = _aligned([*filter(None, [heading]), *self.totals()])
        lines += ([f"Time: {self.change}."] if self.change else []) + [*self.notes(), self.basis]
        for table, title in TABLES.items():
            if shown := (rows := self.rows(table))[:most_rows]:
                cells = [[row.name, *(self.cell(row, key) for key in self.columns)] for row in shown]
                lines += ["", *_aligned([[title, *self.columns.values()], *cells])]
                lines += [f"and {len(rows) - len(shown):,} more"] if len(rows) > len(shown) else []
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text(5)

    def data(self) -> dict[str, Any]:
        return {
            "change": self.change and asdict(self.change),
            "shapes": {key: list(shape) for key, shape in self.shapes.items()},
            "conditions": self.conditions,
            "before": self.before.data(),
            "after": self.after.data(),
        }


def _relative(before: float, after: float) -> str:
    if before == after:
        return "the same"
    if not before:
        return "more"
    change = after / before - 1
    return f"{change:+.1%}" if abs(change) >= 0.0005 else f"under 0.1% {'more' if change > 0 else 'less'}"


def _text(cost: Cost | None, column: str) -> str:
    if cost is None or (number := getattr(cost, column)) is None:
        return "uncounted" if cost and column == "flops" else "–"
    return ("≥ " if column == "flops" and not cost.is_counted else "") + (
        TEXTS[column](number) if number else "0"
    )


def _notes(side: ModelCost) -> Iterator[str]:
    if left_out := side.uncounted_operators().most_common():
        yield f"Uncounted in the FLOPs: {listed((f'{n:,} {op} ({why})' for (op, why), n in left_out), 6)}."
    if not side.has_all_sizes:
        yield "Some tensors' sizes are unknown, so the peak is a lower bound."
    if side.failure:
        yield f"{'No times for single nodes' if side.timing else 'Not timed'}: {side.failure}."
    if side.seconds and (share := side.unattributed_seconds / side.seconds) >= 0.005:
        yield f"Kernels that could not be traced to nodes take {share:.0%} of the time."


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]
