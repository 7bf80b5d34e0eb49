"""Lists of pairs, lists of lists and posteriors. In binary each is one run of tagged 4-byte words."""

from __future__ import annotations

import re
import struct
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Batch, Buffer, Packed
from kio_client.core.errors import DataError
from kio_client.core.kinds import Kind
from kio_client.core.packed_layouts import DTYPES
from kio_client.kernels import split
from kio_server.engine.codecs import text
from kio_server.engine.codecs.base import Codec, Window, malformed
from kio_server.engine.codecs.binary import (
    FIRST_ITEM,
    TAGGED,
    check_end,
    check_tags,
    count_at,
    counted,
    flat,
    need_more,
    tagged,
    untagged,
)
from kio_server.engine.codecs.encodings import array_of
from kio_server.engine.codecs.markers import BINARY, WORD, marker_of, mismatch, misread

_WHAT = "the list"
_COUNT = struct.Struct("<xI")  # unsigned, so that a damaged count cannot lead backwards
_BULK_ROWS = 32
"""Below this, a Python loop over the rows costs less than the calls into numpy."""
_FRAMES = re.compile(rb"(?:\s*\[[^\[\];]*\])*\s*")


def counts_of(kind: Kind, value: Packed) -> tuple[int, ...]:
    """The counts that a nested value begins with, one to a row. Raises BadValueError if it has none."""
    if len(value.data) < 4 * value.rows:
        raise malformed(kind, f"its bytes are too few for {value.rows:,} rows")
    # Unsigned, so that a negative count asks for more bytes than there can be.
    return struct.unpack_from(f"<{value.rows}I", value.data)


class _ListCodec(Codec):
    def decode(self, window: Window) -> tuple[Packed, int]:
        marker = marker_of(window)
        if marker is None:
            line, length = text.line(window, self.kind.name)
            return self._parse(line), length
        if marker is not WORD:
            raise mismatch(marker, self.kind.name)
        return self._read(window, count_at(window, len(BINARY), _WHAT))

    def _words(self, window: Window, length: int) -> bytearray:
        """All the words after the first count, without their tags."""
        items = window.view[FIRST_ITEM:length]
        check_tags(items, 4, self.kind.name)
        need_more(window, length, _WHAT)
        check_end(window, length, self.kind.name)
        return untagged(items)

    @abstractmethod
    def _read(self, window: Window, rows: int) -> tuple[Packed, int]: ...

    @abstractmethod
    def _parse(self, line: bytes) -> Packed: ...


class PairsCodec(_ListCodec):
    def _read(self, window: Window, rows: int) -> tuple[Packed, int]:
        length = FIRST_ITEM + rows * 2 * TAGGED.size
        return Packed(self.kind.encodings[0], rows, 2, self._words(window, length)), length

    def _parse(self, line: bytes) -> Packed:
        encoding = self.kind.encodings[0]
        numbers, counts = text.rows_of(line, DTYPES[encoding], self.kind.name)
        if (counts != 2).any() or line.count(b";") != max(len(counts) - 1, 0):
            raise misread("text other than pairs with ';' between them", self.kind.name)
        return Packed(encoding, len(counts), 2, flat(numbers))

    def encode_all(self, batch: Batch, text: bool) -> list[bytes] | None:
        if text or set(batch.cols) != {2} or not self._is_uniform(batch):
            return None
        items = tagged(b"".join(batch.data))
        pieces = split(items, [rows * 2 * TAGGED.size for rows in batch.rows])
        return [BINARY + counted(rows) + piece for rows, piece in zip(batch.rows, pieces, strict=True)]

    def _check(self, value: Packed) -> None:
        if value.cols != 2:
            raise malformed(self.kind, f"pairs have 2 columns, not {value.cols:,}")

    def _binary(self, value: Packed) -> list[Buffer]:
        return [BINARY + counted(value.rows), tagged(value.data)]

    def _text(self, value: Packed) -> list[Buffer]:
        words = tuple(text.words(array_of(value)))
        return [b"; ".join([b"%s %s "] * value.rows) % words, b"\n"]


class _NestedCodec(_ListCodec):
    """On disk each row's count stands before its items. Packed, all the counts come first."""

    width: int
    """Words to an item."""

    def _read(self, window: Window, rows: int) -> tuple[Packed, int]:
        data, length = (rows >= _BULK_ROWS and self._read_even(window, rows)) or self._walk(window, rows)
        return Packed(self.kind.encodings[0], rows, 1, data), length

    def _walk(self, window: Window, rows: int) -> tuple[bytes, int]:
        view, unpack, step = window.view, _COUNT.unpack_from, TAGGED.size * self.width
        offset = FIRST_ITEM
        counts = []
        try:
            for _ in range(rows):
                (count,) = unpack(view, offset)
                counts.append(count)
                offset += 5 + step * count
        except struct.error:
            offset += TAGGED.size * (rows - len(counts))
        words = self._words(window, offset)
        head = struct.pack(f"<{rows}I", *counts)
        if rows >= _BULK_ROWS:
            return head + np.frombuffer(words, "<i4")[self._is_item(head)].tobytes(), offset
        start = 0
        for count in counts:
            del words[start : start + 4]
            start += 4 * self.width * count
        return head + words, offset

    def _is_item(self, counts: Buffer) -> NDArray[np.bool_]:
        """For each word on disk, whether it belongs to an item rather than being a count."""
        sizes = np.frombuffer(counts, "<u4").astype(np.intp) * self.width + 1
        ends = sizes.cumsum()
        mask = np.ones(ends[-1], bool)
        mask[ends - sizes] = False
        return mask

    def _read_even(self, window: Window, rows: int) -> tuple[bytes, int] | None:
        """A shortcut for rows that are all as long as the first, as in a posterior of an alignment."""
        view = window.view
        count = count_at(window, FIRST_ITEM, _WHAT)
        stride = TAGGED.size * (1 + self.width * count)
        length = FIRST_ITEM + rows * stride
        if length > len(view) or view[length - stride : length - stride + TAGGED.size] != counted(count):
            return None
        counts = np.ndarray(rows, "<i4", view, FIRST_ITEM + 1, (stride,)).tobytes()
        if counts != counts[:4] * rows:
            return None
        words = np.frombuffer(self._words(window, length), "<i4").reshape(rows, -1)
        return counts + words[:, 1:].tobytes(), length

    def _split(self, value: Packed) -> tuple[tuple[int, ...], NDArray[np.int32]]:
        """The counts, and the words of all items. Raises BadValueError if they disagree."""
        counts = counts_of(self.kind, value)
        if len(value.data) != 4 * (value.rows + self.width * sum(counts)):
            raise malformed(self.kind, "its counts and its bytes disagree")
        return counts, np.frombuffer(value.data, "<i4")[value.rows :]

    def _binary(self, value: Packed) -> list[Buffer]:
        counts, items = self._split(value)
        if value.rows < _BULK_ROWS:
            start, data = 0, bytes(tagged(items.tobytes()))
            pieces = [BINARY, counted(value.rows)]
            for count in counts:
                stop = start + TAGGED.size * self.width * count
                pieces += TAGGED.pack(4, count), data[start:stop]
                start = stop
            return [b"".join(pieces)]
        head = value.data[: 4 * value.rows]
        is_item = self._is_item(head)
        words = np.empty(len(is_item), "<i4")
        words[~is_item], words[is_item] = np.frombuffer(head, "<i4"), items
        return [BINARY + counted(value.rows), tagged(flat(words))]

    def _joined(self, counts: list[int], items: NDArray[np.int32]) -> Packed:
        data = np.array(counts, "<i4").tobytes() + items.tobytes()
        return Packed(self.kind.encodings[0], len(counts), 1, data)


class RaggedCodec(_NestedCodec):
    width = 1

    def _parse(self, line: bytes) -> Packed:
        *rows, rest = line.split(b";")
        if rest.strip():
            raise misread("a list that does not end in ';'", self.kind.name)
        return self._joined([len(row.split()) for row in rows], text.numbers(line, "<i4", self.kind.name))

    def _text(self, value: Packed) -> list[Buffer]:
        counts, items = self._split(value)
        layout = b"".join([b"%s " * count + b"; " for count in counts])
        return [layout % tuple(text.words(items)), b"\n"]


class PosteriorCodec(_NestedCodec):
    width = 2

    def _parse(self, line: bytes) -> Packed:
        name = self.kind.name
        if not _FRAMES.fullmatch(line):
            raise misread("text other than frames in brackets on one line", name)
        frames = [frame.split() for frame in line.replace(b"[", b" ").split(b"]")[:-1]]
        if any(len(frame) % 2 for frame in frames):
            raise DataError("a frame of the posterior has an id with no weight")
        words = [word for frame in frames for word in frame]
        items = np.empty(len(words), "<i4")
        items[0::2] = text.numbers(b" ".join(words[0::2]), "<i4", name)
        items[1::2] = text.numbers(b" ".join(words[1::2]), "<f4", name).view("<i4")
        return self._joined([len(frame) // 2 for frame in frames], items)

    def _text(self, value: Packed) -> list[Buffer]:
        counts, items = self._split(value)
        words = [b""] * len(items)
        words[0::2] = text.words(items[0::2].copy())
        words[1::2] = text.words(items[1::2].copy().view("<f4"))
        layout = b"".join([b"[ " + b"%s %s " * count + b"] " for count in counts])
        return [layout % tuple(words), b"\n"]
