"""Where the header and the items lie in the data of a packed value. tables.proto specifies each encoding."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import DataError

COMPRESSED_HEADER = struct.Struct("<8sii")
"""The least value and the span, as the bytes of two floats so that a copy keeps their bits; rows; cols."""
CM_COLUMN_HEADER = 8
HTK_HEADER = struct.Struct(">iihH")
"""Rows, sample period, bytes of a row, sample kind."""
SAMPLE_RATE = struct.Struct("<I")
AUDIO_INFO = struct.Struct("<III")
"""The sample rate, the bytes of one stored sample, and whether it is big-endian."""
AUDIO_FILE_HEADER = struct.Struct("<III")
"""The sample rate, the bytes of one decoded sample, and the length of the place that follows."""
POSTERIOR_ITEM = struct.Struct("<if")

DTYPES: Mapping[int, str] = {E.FLOAT32: "<f4", E.FLOAT64: "<f8", E.INT32: "<i4", E.INT8: "i1"}
"""The encodings that hold only numbers."""

GRIDS: Mapping[int, tuple[int, np.dtype[Any]]] = {
    **{encoding: (0, np.dtype(dtype)) for encoding, dtype in DTYPES.items()},
    E.TAGGED_INT32: (0, np.dtype([("tag", "u1"), ("item", "<i4")])),
    E.CM2: (COMPRESSED_HEADER.size, np.dtype("<u2")),
    E.CM3: (COMPRESSED_HEADER.size, np.dtype("u1")),
    E.HTK: (HTK_HEADER.size, np.dtype(">f4")),
    E.AUDIO_INT16: (SAMPLE_RATE.size, np.dtype("<i2")),
    E.AUDIO_FLOAT32: (SAMPLE_RATE.size, np.dtype("<f4")),
    E.AUDIO_UINT8: (SAMPLE_RATE.size, np.dtype("u1")),
    E.FLOAT32_VECTOR: (0, np.dtype("<f4")),
    E.FLOAT64_VECTOR: (0, np.dtype("<f8")),
}
"""The encodings that are a header and then row-major items: the size of the header, and the items' dtype."""


def packed_size(encoding: int, rows: int, cols: int) -> int | None:
    """The bytes of a value's data, or None if its shape does not determine them."""
    if encoding == E.CM:
        return COMPRESSED_HEADER.size + cols * (CM_COLUMN_HEADER + rows)
    if encoding in GRIDS:
        header, item = GRIDS[encoding]
        return header + rows * cols * item.itemsize
    return None


def grid_of(value: Packed) -> NDArray[Any]:
    """A view of the items of a value in one of the GRIDS, shaped (rows, cols). Raises if it is malformed."""
    encoding, rows, cols, data = value
    if encoding not in GRIDS or min(rows, cols) < 0 or len(data) != packed_size(encoding, rows, cols):
        raise malformed()
    start, dtype = GRIDS[encoding]
    return np.ndarray((rows, cols), dtype, data, start)


def malformed() -> DataError:
    return DataError("the packed value's bytes do not agree with its shape")
