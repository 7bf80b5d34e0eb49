"""Scales and shifts the columns of a matrix. numpy is slow at this, since it begins a loop for each row."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.kernels import dispatch


def scale_columns(
    matrix: NDArray[Any], scales: NDArray[Any], shifts: NDArray[Any], out: NDArray[Any]
) -> None:
    """`out = matrix * scales - shifts`, in the matrix's precision. `out` is `matrix`, or is apart from it."""
    scales, shifts = scales.astype(matrix.dtype), shifts.astype(matrix.dtype)
    suits_c = matrix.dtype == np.float32 and matrix.flags.c_contiguous and out.flags.carray
    suits_c &= out.dtype == np.float32 and out.shape == matrix.shape == (len(matrix), len(scales))
    if not (dispatch.compiled and suits_c and dispatch.native.scale_columns(matrix, scales, shifts, out)):
        np.multiply(matrix, scales, out=out)
        out -= shifts
