"""Specifiers, and the files and pipes that names stand for."""

from __future__ import annotations

import io
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any

from kio_client.core.errors import CommandError, UsageError, naming
from kio_client.core.specifiers import PathLike, as_text, is_url

File = PathLike | IO[Any]
"""A name, or a file that the caller has opened and will close."""

_FLAGS = ("t", "o", "p", "f", "s", "cs")
_WRITE_BUFFER = 1 << 18
_TEXT = {"encoding": "utf-8", "errors": "surrogateescape"}


def parse_specifier(specifier: str) -> dict[str, Any]:
    """The names under "ark" and "scp", or None, and a bool under each of t, o, p, f, s and cs."""
    prefix, colon, target = specifier.partition(":")
    options = prefix.split(",")
    containers = [option for option in options if option not in _FLAGS]
    names = target.split(",", len(containers) - 1)
    if (
        not colon
        or sorted(containers) not in (["ark"], ["scp"], ["ark", "scp"])
        or len(names) < len(containers)
    ):
        raise UsageError(
            f"{specifier!r} is not of the form ark:ARK, scp:SCP or ark,scp:ARK,SCP. "
            f"The options that may stand before the colon are {', '.join(_FLAGS)}"
        )
    flags = {flag: flag in options for flag in _FLAGS}
    return {"ark": None, "scp": None, **flags, **dict(zip(containers, names, strict=True))}


def open_like_kaldi(name: File, mode: str = "r") -> Any:
    """Opens a file, `command |`, `| command` or `-`. An open file is returned as it is.

    Closing a pipe raises CommandError if its command failed. A URL is a UsageError.
    """
    if (path := name_of(name)) is None:
        return name.buffer if "b" in mode and isinstance(name, io.TextIOWrapper) else name
    if is_url(path):
        raise UsageError(f"{path} cannot be opened as a file. Give the URL to the reader or the writer")
    text: dict[str, Any] = {} if "b" in mode else _TEXT
    if is_pipe(path):
        return _CommandFile(path.strip().strip("|").strip(), "r" in mode, text)
    if path == "-":
        sys.stdout.flush()
        return open((sys.stdin if "r" in mode else sys.stdout).fileno(), mode, closefd=False, **text)
    with naming(path):
        return open(path, mode, -1 if "r" in mode else _WRITE_BUFFER, **text)


def opened(file: File, mode: str) -> AbstractContextManager[Any]:
    """As `open_like_kaldi`, for a block that closes only what it has opened."""
    stream = open_like_kaldi(file, mode)
    return nullcontext(stream) if name_of(file) is None else stream


def name_of(file: File | None) -> str | None:
    """None for an open file."""
    return as_text(file) if isinstance(file, str | os.PathLike) else None


def url_of(file: File | None) -> str | None:
    return file if isinstance(file, str) and is_url(file) else None


def label_of(file: File) -> str:
    """What an error calls the file."""
    return name_of(file) or str(getattr(file, "name", "the open file"))


def is_pipe(name: str) -> bool:
    name = name.strip()
    return "|" in (name[:1], name[-1:])


def check_endian(endian: str) -> None:
    if endian != "<":
        raise UsageError(
            f"endian={endian!r} is not supported: Kaldi's files are little-endian, so leave it out"
        )


class _CommandFile(AbstractContextManager["_CommandFile"]):
    """The output or the input of a shell command, with the methods of a file."""

    def __init__(self, command: str, reads: bool, text: dict[str, Any]) -> None:
        self.name = f"{command} |" if reads else f"| {command}"
        stdin, stdout = (None, subprocess.PIPE) if reads else (subprocess.PIPE, None)
        self._process = subprocess.Popen(command, shell=True, stdin=stdin, stdout=stdout, **text)
        self._stream: Any = self._process.stdout or self._process.stdin
        # A reader may stop early, which kills the command, or makes its shell report that.
        self._good_statuses = (0, -signal.SIGPIPE, 128 + signal.SIGPIPE) if reads else (0,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[Any]:
        lines: Iterator[Any] = iter(self._stream)
        return lines

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            if (status := self._process.wait()) not in self._good_statuses:
                raise CommandError(f"{self.name}: the command ended with status {status}")

    def __exit__(self, *_: object) -> None:
        self.close()
