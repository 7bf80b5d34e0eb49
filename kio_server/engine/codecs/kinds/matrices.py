"""Float, double and compressed matrices, and their shapes alone."""

from __future__ import annotations

from collections.abc import Mapping

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError
from kio_client.core.kinds import COMPRESSED, KINDS, Kind
from kio_client.core.packed_layouts import COMPRESSED_HEADER, DTYPES, packed_size
from kio_server.engine.codecs import kernels, markers, text
from kio_server.engine.codecs.base import Codec, Head, Incomplete, Window, malformed
from kio_server.engine.codecs.binary import TAGGED, count_at, counted, flat, need
from kio_server.engine.codecs.encodings import array_of
from kio_server.engine.codecs.kinds.arrays import ArrayCodec
from kio_server.engine.codecs.markers import Marker, mismatch

_MARKERS: Mapping[int, Marker] = {
    E.FLOAT32: markers.FM,
    E.FLOAT64: markers.DM,
    E.CM: markers.CM,
    E.CM2: markers.CM2,
    E.CM3: markers.CM3,
}
_ENCODINGS = {marker: encoding for encoding, marker in _MARKERS.items()}
_STRAY = bytes(4)
"""Kaldi writes an empty compressed matrix this much longer than it reads it."""


class MatrixCodec(ArrayCodec):
    what = "the matrix"

    def _head(self, window: Window, marker: Marker) -> Head:
        encoding = _ENCODINGS.get(marker)
        if encoding is None:
            raise mismatch(marker, self.kind.name)
        start = len(marker.prefix)
        if encoding in COMPRESSED:
            need(window, start + COMPRESSED_HEADER.size, self.what)
            _, rows, cols = COMPRESSED_HEADER.unpack_from(window.view, start)
            if rows < 0 or cols < 0:
                raise DataError("the matrix has a negative size. Is the file damaged, or the offset wrong?")
            if rows == cols == 0:
                length = _past_stray(window, start + COMPRESSED_HEADER.size)
                return Head(E.FLOAT32, 0, 0, length, length)
        else:
            rows = count_at(window, start, self.what)
            cols = count_at(window, start + TAGGED.size, self.what)
            start += 2 * TAGGED.size
        return Head(encoding, rows, cols, start + (packed_size(encoding, rows, cols) or 0), start)

    def _parse(self, window: Window) -> tuple[Packed, int]:
        body, length = text.bracketed(window, self.kind.name)
        encoding = self.kind.encodings[0]
        numbers, counts = text.rows_of(body, DTYPES[encoding], self.kind.name)
        cols = int(counts[0]) if len(counts) else 0
        if (counts != cols).any():
            row = int((counts != cols).argmax())
            raise DataError(
                f"the matrix is ragged: row 0 has {cols} numbers, but row {row} has {counts[row]}"
            )
        return Packed(encoding, len(counts), cols, flat(numbers)), length

    def _check(self, value: Packed) -> None:
        if value.encoding in COMPRESSED and COMPRESSED_HEADER.unpack_from(value.data)[1:] != value[1:3]:
            raise malformed(self.kind, "its compressed header gives another shape")

    def _binary(self, value: Packed) -> list[Buffer]:
        encoding, rows, cols, data = value
        if not rows * cols:
            # The only empty matrix that every reader takes.
            return [(markers.DM if encoding == E.FLOAT64 else markers.FM).prefix + counted(0) * 2]
        prefix = _MARKERS[encoding].prefix
        return [prefix if encoding in COMPRESSED else prefix + counted(rows) + counted(cols), data]

    def _text(self, value: Packed) -> list[Buffer]:
        if not value.rows * value.cols:
            return [b" [ ]\n"]
        return [b" [", kernels.format_numbers(array_of(value).reshape(value.rows, value.cols)), b"]\n"]


def _past_stray(window: Window, length: int) -> int:
    after = bytes(window.view[length : length + len(_STRAY)])
    if after == _STRAY:
        return length + len(_STRAY)
    if _STRAY.startswith(after) and (after or not window.final):
        raise Incomplete(length + len(after) + 1, MatrixCodec.what)
    return length


class ShapeCodec(Codec):
    def __init__(self, kind: Kind, form: int) -> None:
        super().__init__(kind, form)
        # Doubles, so that no text matrix overflows.
        self._matrix = MatrixCodec(Kind(kind.name, 2, KINDS["double_matrix"].encodings))

    def decode(self, window: Window) -> tuple[Packed, int]:
        head = self._matrix.measure(window)
        return Packed(E.NONE, head.rows, head.cols), head.length
