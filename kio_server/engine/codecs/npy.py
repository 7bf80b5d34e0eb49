"""Numpy arrays: kaldiio's NPY entries, and .npy files."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import DataError
from kio_client.core.kinds import Kind
from kio_client.core.packed_layouts import DTYPES
from kio_client.values.npy_headers import damaged_header, npy_layout, numbers_start
from kio_server.engine.codecs.base import MAX_COUNT, Head, Window
from kio_server.engine.codecs.binary import flat, need, stored, wrapped
from kio_server.engine.codecs.markers import NPY, NPY_FILE, PICKLE, Marker, marker_in, mismatch, misread

MARKERS = (NPY, NPY_FILE)

_WHAT = "the numpy array"
_OBJECTS = re.compile(rb"'descr': *'\|O'")


class _Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    start: int
    length: int

    def __str__(self) -> str:
        return f"a {len(self.shape)}-D numpy array of {self.dtype.name}"


def _header(window: Window, marker: Marker) -> _Header:
    view = window.view
    offset, end = wrapped(window, len(NPY.prefix), _WHAT) if marker is NPY else (0, None)
    need(window, offset + 12, _WHAT)
    if marker_in(view[offset:]) is not NPY_FILE:
        raise damaged_header()
    start = offset + numbers_start(view[offset:])
    need(window, start, _WHAT)
    if _OBJECTS.search(view, offset, start):
        raise mismatch(PICKLE, "")
    dtype, sizes, fortran = npy_layout(view[offset:start])
    length = start + math.prod(sizes) * dtype.itemsize
    if end not in (None, length) or max(sizes, default=0) > MAX_COUNT:
        raise damaged_header()
    return _Header(dtype, sizes, fortran, start, length)


def kind_of(window: Window, marker: Marker) -> str:
    """The kind that an array's dtype and rank stand for; "" for a matrix of integers, which has none."""
    header = _header(window, marker)
    rank = len(header.shape)
    if rank not in (1, 2):
        raise DataError(f"the entry is {header}, but only vectors and matrices can be read")
    if header.dtype.kind == "f":
        return f"{'double' if header.dtype.itemsize == 8 else 'float'}_{'matrix' if rank == 2 else 'vector'}"
    if rank == 2:
        return ""
    return "int8_vector" if header.dtype == np.int8 else "int32_vector"


def _head(header: _Header, kind: Kind) -> Head:
    encoding = kind.encodings[0]
    integers = encoding in (E.INT32, E.INT8)
    if len(header.shape) != kind.rank or (integers and header.dtype.kind == "f"):
        raise misread(str(header), kind.name)
    if not integers:
        encoding = E.FLOAT32 if np.can_cast(header.dtype, np.float32) else E.FLOAT64
    rows, cols = (*header.shape, 1)[:2]
    as_stored = header.dtype == np.dtype(DTYPES[encoding]) and not header.fortran
    return Head(encoding, rows, cols, header.length, header.start if as_stored else None)


def measure(window: Window, marker: Marker, kind: Kind) -> Head:
    return _head(_header(window, marker), kind)


def decode(window: Window, marker: Marker, kind: Kind) -> tuple[Packed, int]:
    header = _header(window, marker)
    head = _head(header, kind)
    if head.start is not None:
        return stored(window, head, _WHAT)
    need(window, head.length, _WHAT)
    source = np.frombuffer(window.view[header.start : head.length], header.dtype)
    source = source.reshape(header.shape, order="F" if header.fortran else "C")
    with np.errstate(invalid="ignore"):
        target = source.astype(DTYPES[head.encoding], order="C")
        if source.dtype.kind in "iu" and not _same(source, target):
            raise DataError(f"the entry is {header}, with numbers that {kind.name} cannot hold exactly")
    return Packed(head.encoding, head.rows, head.cols, flat(target)), head.length


def file_of(window: Window, marker: Marker) -> tuple[memoryview, int]:
    """The .npy file of an array of numbers, of any rank, and the object's length."""
    length = _header(window, marker).length
    need(window, length, _WHAT)
    return window.view[wrapped(window, len(NPY.prefix), _WHAT)[0] if marker is NPY else 0 : length], length


def _same(integers: NDArray[Any], cast: NDArray[Any]) -> bool:
    # Comparing alone misses a rounding to float64, and casting back alone misses a change of sign.
    return np.array_equal(integers, cast) and np.array_equal(integers, cast.astype(integers.dtype))
