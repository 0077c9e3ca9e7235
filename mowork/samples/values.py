"""Numbers as people type them: `1, 2, 3`, `[1 2 3]`, `(1,2,3)`, `1/255`, `data[1,2,3],info[4]`."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mowork.errors import MoworkError, unknown

_BRACKETED = r"(?:\[[^][()]*\]|\([^][()]*\))"
# An input's name may hold nearly anything (`image_tensor:0`, `a/b`), but no brackets, commas or semicolons.
_NAMED = re.compile(rf"([^][(),;]++)({_BRACKETED})[\s,;]*+")
# A name before `=`, `:` or a bracket. It may end in TensorFlow's `:0`.
_KEY = re.compile(
    r"""(?:^|[\s,;]+)(?:["']([^"']+)["']\s*[=:]?"""
    r"""|([^][()\s,;=:]+(?::\d+)?)\s*(?:=|(?=[\[(]))|([^\W\d][^][()\s,;=:]*(?::\d+(?=:\s))?)\s*:)"""
)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+,?")
_HINT = "Write numbers with commas between them, as in 2, 3."
PER_CHANNEL = "Write one number, or one for each channel, as in 123.675, 116.28, 103.53."


def read_numbers(value: Any, what: str, hint: str = _HINT) -> tuple[float, ...]:
    """One or more finite numbers, from text, a number, a list or an array. `what` names them in messages."""
    if isinstance(value, str):
        numbers = [_number(word, what, hint) for word in _words(value, what, hint)]
    else:
        try:
            array = np.asarray(value)
            if array.dtype.kind not in "fiuU" or array.squeeze().ndim > 1:
                raise ValueError
            numbers = [_number(str(item), what, hint) for item in array.ravel()]
        except ValueError:
            raise MoworkError(f"The {what} is not a number or a flat list of them. {hint}") from None
    if not numbers:
        raise MoworkError(f"The {what} holds no number. {hint}")
    return tuple(numbers)


def separate_sizes(sizes: Any) -> Any:
    """Whole numbers typed as `3x224x224`, made ready for `read_numbers`."""
    return re.sub("[xX×*]", " ", sizes) if isinstance(sizes, str) else sizes


def read_choice(what: str, choices: Collection[str], value: Any) -> str:
    """Whatever its letter case, and with spaces or underscores for hyphens. A type goes by its name."""
    text = re.sub(r"[\s_]+", "-", str(getattr(value, "__name__", value)).strip().lower())
    for choice in choices:
        if choice.lower() == text:
            return choice
    raise unknown(what, value, choices)


def split_by_input(value: Any) -> dict[str, Any] | None:
    """{input name: its value}, if `value` is a mapping or text like `data[1,2,3],info[4]`."""
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, str):
        return None
    text, position, found = value.strip(), 0, {}
    while match := _NAMED.match(text, position):
        name, position = match[1].strip(), match.end()
        if name in found:
            raise MoworkError(f"{value!r} gives the input {name!r} twice. Keep one.")
        found[name] = match[2]
    return found if found and position == len(text) else None


def split_by_name(value: Any) -> dict[str, Any] | None:
    """Like `split_by_input`, but also for text like `batch=4, x: 0..1` or `{"batch": 4}`."""
    if not isinstance(value, str):
        return split_by_input(value)
    text = value.strip().removeprefix("{").removesuffix("}").strip()
    if not re.search(r"""["'=]|:(?!\d)""", text) and (found := split_by_input(text)):
        return found
    head, *parts = _KEY.split(text)
    names = ["".join(filter(None, parts[at : at + 3])) for at in range(0, len(parts), 4)]
    if len(set(names)) < len(names):
        raise MoworkError(f"{value!r} gives {max(names, key=names.count)!r} twice. Keep one.")
    return None if head or not names else dict(zip(names, (p.strip(" ,;") for p in parts[3::4]), strict=True))


def show_numbers(numbers: tuple[float, ...]) -> str:
    text = ", ".join(f"{number:.7g}" for number in numbers)
    return text if len(numbers) == 1 else f"[{text}]"


def _words(text: str, what: str, hint: str) -> list[str]:
    text = text.replace("−", "-").strip()
    if re.fullmatch(rf"{_BRACKETED}|\{{.*\}}", text):
        text = text[1:-1]
    groups = text.replace(";", " ").split()
    if len(groups) > 1 and "." not in text and any(_DECIMAL_COMMA.fullmatch(group) for group in groups):
        raise MoworkError(
            f"In the {what} {text!r}, a comma could be a decimal comma or stand between two numbers. "
            f"Use a point for decimals, and the same separator throughout. {hint}"
        )
    if found := re.search(r"(?<![\d.])\d+,0\d+", text):
        raise MoworkError(
            f"In the {what} {text!r}, {found[0]} looks like one number. Leave out a comma between thousands, "
            f"and use a point for decimals. {hint}"
        )
    return "/".join(part.strip() for part in text.split("/")).replace(",", " ").replace(";", " ").split()


def _number(word: str, what: str, hint: str) -> float:
    numerator, slash, denominator = word.partition("/")
    try:
        number = float(numerator) / float(denominator if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise MoworkError(f"{word!r} in the {what} is not a number. {hint}") from None
    if not math.isfinite(number) or abs(number) > float(np.finfo(np.float32).max):
        raise MoworkError(f"{word} in the {what} is not a finite float32 number. {hint}")
    return number
