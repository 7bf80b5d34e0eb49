"""Decodes a whole FLAC file in memory, without the GIL. libsndfile gives the same samples."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from kio_client.core.batch import Buffer
from kio_client.kernels import dispatch


def decode_flac(file: Buffer, out: NDArray[Any]) -> bool:
    """Fills `out`, which is (samples, channels): int16 for 16 bits, and otherwise float32 on the int16 scale.

    Returns False for a file that is cut, damaged or unusual, and always without the C.
    """
    return dispatch.compiled and dispatch.native.decode_flac(file, out)
