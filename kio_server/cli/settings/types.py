"""The types of settings, and how each is parsed. A flag, a variable and a file all give it as text."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from kio_client.core.arguments import parse_size
from kio_server.engine.storage.sites.object_names import is_object

_SWITCH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_LARGEST = 1 << 62


class SettingType(NamedTuple):
    metavar: str
    expected: str
    parse: Callable[[str], Any]
    """Raises ValueError or KeyError."""
    anchor: Callable[[str, str], str] = lambda folder, text: text
    """Makes a relative path in the text start at a folder, that of the config file."""
    show: Callable[[Any], str] = str


def text(metavar: str) -> SettingType:
    return SettingType(metavar, "some text", _filled)


def path(metavar: str) -> SettingType:
    return SettingType(metavar, "a path", _filled, os.path.join)


def folder(metavar: str) -> SettingType:
    """A path, or a prefix in an object store."""
    return path(metavar)._replace(anchor=_anchored_folder)


def _anchored_folder(folder: str, text: str) -> str:
    return text if is_object(text) else os.path.join(folder, text)


def choice(*words: str) -> SettingType:
    return SettingType("|".join(words), " or ".join(words), lambda word: words[words.index(word.lower())])


def _filled(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError
    return text


def _between(low: float, number: float, high: float) -> float:
    if not low <= number <= high:
        raise ValueError
    return number


def show_size(size: int) -> str:
    power = max(power for power in range(5) if size % 1024**power == 0)
    return f"{size // 1024**power}{('', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _mapping(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    return _filled(old), _filled(new)


def _anchored_mapping(folder: str, text: str) -> str:
    old, new = _mapping(text)
    return f"{old}={_anchored_folder(folder, new)}"


PORT = SettingType("PORT", "a port from 0 to 65535", lambda text: _between(0, int(text), 65535))
COUNT = SettingType("N", "a whole number, 1 or more", lambda text: _between(1, int(text), _LARGEST))
SECONDS = SettingType("SECONDS", "a number of seconds", lambda text: _between(0, float(text), math.inf))
SIZE = SettingType("SIZE", "a size such as 4096, 500MB or 2GiB", parse_size, show=show_size)
SWITCH = SettingType("", "true or false", lambda text: _SWITCH[text.lower()])
MAPPING = SettingType("OLD=NEW", "of the form OLD=NEW", _mapping, _anchored_mapping)
PROGRAM = path("NAME")._replace(
    anchor=lambda folder, name: os.path.join(folder, name) if "/" in name else name
)
