"""Sizes as polynomials with whole coefficients. SymPy would take longer to import than a picture takes to draw."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True, order=True)
class Symbol:
    """A whole number from 0 up. Two with the same text are the same number."""

    text: str
    is_named: bool = True
    """False if it rests on a size that only a run can tell."""
    operator: str = ""
    operands: tuple[Size, ...] = field(default=(), compare=False)


_Term = tuple[tuple[Symbol, ...], int]


@dataclass(frozen=True)
class Formula:
    """Never a plain number, which is an int. Equal formulas are equal sizes; unequal ones may be too."""

    terms: tuple[_Term, ...]

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int) and other:  # The terms keep their order.
            return Formula(tuple((symbols, count * other) for symbols, count in self.terms))
        return _sum((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __repr__(self) -> str:
        return self.text

    @cached_property
    def symbol(self) -> Symbol | None:
        """The symbol that is all of it."""
        (symbols, count), *others = self.terms
        return symbols[0] if len(symbols) == count == 1 and not others else None

    @cached_property
    def is_named(self) -> bool:
        return all(symbol.is_named for symbols, _ in self.terms for symbol in symbols)

    @cached_property
    def text(self) -> str:
        if self.symbol:
            return self.symbol.text
        parts = []
        for symbols, count in sorted(self.terms, key=lambda term: (not term[0], term[1] < 0)):
            factors = [str(abs(count))] if abs(count) != 1 or not symbols else []
            factors += [s.text if s.text.isidentifier() else f"({s.text})" for s in symbols]
            parts.append(("-" if count < 0 else "+") + "*".join(factors))
        return "".join(parts).removeprefix("+")


Size = int | Formula


def named(text: str) -> Formula:
    return _of(Symbol(text))


def unnamed(tensor: str, axis: int) -> Formula:
    """Whatever length this axis of this tensor has."""
    return _of(Symbol(f"{tensor}[{axis}]", is_named=False))


def at_least(size: Size, least: int) -> bool:
    """Whether that is certain."""
    if isinstance(size, int):
        return size >= least
    return all(count > 0 for symbols, count in size.terms if symbols) and dict(size.terms).get((), 0) >= least


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """None unless it divides for all values of the symbols."""
    if divisor == 0:
        return None
    if size == divisor:
        return 1
    (factors, by), *others = _terms(divisor)
    if others:
        # Most often the size is a plain multiple, so its terms are those of the divisor times one term.
        guesses = (exact_quotient(_sum([term]), _sum([(factors, by)])) for term in _terms(size))
        return next((guess for guess in guesses if guess is not None and guess * divisor == size), None)
    needed, terms = Counter(factors), []
    for symbols, count in _terms(size):
        if count % by or not needed <= Counter(symbols):
            return None
        terms.append((tuple((Counter(symbols) - needed).elements()), count // by))
    return _sum(terms)


def floor_divide(size: Size, divisor: int) -> Size | None:
    """For a positive divisor. None if the size may be negative."""
    if (exact := exact_quotient(size, divisor)) is not None:
        return exact
    if not at_least(size, 0):
        return None
    if isinstance(size, int):
        return size // divisor
    offset = dict(size.terms).get((), 0)
    rest = size - offset
    if (exact := exact_quotient(rest, divisor)) is not None:
        return exact + offset // divisor
    if isinstance(rest, Formula) and rest.symbol and rest.symbol.operator == "//":
        inner, first = rest.symbol.operands
        assert isinstance(first, int)
        return floor_divide(inner + offset * first, first * divisor)
    text = size.text if size.text.isidentifier() else f"({size})"
    return _of(Symbol(f"{text}//{divisor}", size.is_named, "//", (size, divisor)))


def minimum(first: Size, second: Size) -> Size:
    """Of two sizes that are not negative."""
    if at_least(second - first, 0):
        return first
    if at_least(first - second, 0):
        return second
    is_named = all(isinstance(size, int) or size.is_named for size in (first, second))
    return _of(Symbol(f"min({first},{second})", is_named, "min", (first, second)))


def broadcast(first: Size | None, second: Size | None) -> Size | None:
    """Two different symbols give None, since either may be 1."""
    for one, other in ((first, second), (second, first)):
        if other in (1, one) or (isinstance(one, int) and one != 1):
            return one
        # Positions sliced to the length of a sequence: either they are as long, or the run fails.
        symbol = other.symbol if isinstance(other, Formula) else None
        is_cut_to_it = symbol and symbol.operator == "min" and one in symbol.operands
        if is_cut_to_it and symbol and all(size == one or at_least(size, 1) for size in symbol.operands):
            return one
    return None


def _of(symbol: Symbol) -> Formula:
    return Formula((((symbol,), 1),))


def _terms(size: Size) -> tuple[_Term, ...]:
    return size.terms if isinstance(size, Formula) else (((), size),)


def _sum(terms: Iterable[_Term]) -> Size:
    counts: dict[tuple[Symbol, ...], int] = {}
    for symbols, count in terms:
        counts[symbols] = counts.get(symbols, 0) + count
    kept = tuple(sorted(term for term in counts.items() if term[1]))
    return Formula(kept) if any(symbols for symbols, _ in kept) else counts.get((), 0)
