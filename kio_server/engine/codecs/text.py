"""The pieces that text objects are made of.

A line ends in LF, CR LF or CR, or at the true end of the input. Nothing is parsed until the object's end
is in sight, so a window that is offered again at twice the size costs a search and no more.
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

_LINE = re.compile(rb"[^\n\r\0]*")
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


def _skip(pattern: re.Pattern[bytes], window: Window, offset: int) -> int:
    match = pattern.match(window.view, offset)
    return match.end() if match else offset


def line(window: Window, kind: str) -> tuple[bytes, int]:
    """The first line without its end, and its length with it."""
    view = window.view
    if not view:
        raise more(window)
    stop = _skip(_LINE, window, 0)
    if stop < len(view) and view[stop] == 0:
        raise misread("binary data of another kind", kind)
    length = _past_line_end(window, stop)
    return bytes(view[:stop]), length


def past_blank_line(window: Window, offset: int) -> int:
    """Where the next line begins, if the rest of this one is blank; otherwise where its next word does."""
    return _past_line_end(window, _skip(_BLANKS, window, offset))


def bracketed(window: Window, kind: str, offset: int = 0) -> tuple[memoryview, int]:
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
    return view[opening + 1 : close.start()], _past_line_end(window, after)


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
