"""Large and small quantities as short text."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rounded(count: float, units: Sequence[str] = ("", "k", "M", "B")) -> str:
    """25.6M, for example."""
    for unit in units[:-1]:
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:.3g}{units[-1]}" if count < 999.5 else f"{count:,.0f}{units[-1]}"


def flops_text(flops: float) -> str:
    return rounded(flops, ("", " k", " M", " G", " T"))


def bytes_text(size: float) -> str:
    return rounded(size, (" bytes", " kB", " MB", " GB"))


def seconds_text(seconds: float) -> str:
    return rounded(seconds * 1e9, (" ns", " µs", " ms", " s")) if seconds else "0"
