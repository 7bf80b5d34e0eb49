"""The encodings of tables.proto: which packed values are well formed, and the numbers in them."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client import kernels
from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import BadValueError, UsageError
from kio_client.core.kinds import COMPRESSED, Kind
from kio_server.engine.codecs.binary import flat, untagged

MAX_COUNT = 2**31 - 1

DTYPES: Mapping[int, str] = {E.FLOAT32: "<f4", E.FLOAT64: "<f8", E.INT32: "<i4", E.INT8: "i1"}

COMPRESSED_HEADER = struct.Struct("<8sii")
"""The minimum and the range, which are only ever copied; rows; cols."""
CM_COLUMN_HEADER = 8
HTK_HEADER = struct.Struct(">iihH")
"""Rows, sample period, bytes of a row, sample kind."""
RATE = struct.Struct("<I")
AUDIO_INFO = struct.Struct("<III")

GRIDS: Mapping[int, tuple[int, int]] = {
    E.FLOAT32: (0, 4),
    E.FLOAT64: (0, 8),
    E.INT32: (0, 4),
    E.INT8: (0, 1),
    E.TAGGED_INT32: (0, 5),
    E.CM2: (COMPRESSED_HEADER.size, 2),
    E.CM3: (COMPRESSED_HEADER.size, 1),
    E.HTK: (HTK_HEADER.size, 4),
    E.AUDIO_INT16: (RATE.size, 2),
    E.AUDIO_FLOAT32: (RATE.size, 4),
}
"""The encodings that are a header and then row-major items, with the size of each."""


def packed_size(encoding: int, rows: int, cols: int) -> int | None:
    """The bytes of a value; None where the shape does not settle that."""
    if encoding == E.CM:
        return COMPRESSED_HEADER.size + cols * (CM_COLUMN_HEADER + rows)
    if encoding in GRIDS:
        header, item = GRIDS[encoding]
        return header + rows * cols * item
    return None


def malformed(kind: Kind, cause: str) -> BadValueError:
    return BadValueError(f"cannot store this {kind.name}: {cause}")


def check_packed(kind: Kind, value: Packed) -> None:
    """Raises BadValueError unless the kind, the encoding, the shape and the byte count agree."""
    encoding, rows, cols, data = value
    if encoding not in kind.encodings:
        raise malformed(kind, f"its encoding must be {' or '.join(e.name for e in kind.encodings)}")
    if not (0 <= cols <= MAX_COUNT and 0 <= rows <= (len(data) if kind.name == "blob" else MAX_COUNT)):
        raise malformed(kind, f"{rows:,} x {cols:,} is past what the format can count")
    if (kind.rank < 2 and cols != 1) or (kind.rank == 0 and rows != 1):
        raise malformed(kind, f"it cannot be {rows:,} x {cols:,}")
    size = packed_size(encoding, rows, cols)
    if size is not None and size != len(data):
        raise malformed(kind, f"{rows:,} x {cols:,} takes {size:,} bytes, but it has {len(data):,}")


def array_of(value: Packed) -> NDArray[Any]:
    """The numbers of a plain, compressed or tagged value, row after row in one dimension."""
    encoding, _, _, data = plain(value)
    return np.frombuffer(data, DTYPES[encoding])


def sample_rate(value: Packed) -> int:
    """Of a wave or a wave_info. Raises UsageError for any other value."""
    if value.encoding not in (E.AUDIO_INT16, E.AUDIO_FLOAT32, E.AUDIO_INFO):
        raise UsageError("only a wave has a sample rate, so only a wave can be cut in seconds")
    return int(RATE.unpack_from(value.data)[0])


def audio(rate: int, samples: NDArray[Any]) -> Packed:
    """A wave from int16 or float32 samples, shaped (samples, channels)."""
    encoding, dtype = (E.AUDIO_INT16, "<i2") if samples.dtype.kind == "i" else (E.AUDIO_FLOAT32, "<f4")
    rows, cols = samples.shape
    return Packed(encoding, rows, cols, b"".join((RATE.pack(rate), flat(samples.astype(dtype, copy=False)))))


def plain_size(value: Packed) -> int:
    """About how many new bytes `plain` makes."""
    expands = value.encoding in (*COMPRESSED, E.HTK, E.TAGGED_INT32, E.AUDIO_INT16)
    return 4 * value.rows * value.cols if expands else 0


def plain(value: Packed) -> Packed:
    """Expands CM, CM2, CM3 and HTK to FLOAT32, TAGGED_INT32 to INT32, and AUDIO_INT16 to AUDIO_FLOAT32."""
    encoding, rows, cols, data = value
    if encoding in COMPRESSED:
        out = np.empty((rows, cols), np.float32)
        kernels.expand(encoding, data, out)
        return Packed(E.FLOAT32, rows, cols, flat(out))
    if encoding == E.HTK:
        return Packed(
            E.FLOAT32, rows, cols, flat(np.frombuffer(data, ">u4", offset=HTK_HEADER.size).byteswap())
        )
    if encoding == E.TAGGED_INT32:
        return Packed(E.INT32, rows, cols, untagged(memoryview(data)))
    if encoding == E.AUDIO_INT16:
        samples = np.frombuffer(data, "<i2", offset=RATE.size).reshape(rows, cols)
        return audio(sample_rate(value), samples.astype(np.float32))
    return value
