"""Values of the kind `any`, with the types and the scales that kaldiio gives them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from kio_client import kernels
from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.kinds import COMPRESSED
from kio_client.core.packed_layouts import malformed
from kio_client.values.audio import samples_of
from kio_client.values.audio_formats import FULL_SCALE
from kio_client.values.npy_headers import npy_layout, numbers_start

_ARRAYS: dict[int, tuple[int, int]] = {
    **{encoding: (encoding, 2) for encoding in (E.FLOAT32, E.FLOAT64, *COMPRESSED)},
    E.FLOAT32_VECTOR: (E.FLOAT32, 1),
    E.FLOAT64_VECTOR: (E.FLOAT64, 1),
    E.TAGGED_INT32: (E.TAGGED_INT32, 1),
}
"""For each encoding of an array: the encoding of its numbers, and its rank."""


def any_values(
    encodings: Sequence[int], rows: Sequence[int], cols: Sequence[int], data: Sequence[Buffer]
) -> Iterator[Any]:
    if len(set(encodings)) == 1 and (array := _ARRAYS.get(encodings[0])):
        return kernels.arrays(repeat(array[0]), rows, cols, data, array[1])
    return map(any_value, encodings, rows, cols, data)


def any_value(encoding: int, rows: int, cols: int, data: Buffer) -> Any:
    """An array, or (rate, samples). The samples are integers as stored, or else float64 within ±1."""
    if array := _ARRAYS.get(encoding):
        return next(kernels.arrays((array[0],), (rows,), (cols,), (data,), array[1]))
    if encoding == E.BYTES:
        return _npy_array(data)
    rate, samples = samples_of(Packed(encoding, rows, cols, data))
    samples = samples[:, 0] if cols == 1 else samples
    if encoding in (E.AUDIO_INT16, E.AUDIO_UINT8):
        return rate, samples.copy()
    return rate, np.multiply(samples, 1 / FULL_SCALE, dtype=np.float64)


def _npy_array(file: Buffer) -> Any:
    start = numbers_start(file)
    dtype, shape, fortran = npy_layout(file[:start])
    try:
        numbers = np.frombuffer(file, dtype, offset=start)
        return numbers.reshape(shape, order="F" if fortran else "C").copy("K")
    except ValueError:
        raise malformed() from None
