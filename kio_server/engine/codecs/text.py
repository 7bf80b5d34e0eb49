"""The pieces that text objects are made of.

A line ends in LF, or at the true end of the input. A CR is white space, as it is to Kaldi, except in text
that has no LF, where it ends the line. A CR directly before a word, in text that also has an LF, may be
either, and is refused.

Nothing is parsed until the object's end is in sight, so a window that is offered again at twice the size
costs a search and no more.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer
from kio_client.core.errors import DataError
from kio_server.engine.codecs import kernels
from kio_server.engine.codecs.base import Incomplete, Window
from kio_server.engine.codecs.markers import misread

MIXED_LINE_ENDS = (
    "the text has both LFs and a CR directly before a word, so it is unclear whether that CR ends a line. "
    "If it does, convert the file with tr '\\r' '\\n'. If not, use tr '\\r' ' '"
)

_LINE = re.compile(rb"[^\n\0]*")
_UP_TO_CR = re.compile(rb"[^\n\r\0]*")
_SPACE_IN_LINE = re.compile(rb"[^\S\n]*")
_LINE_END = re.compile(rb"\n|\r\S")
_BLANKS = re.compile(rb"[ \t\v\f]*")
_SPACE = re.compile(rb"\s*")
_CLOSE = re.compile(rb"\]")
_BREAK = re.compile(rb"[\n\r;]")


def more(window: Window) -> Incomplete:
    return Incomplete(len(window.view) + 1, "the text entry")


def _past_line_end(window: Window, offset: int) -> int:
    """Where the next line begins, if one ends at `offset`; otherwise `offset`."""
    ending = bytes(window.view[offset : offset + 2])
    if ending in (b"", b"\r") and not window.final:
        raise more(window)
    return offset + (2 if ending == b"\r\n" else ending[:1] in (b"\n", b"\r"))


def _cr_ends_line(window: Window, offset: int) -> bool:
    """Judges the CR at `offset` by the next line end, however far off, so that a walk and a lookup agree."""
    view = window.view
    word = _skip(_SPACE_IN_LINE, window, offset)
    if bytes(view[word : word + 1]) == b"\n":
        return False
    is_before_word = view[word - 1] == ord("\r")
    line_end = _LINE_END.search(view, word)
    if line_end is None:
        if not window.final:
            raise more(window)
        # The last line of a file may lack its LF.
        return is_before_word or b"\r" in bytes(view[word:])
    if line_end[0] == b"\n" and is_before_word:
        raise DataError(MIXED_LINE_ENDS)
    return line_end[0] != b"\n"


def _skip(pattern: re.Pattern[bytes], window: Window, offset: int) -> int:
    match = pattern.match(window.view, offset)
    return match.end() if match else offset


def line(window: Window, kind: str) -> tuple[bytes, int]:
    """The first line without its end, and its length with it."""
    view = window.view
    if not view:
        raise more(window)
    stop = _skip(_UP_TO_CR, window, 0)
    if bytes(view[stop : stop + 1]) == b"\r" and not _cr_ends_line(window, stop):
        stop = _skip(_LINE, window, stop)
    if stop < len(view) and view[stop] == 0:
        raise misread("binary data of another kind", kind)
    length = _past_line_end(window, stop)
    return bytes(view[:stop]).rstrip(b"\r").replace(b"\r", b" "), length


def past_blank_line(window: Window, offset: int) -> int:
    """Where the next line begins, if the rest of this one is blank; otherwise where its next word does."""
    return _past_line_end(window, _skip(_BLANKS, window, offset))


def bracketed(window: Window, kind: str, offset: int = 0) -> tuple[bytes, int]:
    """What lies between `[` and `]`, and the end of the object."""
    view = window.view
    opening = _skip(_SPACE, window, offset)
    if opening == len(view):
        raise more(window)
    if view[opening] != ord("["):
        raise misread("something else, with neither a binary marker nor '['", kind)
    close = _CLOSE.search(view, opening)
    if not close:
        rest = bytes(view[opening + 1 :])  # `in` is many times faster than a pattern
        if b"[" in rest or b"\0" in rest:
            raise DataError("the closing ']' is missing")
        raise more(window)
    after = _skip(_BLANKS, window, close.end())
    if bytes(view[after : after + 1]) == b"[":
        raise misread("several pairs of brackets on a line, as in a posterior", kind)
    body = bytes(view[opening + 1 : close.start()])
    # A matrix's first row starts a line, which shows the line ends of its text beyond doubt.
    cr = body.find(b"\r")
    if cr >= 0 and (b"\n" in body or (cr > 0 and not _cr_ends_line(window, opening + 1 + cr))):
        body = body.replace(b"\r", b" ")
    return body, _past_line_end(window, after)


def has_rows(body: Buffer) -> bool:
    return _BREAK.search(body) is not None


def rows_of(body: Buffer, dtype: str, kind: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """All the numbers, and how many each row that is not empty has."""
    try:
        return kernels.parse_numbers(body, np.dtype(dtype))
    except DataError as error:
        raise DataError(f"the text does not read as {kind}: {error}") from None


def numbers(body: Buffer, dtype: str, kind: str) -> NDArray[Any]:
    if dtype != "i1":
        return rows_of(body, dtype, kind)[0]
    wide = rows_of(body, "<i4", kind)[0]
    narrow = wide.astype(np.int8)
    if (narrow != wide).any():
        raise DataError(f"the text does not read as {kind}: it has a number outside -128 to 127")
    return narrow


def words(array: NDArray[Any]) -> list[bytes]:
    """The text of each number of a 1-D array."""
    return kernels.format_numbers(array).split()
