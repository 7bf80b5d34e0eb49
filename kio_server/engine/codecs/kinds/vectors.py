"""Vectors of floats, which have a marker of their own, and of integers, which have a tag on every item."""

from __future__ import annotations

import re

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.kinds import Kind
from kio_client.core.packed_layouts import DTYPES
from kio_server.engine.codecs import kernels, text
from kio_server.engine.codecs.base import Head, Window, malformed
from kio_server.engine.codecs.binary import (
    FIRST_ITEM,
    TAGGED,
    check_end,
    check_tags,
    count_at,
    counted,
    flat,
    need,
    tagged,
    untagged,
)
from kio_server.engine.codecs.encodings import array_of
from kio_server.engine.codecs.kinds.arrays import ArrayCodec
from kio_server.engine.codecs.markers import BINARY, DV, FV, WORD, Marker, mismatch, misread

_IN_BRACKETS = re.compile(rb"\s*\[([^\]]*)\]\s*")


class _VectorCodec(ArrayCodec):
    what = "the vector"

    def _parsed(self, body: Buffer) -> Packed:
        encoding = self.kind.encodings[0]
        numbers = text.numbers(body, DTYPES[encoding], self.kind.name)
        return Packed(encoding, len(numbers), 1, flat(numbers))


class FloatVectorCodec(_VectorCodec):
    def _head(self, window: Window, marker: Marker) -> Head:
        if marker not in (FV, DV):
            raise mismatch(marker, self.kind.name)
        encoding, size = (E.FLOAT32, 4) if marker is FV else (E.FLOAT64, 8)
        count = count_at(window, len(marker.prefix), self.what)
        start = len(marker.prefix) + TAGGED.size
        return Head(encoding, count, 1, start + count * size, start)

    def _parse(self, window: Window) -> tuple[Packed, int]:
        body, length = text.bracketed(window, self.kind.name)
        if text.has_rows(body):
            raise misread("a text matrix", self.kind.name)
        return self._parsed(body), length

    def _binary(self, value: Packed) -> list[Buffer]:
        return [(FV if value.encoding == E.FLOAT32 else DV).prefix + counted(value.rows), value.data]

    def _text(self, value: Packed) -> list[Buffer]:
        return [b" [ ", kernels.format_numbers(array_of(value)), b"]\n"]


class IntVectorCodec(_VectorCodec):
    """`Head.start` is never set for a tagged vector: its bytes are data only once their tags are checked."""

    def __init__(self, kind: Kind, form: int) -> None:
        super().__init__(kind, form)
        self._encoding, self._size = (E.TAGGED_INT32, 4) if kind.encodings[0] == E.INT32 else (E.INT8, 1)

    def _head(self, window: Window, marker: Marker) -> Head:
        if marker is not WORD:
            raise mismatch(marker, self.kind.name)
        count = count_at(window, len(BINARY), self.what)
        length = FIRST_ITEM + count * (self._size + 1)
        check_tags(window.view[FIRST_ITEM : min(length, FIRST_ITEM + 1)], self._size, self.kind.name)
        check_end(window, length, self.kind.name)  # a posterior begins like a vector
        return Head(self._encoding, count, 1, length)

    def _read(self, window: Window, head: Head) -> tuple[Packed, int]:
        items = window.view[FIRST_ITEM : head.length]
        check_tags(items, self._size, self.kind.name)
        need(window, head.length, self.what)
        data = items if self._size == 4 else untagged(items, 1)
        return Packed(head.encoding, head.rows, 1, data), head.length

    def _parse(self, window: Window) -> tuple[Packed, int]:
        body, length = text.line(window, self.kind.name)
        if b";" in body:
            raise misread("';', as in a vector of vectors or of pairs", self.kind.name)
        if b"[" in body:
            # kaldiio's form.
            match = _IN_BRACKETS.fullmatch(body)
            if not match:
                raise misread("brackets as in a text matrix or a posterior", self.kind.name)
            body = match[1]
        return self._parsed(body), length

    def _check(self, value: Packed) -> None:
        if value.encoding == E.TAGGED_INT32 and bytes(value.data)[::5].count(4) != value.rows:
            raise malformed(self.kind, "an item lacks its tag")

    def _binary(self, value: Packed) -> list[Buffer]:
        items = value.data if value.encoding == E.TAGGED_INT32 else tagged(value.data, self._size)
        return [BINARY + counted(value.rows), items]

    def _text(self, value: Packed) -> list[Buffer]:
        return [kernels.format_numbers(array_of(value).astype("<i4", copy=False)), b"\n"]
