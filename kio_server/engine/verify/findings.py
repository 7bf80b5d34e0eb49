"""What is found out about one entry that was read: its shape, its NaNs and its checksum."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Finding
from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.kinds import COMPRESSED
from kio_client.core.packed_layouts import SAMPLE_RATE
from kio_server.engine import codecs, memory
from kio_server.engine.codecs.encodings import array_of

_AUDIO = (E.AUDIO_INT16, E.AUDIO_FLOAT32)
_REALS = (E.FLOAT32, E.FLOAT64, E.HTK, *COMPRESSED)


def examined(key: bytes, position: int, value: Packed, summed: Iterable[Buffer] | None) -> Finding:
    """`summed` has the bytes of the checksum, if one is wanted."""
    rate = codecs.sample_rate(value) if value.encoding in _AUDIO else 0
    reals = _reals(value)
    not_finite = 0 if reals is None else reals.size - np.count_nonzero(np.isfinite(reals))
    checksum = b"" if summed is None else _sha256(summed)
    return Finding(key, position, None, value.rows, value.cols, rate, int(not_finite), checksum)


def _sha256(pieces: Iterable[Buffer]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _reals(value: Packed) -> NDArray[Any] | None:
    encoding, rows, _, data = value
    if encoding in _REALS:
        memory.reserve(len(data) + codecs.plain_size(value))
        return array_of(value)
    if encoding == E.AUDIO_FLOAT32:
        return np.frombuffer(data, "<f4", offset=SAMPLE_RATE.size)
    if encoding == E.POSTERIOR:
        return np.frombuffer(data, "<f4")[rows + 1 :: 2]
    if encoding == E.GAUSS_POST:
        items = int(np.frombuffer(data, "<i4", rows).sum())
        return np.frombuffer(data, "<f4")[rows + 2 * items :]
    return None
