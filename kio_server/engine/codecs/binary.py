"""The pieces that binary objects are made of. Kaldi puts a tag, the size in bytes, before each number."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Packed
from kio_client.core.errors import DataError
from kio_server.engine.codecs.base import Head, Incomplete, Window
from kio_server.engine.codecs.markers import BINARY, misread

TAGGED = struct.Struct("<Bi")
FIRST_ITEM = len(BINARY) + TAGGED.size
"""Where the items of a list begin, after the marker and the count."""


def need(window: Window, length: int, what: str = "the entry") -> None:
    if len(window.view) < length:
        raise Incomplete(length, what)


def need_more(window: Window, least: int, what: str) -> None:
    """As `need`, for an object that shows its length only bit by bit, as a walk over it goes on.

    Asking for one byte more has the engine double the window, which keeps the repeated walks linear.
    """
    if len(window.view) < least:
        past_the_end = window.left is not None and least > window.left
        raise Incomplete(least if past_the_end else len(window.view) + 1, what)


def count_at(window: Window, offset: int, what: str = "the entry") -> int:
    """A tagged int32 that counts something."""
    need(window, offset + TAGGED.size, what)
    tag, count = TAGGED.unpack_from(window.view, offset)
    if tag != 4 or count < 0:
        raise DataError(f"{what} has a damaged size. Is the file damaged, or the offset wrong?")
    return int(count)


def counted(count: int) -> bytes:
    return TAGGED.pack(4, count)


def stored(window: Window, head: Head, what: str) -> tuple[Packed, int]:
    """The value of an object whose packed data lies in it as it is."""
    need(window, head.length, what)
    return Packed(head.encoding, head.rows, head.cols, window.view[head.start : head.length]), head.length


def check_tags(items: memoryview, size: int, kind: str) -> None:
    """Raises DataError unless these items, of which the last may be cut, are all tagged `size`."""
    tags = bytes(items)[:: size + 1]
    if tags.count(size) != len(tags):
        raise misread("a list of other items, or damage", kind)


def check_end(window: Window, length: int, kind: str) -> None:
    """Raises DataError if more numbers follow the object: no key begins with a tag.

    A stream is not asked for the next byte, which may be long in coming.
    """
    if length == len(window.view) and length < min(window.left or 0, window.limit):
        raise Incomplete(length + 1)
    if length < len(window.view) and window.view[length] in (1, 4):
        raise misread("a list with more numbers in it than that kind has", kind)


def untagged(items: memoryview, size: int = 4) -> bytearray:
    numbers = bytearray(items)
    del numbers[:: size + 1]
    return numbers


def tagged(numbers: Buffer, size: int = 4) -> Buffer:
    source = bytes(numbers)
    items = bytearray([size]) * (len(source) // size * (size + 1))
    for byte in range(size):
        items[byte + 1 :: size + 1] = source[byte::size]
    return items


def flat(array: NDArray[Any]) -> memoryview:
    """An array's bytes in row-major order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def wrapped(window: Window, offset: int, what: str) -> tuple[int, int]:
    """The start and end of a payload that follows kaldiio's length: a byte n, then an n-byte size."""
    start = offset + 1 + window.view[offset]
    need(window, start, what)
    return start, start + int.from_bytes(window.view[offset + 1 : start], "little")
