"""HTK feature matrices: a big-endian header and big-endian floats, with no marker."""

from __future__ import annotations

import re

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError
from kio_client.core.packed_layouts import HTK_HEADER
from kio_server.engine.codecs.base import Codec, Head, Incomplete, Window, malformed
from kio_server.engine.codecs.binary import need, stored
from kio_server.engine.codecs.markers import marker_in, mismatch, misread

_WHAT = "the HTK matrix"
_CHECKSUM = 0x1000
_CHECKSUM_MODULUS = 36897
_REFUSED_FLAGS = 0x0400 | 0x4000  # compressed, vector-quantised
_INTEGER_KINDS = (0, 5, 10)  # waveform, reflection coefficients, discrete
_NEXT_ENTRY = re.compile(rb"[\s!-~\x80-\xfe]{2}")


def _holds_floats(sample_kind: int) -> bool:
    return (sample_kind & 63) not in _INTEGER_KINDS and not sample_kind & _REFUSED_FLAGS


class HtkCodec(Codec):
    def measure(self, window: Window) -> Head:
        marker = marker_in(window.view)
        if marker and window.final and len(window.view) < HTK_HEADER.size:
            raise mismatch(marker, self.kind.name)
        need(window, HTK_HEADER.size, _WHAT)
        rows, _, row_size, sample_kind = HTK_HEADER.unpack_from(window.view)
        length = HTK_HEADER.size + rows * row_size
        sound = rows >= 0 and row_size >= (4 if rows else 0) and row_size % 4 == 0
        floats = _holds_floats(sample_kind)
        # The bytes of a large row count can look like a marker, so a marker matters only in a bad header.
        if marker and not (sound and floats and length <= (window.left or length)):
            raise mismatch(marker, self.kind.name)
        if not floats:
            raise DataError(
                "the HTK header stands for compressed or integer samples; only floats can be read"
            )
        if not sound:
            raise misread("no HTK header", self.kind.name)
        if sample_kind & _CHECKSUM:
            return Head(E.HTK, rows, row_size // 4, _past_checksum(window, length))
        return Head(E.HTK, rows, row_size // 4, length, 0)

    def decode(self, window: Window) -> tuple[Packed, int]:
        head = self.measure(window)
        if head.start is not None:
            return stored(window, head, _WHAT)
        need(window, head.length, _WHAT)
        rows, period, row_size, sample_kind = HTK_HEADER.unpack_from(window.view)
        header = HTK_HEADER.pack(rows, period, row_size, sample_kind & ~_CHECKSUM)
        data = header + window.view[HTK_HEADER.size : HTK_HEADER.size + rows * row_size]
        return Packed(E.HTK, rows, head.cols, data), head.length

    def _check(self, value: Packed) -> None:
        rows, _, row_size, sample_kind = HTK_HEADER.unpack_from(value.data)
        if (rows, row_size) != (value.rows, 4 * value.cols) or (rows and not row_size):
            raise malformed(
                self.kind,
                f"the matrix is {value.rows:,} x {value.cols:,}, but its header has "
                f"num_samples {rows:,} and sample_size {row_size:,}, which is 4 bytes a column",
            )
        if not _holds_floats(sample_kind):
            raise malformed(self.kind, f"sample_kind {sample_kind} stands for compressed or integer samples")

    def _binary(self, value: Packed) -> list[Buffer]:
        return [value.data]


def _past_checksum(window: Window, length: int) -> int:
    """HTK follows a flagged matrix with two bytes. Kaldi writes the flag that it is given, and no bytes."""
    if window.left == length:
        return length
    if window.left == length + 2:
        return length + 2
    if len(window.view) < length + 3:
        raise Incomplete(max(length, len(window.view)) + 1, _WHAT)
    after = window.view[length : length + 2]
    checksum = int.from_bytes(window.view[HTK_HEADER.size : length], "big") % _CHECKSUM_MODULUS
    return length + 2 if after == checksum.to_bytes(2, "big") or not _NEXT_ENTRY.match(after) else length
