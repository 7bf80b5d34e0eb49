"""Output. Keys and paths reach a pipe byte for byte; on a terminal their control characters are escaped."""

from __future__ import annotations

import logging
import os
import signal
import sys
from typing import NoReturn, TextIO

import click
from tqdm import tqdm

from kio_client.core.errors import StorageError, from_os_error
from kio_client.core.keys import to_bytes
from kio_client.core.kinds import KINDS

kind_option = click.option(
    "--kind",
    type=click.Choice(list(KINDS)),
    metavar="KIND",
    help="The type of the values, such as int32_vector. Left out, it is detected where the bytes say it.",
)


def escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def show(line: str = "", stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if stream is None:
        raise StorageError("stdout is closed")
    try:
        stream.buffer.write(to_bytes(escaped(line) if stream.isatty() else line) + b"\n")
        if stream.isatty() or stream is sys.stderr:
            stream.flush()
    except OSError as error:
        _give_up(stream, error)


def flush() -> None:
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError as error:
        _give_up(sys.stdout, error)


def _give_up(stream: TextIO, error: OSError) -> NoReturn:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or the flush at exit fails again
    if isinstance(error, BrokenPipeError):  # as after `| head`, which needs no message
        sys.exit(1)
    raise from_os_error(error, stream.name.strip("<>"))


def complain(message: str) -> None:
    for line in f"kio: {message}".split("\n"):
        show(line, sys.stderr)


def exit_on_sigterm() -> None:
    """A scheduler ends a job with SIGTERM, which would otherwise leave unfinished files on the disk."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(self.format(record))


def progress(what: str, total: int | None = None) -> tqdm[NoReturn]:
    """A bar on stderr, if that is a terminal."""
    return tqdm(desc=what, total=total, unit=" entries", leave=False, disable=None)


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.{unit != 'B':d}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
