"""Finds runs of plain objects in bulk.

A scan takes only what is whole and well formed, and stops silently at anything else. The codecs read, or
report, what it leaves. The byte after an object can show that it is not what it seems, so one that ends with
the view is taken only if the view is `final`: if it ends where the input does.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from kio_client.core.batch import Buffer, Encoding, Packed
from kio_client.core.errors import DataError
from kio_client.kernels import WORD_BYTES
from kio_client.kernels.expansion import HEADER, compressed_size
from kio_server.engine.codecs.kernels import dispatch
from kio_server.engine.codecs.kernels.numbers import parse_numbers


class Form(IntEnum):
    """A family of objects that the kernels know."""

    NONE = 0
    MATRIX = 1
    VECTOR = 2
    INT32_VECTOR = 3
    INT32 = 4
    FLOAT = 5
    BOOL = 6
    INT8_VECTOR = 7
    BLOB = 8
    TOKEN = 9
    TOKEN_VECTOR = 10
    DOUBLE = 11
    INT32_PAIRS = 12
    FLOAT_PAIRS = 13
    RAGGED = 14
    POSTERIOR = 15


class Scan(NamedTuple):
    """Consecutive entries of an archive, in the columns of a Batch."""

    length: int
    """The bytes that they take."""
    keys: list[bytes]
    starts: list[int]
    """The offset of each object, just after its `key `."""
    encodings: list[int]
    rows: list[int]
    cols: list[int]
    data: list[Buffer]


Columns = tuple[list[int], list[int], list[int], list[Buffer]]


def scan_archive(view: Buffer, form: int, final: bool = True) -> Scan:
    """The run of plain `key object` entries at the start of `view`. Their data may be slices of it."""
    view, at = memoryview(view), 0
    if dispatch.compiled():
        return Scan(*dispatch.native.scan_archive(view, form, final))
    keys, starts, values = [], [], []
    while (key := _KEY.match(view, at)) and (found := _object(view[key.end() :], form, final)):
        keys.append(key[1])
        starts.append(key.end())
        values.append(found[0])
        at = key.end() + found[1]
    return Scan(at, keys, starts, *_columns(values))


def scan_objects(view: Buffer, starts: Sequence[int], form: int, final: bool = True) -> Columns:
    """The encodings, rows, cols and data of the objects at `starts`, up to the first that is not plain."""
    view, values = memoryview(view), []
    if dispatch.compiled():
        return dispatch.native.scan_objects(view, list(starts), form, final)
    for start in starts:
        if start < 0 or not (found := _object(view[start:], form, final)):
            break
        values.append(found[0])
    return _columns(values)


def scan_shape(head: Buffer, left: int) -> tuple[int, int] | None:
    """The rows and cols of a plain matrix that begins with `head`, if it ends within `left` bytes."""
    if dispatch.compiled():
        return dispatch.native.scan_shape(head, left)
    found = _object(memoryview(head), Form.MATRIX, final=True, unseen=left - len(head))
    return found[0][1:3] if found and left >= len(head) else None


def _columns(values: list[Packed]) -> Columns:
    return (
        [value.encoding for value in values],
        [value.rows for value in values],
        [value.cols for value in values],
        [value.data for value in values],
    )


_Found = tuple[Packed, int] | None
"""A value and the length of its object. Where that passes the view, the value's data is cut short."""
_Pattern = tuple[re.Pattern[bytes], Callable[[memoryview, re.Match[bytes]], _Found]]

_WORD = b"[%b]+" % re.escape(WORD_BYTES)
_KEY = re.compile(rb"(%b) " % _WORD)
_TAG = re.compile(rb"[\x01\x04]")
_COUNT = re.compile(rb"\x04(.{4})", re.DOTALL)
_NOT_AUDIO = rb"(?!RIF[FX]|NIST_1A)"  # the header of an audio file can begin like a line of text
_REALS = {b"F": (Encoding.FLOAT32, 4), b"D": (Encoding.FLOAT64, 8)}


def _object(view: memoryview, form: int, final: bool, unseen: int = 0) -> _Found:
    for pattern, read in _OBJECTS.get(form, ()):
        if (head := pattern.match(view)) and (found := read(view, head)):
            if found[1] > len(view) + unseen or (found[1] == len(view) and not final):
                return None
            # No key begins with a tag, so one that follows shows that the object only begins like this form.
            return None if _TAG.match(view, found[1]) else found
    return None


def _stored(view: memoryview, start: int, size: int, encoding: int, rows: int, cols: int = 1) -> _Found:
    if min(rows, cols) < 0:
        return None
    return Packed(encoding, rows, cols, view[start : start + size]), start + size


def _int(field: bytes) -> int:
    return int.from_bytes(field, "little", signed=True)


def _matrix(view: memoryview, head: re.Match[bytes]) -> _Found:
    (encoding, width), rows, cols = _REALS[head[1]], _int(head[2]), _int(head[3])
    if (rows == 0) != (cols == 0):
        return None
    return _stored(view, head.end(), rows * cols * width, encoding, rows, cols)


def _compressed(view: memoryview, head: re.Match[bytes]) -> _Found:
    encoding, (_, _, rows, cols) = Encoding[head[1].decode()], HEADER.unpack(head[2])
    if rows == 0 or cols == 0:
        return None
    return _stored(view, head.start(2), compressed_size(encoding, rows, cols), encoding, rows, cols)


def _vector(view: memoryview, head: re.Match[bytes]) -> _Found:
    (encoding, width), rows = _REALS[head[1]], _int(head[2])
    return _stored(view, head.end(), rows * width, encoding, rows)


def _tagged(encoding: int, cols: int, view: memoryview, head: re.Match[bytes]) -> _Found:
    rows, width = _int(head[1]), 1 if encoding == Encoding.INT8 else 4
    found = _stored(view, head.end(), rows * cols * (1 + width), encoding, rows, cols)
    if not found:
        return None
    items = bytearray(found[0].data)
    if items[:: 1 + width].count(width) != rows * cols:
        return None
    if encoding != Encoding.TAGGED_INT32:
        del items[:: 1 + width]
    return found[0]._replace(data=bytes(items)), found[1]


def _nested(encoding: int, words: int, view: memoryview, head: re.Match[bytes]) -> _Found:
    rows, at, counts, items = _int(head[1]), head.end(), [], []
    for _ in range(rows):
        count = _COUNT.match(view[at:])
        if not (count and (row := _tagged(Encoding.INT32, words, view[at:], count))):
            return None
        counts.append(count[1])
        items.append(row[0].data)
        at += row[1]
    return None if rows < 0 else (Packed(encoding, rows, 1, b"".join([*counts, *items])), at)


def _scalar(encoding: int, view: memoryview, head: re.Match[bytes]) -> _Found:
    return Packed(encoding, 1, 1, head[1]), head.end()


def _number(encoding: int, dtype: str, view: memoryview, head: re.Match[bytes]) -> _Found:
    try:
        return Packed(encoding, 1, 1, parse_numbers(head[1], dtype)[0].tobytes()), head.end()
    except DataError:
        return None


def _bool(view: memoryview, head: re.Match[bytes]) -> _Found:
    return Packed(Encoding.INT8, 1, 1, struct.pack("?", head[1] == b"T")), head.end()


def _blob(view: memoryview, head: re.Match[bytes]) -> _Found:
    return _stored(view, head.end(), _int(head[1]), Encoding.BYTES, _int(head[1]))


def _tokens(view: memoryview, head: re.Match[bytes]) -> _Found:
    tokens = head[1] or b""
    return Packed(Encoding.BYTES, len(tokens.split()), 1, tokens), head.end()


def _binary(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\0B" + pattern, re.DOTALL)


_TAGGED = _binary(_COUNT.pattern)
_NUMBER_LINE = re.compile(rb"([-+.\w]+) ?\n")
_BINARY_REALS: list[_Pattern] = [
    (_TAGGED, partial(_scalar, Encoding.FLOAT32)),
    (_binary(rb"\x08(.{8})"), partial(_scalar, Encoding.FLOAT64)),
]
_OBJECTS: dict[int, list[_Pattern]] = {
    Form.MATRIX: [
        (_binary(rb"([FD])M \x04(.{4})\x04(.{4})"), _matrix),
        (_binary(rb"(CM[23]?) (.{16})"), _compressed),
    ],
    Form.VECTOR: [(_binary(rb"([FD])V \x04(.{4})"), _vector)],
    Form.INT32_VECTOR: [(_TAGGED, partial(_tagged, Encoding.TAGGED_INT32, 1))],
    Form.INT32_PAIRS: [(_TAGGED, partial(_tagged, Encoding.INT32, 2))],
    Form.FLOAT_PAIRS: [(_TAGGED, partial(_tagged, Encoding.FLOAT32, 2))],
    Form.RAGGED: [(_TAGGED, partial(_nested, Encoding.RAGGED_INT32, 1))],
    Form.POSTERIOR: [(_TAGGED, partial(_nested, Encoding.POSTERIOR, 2))],
    Form.INT32: [
        (_TAGGED, partial(_scalar, Encoding.INT32)),
        (_NUMBER_LINE, partial(_number, Encoding.INT32, "i4")),
    ],
    Form.FLOAT: [*_BINARY_REALS, (_NUMBER_LINE, partial(_number, Encoding.FLOAT32, "f4"))],
    Form.DOUBLE: [*_BINARY_REALS, (_NUMBER_LINE, partial(_number, Encoding.FLOAT64, "f8"))],
    Form.BOOL: [(_binary(rb"(?!F[MV](?: |\Z))([TF])"), _bool)],
    Form.INT8_VECTOR: [(_TAGGED, partial(_tagged, Encoding.INT8, 1))],
    Form.BLOB: [(_binary(rb"\x14\x11\x22\x20(.{8})"), _blob)],
    Form.TOKEN: [(re.compile(_NOT_AUDIO + rb"(%b) ?\n" % _WORD), _tokens)],
    Form.TOKEN_VECTOR: [(re.compile(_NOT_AUDIO + rb"(?:(%b(?: %b)*) ?)?\n" % (_WORD, _WORD)), _tokens)],
}
