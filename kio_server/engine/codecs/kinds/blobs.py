"""Bytes behind a length, as kaldi_native_io stores them."""

from __future__ import annotations

import struct

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError
from kio_server.engine.codecs.base import Codec, Head, Window, malformed
from kio_server.engine.codecs.binary import need, stored
from kio_server.engine.codecs.markers import BLOB, marker_of, mismatch, misread

_SIZE = struct.Struct("<q")
_START = len(BLOB.prefix) + _SIZE.size


class BlobCodec(Codec):
    def measure(self, window: Window) -> Head:
        marker = marker_of(window)
        if marker is not BLOB:
            raise mismatch(marker, "blob") if marker else misread("no binary marker", "blob")
        need(window, _START, "the blob")
        (size,) = _SIZE.unpack_from(window.view, len(BLOB.prefix))
        if size < 0:
            raise DataError("the blob has a negative size. Is the file damaged?")
        return Head(E.BYTES, size, 1, _START + size, _START)

    def decode(self, window: Window) -> tuple[Packed, int]:
        return stored(window, self.measure(window), "the blob")

    def _check(self, value: Packed) -> None:
        if value.rows != len(value.data):
            raise malformed(self.kind, f"it has {len(value.data):,} bytes rather than {value.rows:,}")

    def _binary(self, value: Packed) -> list[Buffer]:
        return [BLOB.prefix + _SIZE.pack(value.rows), value.data]
