"""Checks that the readers of both libraries' configs share."""

from collections.abc import Collection, Mapping
from typing import Any

from mowork.errors import MoworkError
from mowork.samples.values import read_numbers


def unsupported(key: str, value: Any, reason: str = "which mowork cannot honour") -> MoworkError:
    return MoworkError(
        f"It sets {key} to {value!r:.80}, {reason}. Give the steps as a dict of parameters instead."
    )


def check_known(config: Mapping[str, Any], known: Collection[str]) -> None:
    for key, value in config.items():
        if key not in known:
            raise unsupported(key, value)


def required(config: Mapping[str, Any], key: str) -> Any:
    if key not in config:
        raise MoworkError(f"It lacks {key}. Add that.")
    return config[key]


def fraction(config: Mapping[str, Any], key: str) -> float:
    number, *others = read_numbers(required(config, key), key)
    if others or not 1e-9 < number <= 1:
        raise unsupported(key, config[key], "which is not a number above 0 and at most 1")
    return number
