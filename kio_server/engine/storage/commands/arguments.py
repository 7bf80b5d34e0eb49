"""What the arguments of an allowed program name: files, lists, scripts, further commands and URLs.

Kaldi's programs and sox would hand a nested command to a shell and ignore its exit status. So the server runs
that command itself, and the program gets only its output. Whatever the server cannot check is refused.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from kio_client.core.errors import AccessError, KioError, MissingFileError, located
from kio_client.core.keys import quoted, to_bytes, to_text
from kio_server.engine.storage.commands.pipeline import Argument, Content, Nested

FindFile = Callable[[str], bytes | None]
"""The confined path of the file that a word names, or None if it names none. Raises if it may not be read."""

_TEXT_FILTERS = ("awk", "cut", "echo", "gawk", "grep", "paste", "printf", "sed", "sort", "tr")
"""To these programs a comma, a `|` or a URL is only text, as in `sed 's|a|b|'`."""
_SOX = ("sox", "soxi")
_WITH_PROTOCOLS = (*_SOX, "ffmpeg", "ffprobe")

_PARTS = re.compile(
    r"(?P<prefix>(?:--[\w-]+=)?(?:(?P<table>(?:[a-z]+,)*(?:ark|scp)[a-z,]*):)?)"
    r"(?P<value>.*?)(?P<range>\[[0-9:,]*\])?",
    re.DOTALL,
)
_OFFSET = re.compile(r"(?![0-9:]*$)(.+)(:[0-9]+)", re.DOTALL)
# A command may hold commas of its own, so it runs to the first `|` that ends an item.
_ITEM = re.compile(r"(?:^|,)(\s*[^,\s]+\s.*?\|\s*(?=,|$)|[^,]*)", re.DOTALL)
_PROTOCOL = re.compile(r"(?!pipe:[0-9]*$)(?:[A-Za-z][A-Za-z0-9+]+|subfile,.*):")


class ArgumentChecker:
    """Rewrites the arguments of one program. `nest` checks a nested command."""

    def __init__(self, program: str, find: FindFile, nest: Callable[[str], Nested]) -> None:
        self._program = os.path.basename(program)
        self._find = cache(find)
        self._nest = nest

    def checked(self, word: str) -> Argument:
        """Raises AccessError, or MissingFileError for an absolute path that leads to nothing."""
        parts = _PARTS.fullmatch(word)
        assert parts
        value, options = parts["value"], (parts["table"] or "").split(",")
        if self._program in _TEXT_FILTERS:
            pieces: Argument = [self._path(value)]
        elif "scp" in options and "ark" not in options:
            pieces = [self._script(value)]
        else:
            pieces = self._value(value)
        return [to_bytes(parts["prefix"]), *pieces, to_bytes(parts["range"] or "")]

    def _value(self, value: str) -> Argument:
        if self._program in _SOX and value.startswith("|"):
            return [self._nest(value[1:])]
        if not _is_command(value) and (path := self._existing(value)):
            return [path]
        if self._program in _WITH_PROTOCOLS and _PROTOCOL.match(value):
            return [self._with_protocol(value)]
        pieces: list[bytes | Nested] = []
        for item in _ITEM.findall(value):
            pieces += [b",", self._nest(item.rstrip()[:-1]) if _is_command(item) else self._file(item)]
        return pieces[1:]

    def _with_protocol(self, value: str) -> bytes:
        protocol, _, names = value.partition(":")
        if protocol == "file":
            return b"file:" + self._path(names)
        if protocol == "concat":
            return b"concat:" + b"|".join(map(self._file, names.split("|")))
        raise _url_refused(value)

    def _script(self, name: str) -> Content:
        """A copy of the script in which every path is checked, for the program to read in its place."""
        path = None if _is_command(name) else self._find(name)
        if not (path and os.path.isfile(path)):
            error = AccessError if name == "-" or _is_command(name) else MissingFileError
            raise error(f"{quoted(name)} is no file, so a server cannot check the lines of that script")
        lines = []
        for number, line in enumerate(to_text(Path(to_text(path)).read_bytes()).split("\n"), 1):
            if entry := re.fullmatch(r"(\s*\S+\s+)(\S.*?)(\[[0-9:,]*\])?\s*", line, re.ASCII):
                try:
                    lines.append(to_bytes(entry[1]) + self._file(entry[2]) + to_bytes(entry[3] or ""))
                except KioError as cause:
                    raise located(cause, f"{name}, line {number}") from None
            else:
                lines.append(to_bytes(line))
        return Content(b"\n".join(lines))

    def _file(self, name: str) -> bytes:
        if name.lstrip().startswith("|") or _is_command(name):
            raise AccessError(
                f"{self._program} would run {quoted(name)} through a shell, where a server cannot check it. "
                "Make it a step of the pipeline"
            )
        if "://" in name or (self._program in _WITH_PROTOCOLS and _PROTOCOL.match(name)):
            raise _url_refused(name)
        return self._path(name)

    def _path(self, name: str) -> bytes:
        if with_offset := _OFFSET.fullmatch(name):
            return self._existing(name) or self._path(with_offset[1]) + to_bytes(with_offset[2])
        return (self._find(name) if name else None) or to_bytes(name)

    def _existing(self, name: str) -> bytes | None:
        """A file's name may itself hold a comma or a colon. A long list is no valid name, and no fault."""
        try:
            return self._find(name) if name else None
        except AccessError:
            raise
        except KioError:
            return None


def _is_command(text: str) -> bool:
    return text.rstrip().endswith("|")


def _url_refused(text: str) -> AccessError:
    return AccessError(f"{quoted(text)}: a server lets no program follow a URL that it finds in a file")
