"""The one error that users meet, and the wording that many messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class MoworkError(Exception):
    """Bad input. The message names the cause and the cure."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback: the fault is in the input, not in these frames.
        return [f"MoworkError: {self}"]


def unknown(kind: str, name: object, known: Iterable[str]) -> MoworkError:
    """The error for a misspelt name, with the nearest right one."""
    names = list(known)
    if not names:
        return MoworkError(f"There is no {kind} {name!r}, nor any other.")
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return MoworkError(f"There is no {kind} {name!r}.{hint} Choose from: {listed(names, 12)}.")


def listed(names: Iterable[object], most: int = 5) -> str:
    """Names for a message, cut short if there are many."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
