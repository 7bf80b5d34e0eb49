"""Kaldi's extended filenames: `-`, `command |`, `| command`, `file:offset` and `...[range]`."""

from __future__ import annotations

import re
from typing import NamedTuple

from kio_client.core.errors import UsageError
from kio_client.core.specifiers import is_specifier

_SPACE = " \t\n\r\v\f"
_OFFSET = re.compile(r"(.*):([0-9]{1,18})", re.DOTALL)


class Filename(NamedTuple):
    """A standard stream if it has neither a path nor a command."""

    path: str = ""
    command: str = ""
    offset: int | None = None


def split_range(name: str) -> tuple[str, str | None]:
    """The filename, and the text between its final brackets."""
    head, bracket, tail = name.rpartition("[")
    return (head, tail[:-1]) if bracket and tail.endswith("]") else (name, None)


def parse_input(name: str) -> Filename:
    if name in ("", "-"):
        return Filename()
    if name.endswith("|") and not name.startswith("|"):
        return Filename(command=name[:-1].strip(_SPACE))
    _check_path(name, "read", "command |")
    match = _OFFSET.fullmatch(name)
    return Filename(match[1], offset=int(match[2])) if match else Filename(name)


def parse_output(name: str) -> Filename:
    if name in ("", "-"):
        return Filename()
    if name.startswith("|") and name[1:].strip(_SPACE):
        return Filename(command=name[1:].strip(_SPACE))
    _check_path(name, "written", "| command")
    if _OFFSET.fullmatch(name):
        raise UsageError(f"{name!r} cannot be written: it ends in an offset")
    return Filename(name)


def _check_path(name: str, verb: str, pipe: str) -> None:
    if "|" in name:
        cause = f"a pipe has the form '{pipe}'"
    elif name != name.strip(_SPACE):
        cause = "it starts or ends with white space"
    elif "\0" in name:
        cause = "it holds a NUL"
    elif is_specifier(name):
        cause = "it is a specifier, and a filename is wanted here"
    else:
        return
    raise UsageError(f"{name!r} cannot be {verb}: {cause}")
