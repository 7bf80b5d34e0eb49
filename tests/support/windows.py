"""Offers bytes to codecs in the ways that the engine does."""

from pathlib import Path

import pytest

from kio_client.core.batch import Batch, Encoding
from kio_client.core.kinds import KINDS
from kio_client.values.packing import pack
from kio_client.values.unpacking import unpack
from kio_server.engine.codecs import Incomplete, Window, codec_for

CASES = Path(__file__).parents[1] / "cases"


def whole(data, alone=False, **fields):
    return Window(memoryview(data), len(data), alone, **fields)


def owned(value):
    return value._replace(data=bytes(value.data))


def decode(kind, data, alone=False):
    value, length = codec_for(kind).decode(whole(data, alone))
    return owned(value), length


def encode(kind, value, text=False):
    return b"".join(codec_for(kind).encode(value, text))


def packed(kind, value, compression=None):
    return owned(pack(KINDS[kind], value, compression))


def unpacked(kind, value):
    batch = Batch(kind)
    batch.append(b"key", value)
    return next(iter(unpack(batch, False)))


def trickled(read, data, sized, alone=False):
    """Calls `read` on one byte more each time, as from a file if `sized` and from a pipe if not."""
    for size in range(len(data)):
        try:
            return read(Window(memoryview(data)[:size], len(data) if sized else None, alone))
        except Incomplete as incomplete:
            assert size < incomplete.needed <= len(data) + 1
    return read(whole(data, alone))


def every_way(kind, data, trailers=(b"next \0B", b"next 1\n")):
    """The value of an object, once it has read the same whole, byte by byte and before another entry."""
    codec = codec_for(kind)
    expected = decode(kind, data)
    value, length = expected
    assert length == len(data)
    for trailer in (b"", *trailers):
        assert decode(kind, data + trailer) == expected
        for sized in (True, False):
            found, length = trickled(codec.decode, data + trailer, sized)
            assert (owned(found), length) == expected
        head = trickled(codec.measure, data + trailer, True)
        assert head[:4] == (Encoding.NONE if kind == "wave" else value.encoding, *value[1:3], len(data))
        assert head.start is None or data[head.start :] == value.data
    return value


def assert_cuts_are_incomplete(kind, data, alone=False):
    for size in range(len(data)):
        with pytest.raises(Incomplete) as caught:
            decode(kind, data[:size], alone)
        assert size < caught.value.needed <= len(data)


def entries(kind, archive):
    """Each key and value of an archive, in bytes or by its path under the cases."""
    data = archive if isinstance(archive, bytes) else (CASES / archive).read_bytes()
    found = {}
    while data:
        key, _, data = data.partition(b" ")
        found[key.decode()], length = decode(kind, data)
        data = data[length:]
    return found
