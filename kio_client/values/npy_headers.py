"""The header of a .npy file. It is matched, never evaluated."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from kio_client.core.batch import Buffer
from kio_client.core.errors import DataError

_MAX_HEADER = 1 << 16
_DESCR = re.compile(rb"'descr': *'([<>|](?:b1|[iu][1248]|f[248]))'")
_ORDER = re.compile(rb"'fortran_order': *(True|False)")
_SHAPE = re.compile(rb"'shape': *\(((?: *\d{1,18}L?,){0,64}(?: *\d{1,18}L?)?) *\)")
_DIGITS = re.compile(rb"\d+")


class NpyLayout(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool


def numbers_start(file: Buffer) -> int:
    """Where the numbers begin, from the file's first 12 bytes."""
    fields = 10 if file[6:7] == b"\1" else 12
    if (size := int.from_bytes(file[8:fields], "little")) > _MAX_HEADER:
        raise damaged_header()
    return fields + size


def npy_layout(header: Buffer) -> NpyLayout:
    descr, order, shape = _DESCR.search(header), _ORDER.search(header), _SHAPE.search(header)
    if not (order and shape):
        raise damaged_header()
    if not descr:
        raise DataError("the numpy array holds something other than integers or floats of up to 64 bits")
    sizes = tuple(map(int, _DIGITS.findall(shape[1])))
    return NpyLayout(np.dtype(descr[1].decode()), sizes, order[1] == b"True")


def damaged_header() -> DataError:
    return DataError("the numpy array's header is damaged")
