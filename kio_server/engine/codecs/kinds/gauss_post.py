"""Gaussian posteriors: for each frame, a list of ids that each have a float vector."""

from __future__ import annotations

import re
import struct
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError
from kio_server.engine.codecs import text
from kio_server.engine.codecs.base import MAX_COUNT, Codec, Window, malformed
from kio_server.engine.codecs.binary import FIRST_ITEM, TAGGED, check_end, count_at, counted, need_more
from kio_server.engine.codecs.kinds.lists import counts_of
from kio_server.engine.codecs.markers import BINARY, WORD, marker_of, mismatch, misread

_KIND = "gauss_post"
_WHAT = "the Gaussian posterior"
_ITEM = struct.Struct("<Bi4si")
"""A tag, the id, the vector's token and tag, its length."""
_VECTOR = b"FV \x04"
_INTEGER = re.compile(rb"\s*([+-]?\d{0,18})")


def _packed(counts: list[int], heads: list[int], numbers: list[Buffer]) -> Packed:
    return Packed(
        E.GAUSS_POST, len(counts), 1, b"".join([np.array(counts + heads, "<i4").tobytes(), *numbers])
    )


def _read(window: Window) -> tuple[Packed, int]:
    view = window.view
    counts: list[int] = []
    heads: list[int] = []
    vectors: list[Buffer] = []
    offset = FIRST_ITEM
    try:
        for _ in range(count_at(window, len(BINARY), _WHAT)):
            tag, count = TAGGED.unpack_from(view, offset)
            if tag != 4 or count < 0:
                raise misread("a list of other items, or damage", _KIND)
            counts.append(count)
            offset += TAGGED.size
            for _ in range(count):
                tag, label, token, size = _ITEM.unpack_from(view, offset)
                if tag != 4 or token != _VECTOR or size < 0:
                    raise misread("an item that is not an id and a float vector", _KIND)
                heads += label, size
                start = offset + _ITEM.size
                offset = start + 4 * size
                vectors.append(view[start:offset])
    except struct.error:
        offset = max(offset, len(view)) + 1
    need_more(window, offset, _WHAT)
    check_end(window, offset, _KIND)
    return _packed(counts, heads, vectors), offset


def _integer(window: Window, offset: int, least: int) -> tuple[int, int]:
    match = _INTEGER.match(window.view, offset)
    assert match  # the pattern takes the empty string
    digits, after = match[1].lstrip(b"+-"), bytes(window.view[match.end() : match.end() + 1])
    if not after and not (digits and window.final):
        raise text.more(window)
    if not digits or after.strip() or not least <= int(match[1]) <= MAX_COUNT:
        raise misread("text with no count or id where one belongs", _KIND)
    return int(match[1]), match.end()


def _parse(window: Window) -> tuple[Packed, int]:
    counts: list[int] = []
    heads: list[int] = []
    words: list[bytes] = []
    frames, offset = _integer(window, 0, 0)
    for _ in range(frames):
        count, offset = _integer(window, offset, 0)
        counts.append(count)
        for _ in range(count):
            label, offset = _integer(window, offset, -MAX_COUNT - 1)
            body, offset = text.bracketed(window, _KIND, offset)
            if text.has_rows(body):
                raise DataError("a vector of the Gaussian posterior runs over more than one line")
            vector = bytes(body).split()
            heads += label, len(vector)
            words += vector
    length = text.past_blank_line(window, offset)
    if not (counts and counts[-1]) and length < len(window.view) and window.view[length - 1] not in b"\r\n":
        raise misread("a line with more on it than its counts say", _KIND)
    return _packed(counts, heads, [text.numbers(b" ".join(words), "<f4", _KIND).tobytes()]), length


class GaussPostCodec(Codec):
    def decode(self, window: Window) -> tuple[Packed, int]:
        marker = marker_of(window)
        if marker and marker is not WORD:
            raise mismatch(marker, _KIND)
        return _read(window) if marker else _parse(window)

    def _split(self, value: Packed) -> tuple[tuple[int, ...], list[list[int]], NDArray[np.float32]]:
        """The counts, each item's id and length, and all numbers. Raises BadValueError if they disagree."""
        counts = counts_of(self.kind, value)
        start = 4 * value.rows + 8 * sum(counts)
        if start <= len(value.data):
            heads = np.frombuffer(memoryview(value.data)[4 * value.rows : start], "<i4").reshape(-1, 2)
            sizes = heads[:, 1]
            if sizes.min(initial=0) >= 0 and start + 4 * int(sizes.sum(dtype=np.int64)) == len(value.data):
                return counts, heads.tolist(), np.frombuffer(value.data, "<f4", offset=start)
        raise malformed(self.kind, "its counts and its bytes disagree")

    def _binary(self, value: Packed) -> list[Buffer]:
        counts, heads, numbers = self._split(value)
        data, items, offset = numbers.tobytes(), iter(heads), 0
        pieces = [BINARY, counted(value.rows)]
        for count in counts:
            pieces.append(counted(count))
            for label, size in islice(items, count):
                pieces += _ITEM.pack(4, label, _VECTOR, size), data[offset : offset + 4 * size]
                offset += 4 * size
        return [b"".join(pieces)]

    def _text(self, value: Packed) -> list[Buffer]:
        counts, heads, numbers = self._split(value)
        items = iter(heads)
        layout = [b"%d " % value.rows]
        for count in counts:
            layout.append(b"%d " % count)
            layout += [b"%d  [ %s]\n" % (label, b"%s " * size) for label, size in islice(items, count)]
        return [b"".join(layout) % tuple(text.words(numbers)), b"\n"]
