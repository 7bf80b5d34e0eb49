"""A buffer that one lookup after another reads into.

glibc returns a large buffer to the kernel when it is freed, and the next one faults in page by page. That
can cost more than the read does. A server tunes its allocator, but a library must leave its host's alone.
"""

from __future__ import annotations

import ctypes
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import MESSAGE_BYTES

_SMALLEST = 64 << 10
_free = [np.empty(MESSAGE_BYTES, np.uint8)]
"""The buffer, while nobody has it. It takes no memory until it is used."""


class _Loan(ctypes.Array[ctypes.c_ubyte]):
    """Every view of the buffer refers to this. It is no ndarray, since numpy would refer past that."""

    _type_, _length_ = ctypes.c_ubyte, MESSAGE_BYTES
    buffer: NDArray[np.uint8]

    def __del__(self, free: list[NDArray[np.uint8]] = _free) -> None:
        free.append(self.buffer)


def buffer_for(size: int) -> memoryview:
    """The shared buffer, which is free again once its last view is dropped, or else a new one."""
    if _SMALLEST <= size <= MESSAGE_BYTES:
        with suppress(IndexError):
            buffer = _free.pop()
            loan = _Loan.from_buffer(buffer.data)
            loan.buffer = buffer
            return memoryview(loan).cast("B")[:size]
    return np.empty(size, np.uint8).data  # a bytearray would be filled with zeros first
