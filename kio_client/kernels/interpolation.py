"""Cubic interpolation between the rows of a matrix, with the weights that torch calls `bicubic`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.kernels import dispatch


def interpolate_rows(matrix: NDArray[Any], positions: NDArray[np.float64]) -> None:
    """Replaces each row with the value of `matrix` at its position. Rows repeat past either end."""
    old = matrix.copy()
    suits_c = matrix.dtype == np.float32 and matrix.flags.c_contiguous and len(matrix) == len(positions)
    if dispatch.compiled and suits_c and dispatch.native.interpolate_rows(old, positions, matrix):
        return
    positions = np.clip(positions, 0, len(old) - 1)
    before = positions.astype(np.int64)
    t = (positions - before).astype(old.dtype)[:, None]
    a, b, c, d = (old.take(before + step, axis=0, mode="clip") for step in range(-1, 3))
    matrix[...] = (
        _far_weight(1 + t) * a + _near_weight(t) * b + _near_weight(1 - t) * c + _far_weight(2 - t) * d
    )


def _near_weight(distance: NDArray[Any]) -> Any:
    return (1.25 * distance - 2.25) * distance * distance + 1


def _far_weight(distance: NDArray[Any]) -> Any:
    return ((-0.75 * distance + 3.75) * distance - 6) * distance + 3
