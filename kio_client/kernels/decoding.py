"""From a batch's payload to its entries' data, and from those to arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Encoding
from kio_client.core.errors import DataError
from kio_client.kernels import dispatch
from kio_client.kernels.expansion import CODES, check_compressed, expand

_STORED: dict[int, np.dtype[Any]] = {
    Encoding.FLOAT32: np.dtype("<f4"),
    Encoding.FLOAT64: np.dtype("<f8"),
    Encoding.INT32: np.dtype("<i4"),
    Encoding.INT8: np.dtype("i1"),
    Encoding.TAGGED_INT32: np.dtype([("tag", "u1"), ("item", "<i4")]),
}
_DTYPES: dict[int, np.dtype[Any]] = {
    **_STORED,
    **dict.fromkeys(CODES, np.dtype(np.float32)),
    Encoding.TAGGED_INT32: np.dtype(np.int32),
}


def _numpy_api() -> object:
    """The table of C functions, as every extension gets it. None if a later numpy may have changed it."""
    package = {"1": "numpy.core", "2": "numpy._core"}.get(np.__version__.partition(".")[0])
    return package and import_module(f"{package}._multiarray_umath")._ARRAY_API


_NUMPY_API = _numpy_api()


def split(payload: Buffer, sizes: Sequence[int]) -> list[Buffer]:
    """Consecutive slices of `payload`. Raises DataError unless the sizes add up to its length."""
    view = memoryview(payload)
    if dispatch.compiled and (slices := dispatch.native.split(view, list(sizes))) is not None:
        return slices
    if sum(sizes) != len(payload) or min(sizes, default=0) < 0:
        raise DataError(f"the sizes of a batch's entries do not add up to its {len(payload):,} bytes")
    return [view[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def arrays(
    encodings: Iterable[int], rows: Iterable[int], cols: Iterable[int], data: Iterable[Buffer], rank: int
) -> Iterator[NDArray[Any]]:
    """An owned, writable array of shape `(rows, cols)[:rank]` for each entry.

    Each is made when it is asked for, and so gets the memory of a dropped one, still in the cache.
    Raises DataError if an entry is no array of numbers, or its size disagrees with its shape.
    """
    if dispatch.compiled and _NUMPY_API:
        make = partial(dispatch.native.array, _NUMPY_API, _DTYPES, _array, rank)
    else:
        make = partial(_array, rank)
    return map(make, encodings, rows, cols, data)


def _array(rank: int, encoding: int, rows: int, cols: int, data: Buffer) -> NDArray[Any]:
    if not (0 <= rows < 1 << 31 and 0 <= cols < 1 << 31) or (rank == 1 and cols != 1):
        raise DataError(f"{rows} x {cols} is not the shape of a {'vector' if rank == 1 else 'matrix'}")
    shape = (rows, cols)[:rank]
    if encoding in CODES:
        check_compressed(encoding, data, rows, cols)
        out = np.empty(shape, np.float32)
        expand(encoding, data, out.reshape(rows, cols))
        return out
    if encoding not in _STORED:
        raise DataError(f"encoding {encoding} is not that of an array of numbers")
    size = rows * cols * _STORED[encoding].itemsize
    if len(data) != size:
        raise DataError(f"{rows} x {cols} numbers take {size:,} bytes, but the entry has {len(data):,}")
    stored = np.frombuffer(data, _STORED[encoding]).reshape(shape)
    return (stored["item"] if encoding == Encoding.TAGGED_INT32 else stored).copy()
