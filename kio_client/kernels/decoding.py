"""From a batch's payload to its entries' data, and from those to arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Batch, Buffer, Encoding
from kio_client.core.errors import DataError
from kio_client.core.packed_layouts import DTYPES, GRIDS
from kio_client.kernels import dispatch
from kio_client.kernels.expansion import CODES, check_compressed, expand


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

    Each array is made when it is asked for, so it can reuse the memory of one that the caller has dropped.
    Raises DataError if an entry is no array of numbers, or its size disagrees with its shape.
    """
    make = partial(dispatch.native.array, _array, rank) if dispatch.compiled else partial(_array, rank)
    return map(make, encodings, rows, cols, data)


def concatenated(
    encodings: list[int], rows: list[int], cols: list[int], data: list[Buffer], total: int, like: NDArray[Any]
) -> NDArray[Any] | None:
    """The arrays of entries of one width, end to end, with the type and the other dimensions of `like`.

    `total` is the sum of `rows`. This is a shortcut: it returns None if an entry is malformed or has another
    type, or if there is no C.
    """
    # No encoding takes less than a byte for a number, so the sizes bound what a false shape can allocate.
    if not (dispatch.compiled and total >= 0 and total * cols[0] <= sum(map(len, data))):
        return None
    out = np.empty((total, *like.shape[1:]), like.dtype)
    return out if dispatch.native.join(encodings, rows, cols, data, out) else None


def pad_into(batch: Batch, out: NDArray[Any], pad: float) -> bool:
    """Decodes matrix `i` into the first rows of `out[i]`, and fills the other rows with `pad`.

    This is a shortcut that takes the GIL back only once. It returns False if an entry is malformed or has
    another type or width, if `out` is not float32, or if there is no C.
    """
    columns = batch.encodings, batch.rows, batch.cols, batch.data
    return dispatch.compiled and dispatch.native.join(*columns, out, pad)


def _array(rank: int, encoding: int, rows: int, cols: int, data: Buffer) -> NDArray[Any]:
    if not (0 <= rows < 1 << 31 and 0 <= cols < 1 << 31) or (rank == 1 and cols != 1):
        raise DataError(f"{rows} x {cols} is not the shape of a {'vector' if rank == 1 else 'matrix'}")
    shape = (rows, cols)[:rank]
    if encoding in CODES:
        check_compressed(encoding, data, rows, cols)
        out = np.empty(shape, np.float32)
        expand(encoding, data, out.reshape(rows, cols))
        return out
    if encoding not in DTYPES and encoding != Encoding.TAGGED_INT32:
        raise DataError(f"encoding {encoding} is not that of an array of numbers")
    _, item = GRIDS[encoding]
    size = rows * cols * item.itemsize
    if len(data) != size:
        raise DataError(f"{rows} x {cols} numbers take {size:,} bytes, but the entry has {len(data):,}")
    stored = np.frombuffer(data, item).reshape(shape)
    return (stored["item"] if encoding == Encoding.TAGGED_INT32 else stored).copy()
