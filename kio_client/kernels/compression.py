"""Encodes Kaldi's compressed matrices. Each operation has Kaldi's precision, to give the same bits."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Encoding
from kio_client.core.errors import BadValueError
from kio_client.core.packed_layouts import COMPRESSED_HEADER
from kio_client.kernels import dispatch
from kio_client.kernels.expansion import BASES, CODES, WIDTHS, anchors

# Kaldi's methods: the encoding, and the least value and the span unless they come from the data.
_METHODS: dict[int, tuple[Encoding, tuple[float, float] | None]] = {
    2: (Encoding.CM, None),
    3: (Encoding.CM2, None),
    4: (Encoding.CM2, (-32768, 65535)),
    5: (Encoding.CM3, None),
    6: (Encoding.CM3, (0, 255)),
    7: (Encoding.CM3, (0, 1)),
}


def compress(matrix: NDArray[np.float32], method: int) -> tuple[int, Buffer]:
    """The encoding and the packed data of a non-empty, C-contiguous float32 matrix, by method 1 to 7.

    Raises BadValueError if a value is NaN or infinite, or the values span more than a float32 holds.
    """
    if matrix.dtype != np.float32 or matrix.ndim != 2 or not matrix.flags.c_contiguous or not matrix.size:
        raise ValueError("expected a non-empty, C-contiguous float32 matrix to compress")
    if method == 1:
        method = 2 if len(matrix) > 8 else 3
    if method not in _METHODS:
        raise BadValueError(f"there is no compression method {method}: Kaldi has 1 to 7")
    if max(matrix.shape) >= 1 << 31:
        raise BadValueError(f"a matrix of shape {matrix.shape} is too large for Kaldi's 32-bit sizes")
    encoding, scale = _METHODS[method]
    if dispatch.compiled and (data := dispatch.native.compress(encoding, matrix, matrix.shape, *scale or ())):
        return encoding, data
    return encoding, _compress(matrix, encoding, scale)


def _compress(matrix: NDArray[np.float32], encoding: int, scale: tuple[float, float] | None) -> bytes:
    finite = np.isfinite(matrix)
    if not finite.all():
        row, col = np.unravel_index(finite.argmin(), matrix.shape)
        raise BadValueError(
            f"cannot compress {matrix[row, col]} (row {row}, column {col}): "
            "mend the value, or write the matrix without compression"
        )
    with np.errstate(all="ignore"):
        lo, span = map(np.float32, scale or _scale(matrix))
        header = COMPRESSED_HEADER.pack(np.array([lo, span], "<f4").tobytes(), *matrix.shape)
        if encoding != Encoding.CM:
            dtype = CODES[encoding]
            return header + _quantize(matrix, lo, span, np.iinfo(dtype).max).astype(dtype).tobytes()
        marks = _marks(matrix, lo, span)
        return header + marks.tobytes() + _column_codes(matrix.T, anchors(lo, span, marks)).tobytes()


def _scale(matrix: NDArray[np.float32]) -> tuple[np.float32, np.float32]:
    # Of 0 and -0, argmin takes the first, as Kaldi does.
    lo, hi = matrix.flat[matrix.argmin()], matrix.max()
    span = (np.float32(float(lo) + (1 + abs(float(lo)))) if lo == hi else hi) - lo
    if np.isinf(span):
        raise BadValueError(
            f"cannot compress values from {lo:g} to {hi:g}, as their span overflows a float32: "
            "scale them down, or write the matrix without compression"
        )
    return lo, span


def _quantize(values: NDArray[np.float32], lo: np.float32, span: np.float32, top: int) -> NDArray[np.int32]:
    scaled: NDArray[np.float32] = np.clip((values - lo) / span, 0, 1) * np.float32(top)
    return (scaled.astype(np.float64) + 0.499).astype(np.int32)


def _marks(matrix: NDArray[np.float32], lo: np.float32, span: np.float32) -> NDArray[np.uint16]:
    """Each column's least value, two quartiles and greatest value, as strictly rising 16-bit numbers."""
    rows, cols = matrix.shape
    picks = [0, rows // 4, 3 * (rows // 4), rows - 1] if rows >= 5 else list(range(rows))
    marks = np.zeros((cols, 4), np.int32)
    marks[:, : len(picks)] = _quantize(np.sort(matrix.T)[:, picks], lo, span, 65535)
    for k in range(4):
        marks[:, k] = np.clip(marks[:, k], marks[:, k - 1] + 1 if k else 0, 65532 + k)
    return marks.astype("<u2")


def _column_codes(columns: NDArray[np.float32], points: NDArray[np.float32]) -> NDArray[np.uint8]:
    segment = np.where(columns < points[:, 1:2], 0, np.where(columns < points[:, 2:3], 1, 2))
    start = np.take_along_axis(points, segment, 1)
    stop = np.take_along_axis(points, segment + 1, 1)
    steps = ((columns - start) / (stop - start) * WIDTHS[segment]).astype(np.float64) + 0.5
    # Equal anchors give inf or NaN, which x86 converts to the least int, and Kaldi then clamps to 0.
    steps[~(steps < 2**31)] = 0
    codes: NDArray[np.floating] = BASES[segment] + np.trunc(np.clip(steps, 0, WIDTHS[segment]))
    return codes.astype(np.uint8)
