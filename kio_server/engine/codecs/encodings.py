"""Turns packed values into numbers, and expands them for a request that says `plain`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client import kernels
from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import UsageError
from kio_client.core.kinds import COMPRESSED
from kio_client.core.packed_layouts import DTYPES, HTK_HEADER, SAMPLE_RATE
from kio_client.values.audio import packed_samples
from kio_server.engine.codecs.binary import flat, untagged


def array_of(value: Packed) -> NDArray[Any]:
    """The numbers of a numeric, compressed or tagged value, row after row in one dimension."""
    encoding, _, _, data = plain(value)
    return np.frombuffer(data, DTYPES[encoding])


def sample_rate(value: Packed) -> int:
    """Of a wave or a wave_info. Raises UsageError for any other value."""
    if value.encoding not in (E.AUDIO_INT16, E.AUDIO_FLOAT32, E.AUDIO_FILE, E.AUDIO_INFO):
        raise UsageError("only a wave has a sample rate, so only a wave can be cut in seconds")
    return int(SAMPLE_RATE.unpack_from(value.data)[0])


def plain_size(value: Packed) -> int:
    """About how many new bytes `plain` makes."""
    expands = value.encoding in (*COMPRESSED, E.HTK, E.TAGGED_INT32, E.AUDIO_INT16)
    return 4 * value.rows * value.cols if expands else 0


def plain(value: Packed) -> Packed:
    """Expands CM, CM2, CM3 and HTK to FLOAT32, TAGGED_INT32 to INT32, and AUDIO_INT16 to AUDIO_FLOAT32."""
    encoding, rows, cols, data = value
    if encoding in COMPRESSED:
        out = np.empty((rows, cols), np.float32)
        kernels.expand(encoding, data, out)
        return Packed(E.FLOAT32, rows, cols, flat(out))
    if encoding == E.HTK:
        return Packed(
            E.FLOAT32, rows, cols, flat(np.frombuffer(data, ">u4", offset=HTK_HEADER.size).byteswap())
        )
    if encoding == E.TAGGED_INT32:
        return Packed(E.INT32, rows, cols, untagged(memoryview(data)))
    if encoding == E.AUDIO_INT16:
        samples = np.frombuffer(data, "<i2", offset=SAMPLE_RATE.size).reshape(rows, cols)
        return packed_samples(sample_rate(value), samples.astype(np.float32))
    return value
