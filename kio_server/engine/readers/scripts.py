"""Reading a script in pieces, so that a long one costs no more memory than a short one."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from kio_client.core.batch import BATCH_BYTES
from kio_client.core.errors import DataError, KioError, LimitError, located
from kio_client.core.keys import to_text
from kio_server.engine.codecs import kernels
from kio_server.engine.codecs.text import MIXED_LINE_ENDS
from kio_server.engine.limits import Limits
from kio_server.engine.readers.objects import text_start
from kio_server.engine.storage.filenames import parse_input
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input
from kio_server.engine.storage.streams import expanded

_LINE_BYTES = 250
"""About what Python's objects take for a line of `read_lines`."""
_CR_BEFORE_WORD = re.compile(rb"\r(?<=[^\n]\r)\S")


def read_script(script: Input, limits: Limits) -> Generator[kernels.ScriptColumns, None, None]:
    """The script's columns, piece by piece. Each piece counts its lines from 1."""
    lines_before = 0
    try:
        for text in _pieces(script, limits):
            columns = kernels.scan_script(text)
            if len(columns.keys):
                _enforce_lengths(text, columns, limits)
            yield columns
            lines_before += columns.line_count
    except (DataError, LimitError) as error:
        place = f"{script.name}, after line {lines_before}" if lines_before else script.name
        raise located(error, place) from None


def numbered(pieces: Iterator[kernels.ScriptColumns]) -> Iterator[kernels.ScriptColumns]:
    """The pieces with their lines counted from the script's start."""
    lines_before = 0
    for piece in pieces:
        yield replace(piece, lines=piece.lines + np.int32(lines_before))
        lines_before += piece.line_count


def read_lines(site: Site, name: str) -> tuple[Input, list[tuple[bytes, str]]]:
    """A script, and its lines as (key, the rest). Raises DataError for a line that has only a key."""
    script = site.open(parse_input(name))
    lines: list[bytes] = []
    size = 0
    for text in whole_lines(script, site.limits):
        lines += text.removesuffix(b"\n").split(b"\n")
        size += len(text)
        site.limits.enforce("max_index_bytes", size + _LINE_BYTES * len(lines), f"the list {name}")
    pairs = []
    for number, line in enumerate(lines, 1):
        match line.strip().split(None, 1):
            case [key, rest]:
                pairs.append((key, to_text(rest)))
            case [_]:
                raise key_only(f"{name}, line {number}")
    return script, pairs


def key_only(place: str) -> KioError:
    return DataError(f"{place}: the line has a key but no filename. Is this a script, and is it whole?")


def whole_lines(script: Input, limits: Limits) -> Iterator[bytes]:
    """The text, cut after LFs. A last line without one counts only if the input ends well."""
    try:
        yield from _pieces(script, limits)
    except (DataError, LimitError) as error:
        raise located(error, script.name) from None


def _pieces(script: Input, limits: Limits) -> Iterator[bytes]:
    """As `whole_lines`, with errors that do not name the script."""
    with closing(expanded(script, limits)) as stream:
        rest, first, more = b"", True, b" "
        has_lf = ends_in_cr = False
        while more:
            more = stream.read(BATCH_BYTES)
            text = rest + more
            start = text_start(text) if first else 0
            if b"\0" in more:
                raise DataError("a script is text, but this holds binary data. Is it an archive (ark:)?")
            has_lf = has_lf or b"\n" in more
            ends_in_cr = ends_in_cr or (b"\r" in text and bool(_CR_BEFORE_WORD.search(text)))
            if has_lf and ends_in_cr:
                raise DataError(MIXED_LINE_ENDS)
            end = text.rfind(b"\r" if ends_in_cr else b"\n") + 1 if more else len(text)
            if end:
                lines = text[start:end]
                yield lines if has_lf else lines.replace(b"\r", b"\n")
                first = False
            rest = text[end:]
            limits.enforce("max_line_bytes", len(rest), "a line")


def _enforce_lengths(text: bytes, columns: kernels.ScriptColumns, limits: Limits) -> None:
    keys, sources = (int(np.diff(each.ends, prepend=0).max()) for each in (columns.keys, columns.sources))
    limits.enforce("max_key_bytes", keys, "a key")
    if len(text) > limits.max_line_bytes:
        limits.enforce("max_line_bytes", sources, "a line")
