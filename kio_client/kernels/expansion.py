"""Decodes Kaldi's compressed matrices. Each operation has Kaldi's precision, to give the same bits."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Encoding
from kio_client.core.errors import DataError
from kio_client.core.packed_layouts import COMPRESSED_HEADER, GRIDS, packed_size
from kio_client.kernels import dispatch

CODES: dict[int, np.dtype[np.unsignedinteger]] = {
    Encoding.CM: np.dtype("u1"),
    Encoding.CM2: GRIDS[Encoding.CM2][1],
    Encoding.CM3: GRIDS[Encoding.CM3][1],
}
"""The dtype of each compressed encoding's codes."""

# CM cuts each column's range at four anchors, into three segments that share the 256 codes.
BASES = np.array([0, 64, 192], np.float32)
WIDTHS = np.array([64, 128, 63], np.float32)


def expand(encoding: int, data: Buffer, out: NDArray[np.float32]) -> None:
    """Decodes CM, CM2 or CM3 data into `out`, a C-contiguous float32 matrix.

    Raises DataError unless the header, the size of the data and the shape of `out` agree.
    """
    if out.dtype != np.float32 or out.ndim != 2 or not out.flags.c_contiguous:
        raise ValueError("expected a C-contiguous float32 matrix to expand into")
    if dispatch.compiled and dispatch.native.expand(encoding, data, out, out.shape):
        return
    check_compressed(encoding, data, *out.shape)
    if out.size:
        _expand(encoding, data, out)


def check_compressed(encoding: int, data: Buffer, rows: int, cols: int) -> None:
    """Raises DataError unless `data` is a whole compressed matrix of this shape."""
    if encoding not in CODES:
        raise DataError(f"encoding {encoding} is not that of a compressed matrix")
    size = packed_size(encoding, rows, cols)
    if len(data) != size:
        raise DataError(f"a compressed {rows} x {cols} matrix takes {size:,} bytes, but has {len(data):,}")
    stated = COMPRESSED_HEADER.unpack_from(data)[1:]
    if stated != (rows, cols):
        raise DataError(f"the header of a compressed {rows} x {cols} matrix says {stated[0]} x {stated[1]}")


def anchors(lo: np.float32, span: np.float32, marks: NDArray[np.uint16]) -> NDArray[np.float32]:
    """The values that CM's 16-bit marks stand for."""
    return lo + span * np.float32(1.52590218966964e-05) * marks.astype(np.float32)


def _expand(encoding: int, data: Buffer, out: NDArray[np.float32]) -> None:
    rows, cols = out.shape
    lo, span = np.frombuffer(data, "<f4", 2)
    codes = np.frombuffer(data, CODES[encoding], offset=len(data) - out.size * CODES[encoding].itemsize)
    with np.errstate(all="ignore"):
        if encoding == Encoding.CM:
            points = anchors(
                lo, span, np.frombuffer(data, "<u2", 4 * cols, COMPRESSED_HEADER.size).reshape(cols, 4)
            )
            columns = codes.reshape(cols, rows)
            if rows > 256:
                tables = _interpolate(points, np.arange(256)[None])
                out.T[...] = tables.take(columns + np.arange(0, tables.size, 256)[:, None])
            else:
                out.T[...] = _interpolate(points, columns)
        else:
            step = np.float32(float(span) * (1 / np.iinfo(codes.dtype).max))
            np.multiply(codes.reshape(rows, cols), step, out=out, dtype=np.float32)
            out += lo


def _interpolate(points: NDArray[np.float32], codes: NDArray[np.integer]) -> NDArray[np.float32]:
    """The values of CM codes. Both arguments have a row for each column of the matrix."""
    segment = (codes > 64).astype(np.intp) + (codes > 192)
    start = np.take_along_axis(points, segment, 1)
    stop = np.take_along_axis(points, segment + 1, 1)
    rise = (stop - start) * (codes.astype(np.float32) - BASES[segment])
    values: NDArray[np.float64] = start + rise * (1 / WIDTHS.astype(np.float64))[segment]
    return values.astype(np.float32)
