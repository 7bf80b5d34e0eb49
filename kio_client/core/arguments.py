"""Checks of what users pass, so that a mistake fails at the call and not in the middle of an epoch."""

from __future__ import annotations

import math
import operator
import re
import reprlib
from numbers import Real
from typing import Any

from kio_client.core.errors import UsageError

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?(b?)", re.IGNORECASE)


def whole(name: str, value: Any, least: int | None = None) -> int:
    """`value` as a plain int, which JSON can hold and which hashes alike whatever type it came as."""
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{name} must be a whole number, not {value!r}") from None
    if least is not None and number < least:
        raise UsageError(f"{name} must be at least {least}, not {number}")
    return number


def real(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a plain, finite float within the bounds, both included."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise UsageError(f"{name} must be a number, not {value!r}")
    if not least <= (number := float(value)) <= most:
        bound = f"at least {least:g}" if number < least else f"at most {most:g}"
        raise UsageError(f"{name} must be {bound}, not {number:g}")
    return number


def parse_size(text: str) -> int:
    """The bytes in a size such as 4096, 500MB or 2GiB. Raises ValueError."""
    if match := _SIZE.fullmatch(text):
        number, prefix, binary, unit = match.groups()
        scale = (1000 if unit and not binary else 1024) ** (" kmgt".index(prefix.lower()) if prefix else 0)
        if 1 <= (size := float(number) * scale) <= 1 << 62:
            return int(size)
    raise ValueError(text)


def check_choice(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def described(value: object) -> str:
    """A value as a message shows it."""
    name = type(value).__name__
    if hasattr(value, "dtype") and (shape := getattr(value, "shape", ())):
        return f"{name} of shape {tuple(shape)} and dtype {value.dtype}"
    return "None" if value is None else f"{name} {reprlib.repr(value)}"
