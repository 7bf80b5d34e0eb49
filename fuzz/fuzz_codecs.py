"""Any bytes give a codec a value, a KioError or Incomplete, and a value keeps the promises of base.py.

An input is a byte that picks the kind, a byte of flags, a byte that picks a place to cut, and the object.
"""

import os
import re
import sys
import warnings
from contextlib import suppress

import atheris

with atheris.instrument_imports(
    include=["kio_server.engine.codecs", "kio_client.kernels", "kio_client.values"]
):
    from kio_client.core.batch import Encoding, Packed
    from kio_client.core.errors import BadValueError, KioError
    from kio_client.core.kinds import ANY, KINDS, kind_named
    from kio_client.values.any_values import any_value
    from kio_server.engine import codecs
    from kio_server.engine.codecs import Incomplete, Window

NAMES = [*KINDS, ANY.name]
LIMIT = 1 << 22


def owned(value):
    return value._replace(data=bytes(value.data))


def attempt(read, data, left, alone=False):
    """What `read` returns; None if it refuses the bytes or wants more."""
    try:
        return read(Window(memoryview(data), left, alone, LIMIT))
    except Incomplete as incomplete:
        assert incomplete.needed > len(data), "the engine would offer the same window for ever"
    except KioError:
        pass
    return None


def check_round_trip(name, value):
    """What is accepted for writing reads back, and is written the same the second time."""
    codec = codecs.codec_for(name)
    for text in {False, kind_named(name).text}:
        try:
            first = b"".join(codec.encode(value, text))
        except BadValueError:
            continue
        # Text has no precision of its own, so it is read back in that of the value.
        precision = "double" if value.encoding == Encoding.FLOAT64 else "float"
        reader = codecs.codec_for(re.sub("^(float|double|compressed)", precision, name))
        again, length = reader.decode(Window(memoryview(first), len(first)))
        assert length == len(first)
        if name != "htk_matrix":  # whose checksum flag is cleared on reading
            assert b"".join(codec.encode(again, text)) == first


def check_value(name, data, alone, cut, value, length):
    codec = codecs.codec_for(name)
    assert value.encoding in kind_named(name).encodings
    head = codec.measure(Window(memoryview(data), len(data), alone, LIMIT))
    assert head[:4] == (Encoding.NONE if name == "wave" else value.encoding, *value[1:3], length)
    assert head.start is None or data[head.start : length] == value.data
    if early := attempt(codec.decode, data[:cut], len(data), alone):
        assert (owned(early[0]), early[1]) == (owned(value), length), "a smaller window gave another value"
    if name == ANY.name:
        with suppress(KioError):
            any_value(*value)
    elif KINDS[name].writable:
        assert length <= len(data)
        check_round_trip(name, value)
        with suppress(KioError):
            bounds = codecs.Bounds(value.rows // 2, value.rows, value.cols // 2, value.cols)
            value = codecs.decoded_in_full(value)
            assert codecs.plain(codecs.crop(value, bounds))[1:3] == (bounds.rows, bounds.cols)


def one_input(raw):
    if len(raw) < 3:
        return
    name, flags, data = NAMES[raw[0] % len(NAMES)], raw[1], raw[3:]
    codec, alone = codecs.codec_for(name), bool(flags & 1)
    if flags & 2:
        # As a value from a client, whose shape need not suit its bytes.
        kind = kind_named(name)
        if kind.writable:
            encoding = kind.encodings[(flags >> 2 & 7) % len(kind.encodings)]
            check_round_trip(name, Packed(encoding, raw[2] & 15, flags >> 5, data))
        with suppress(KioError):
            bounds = codecs.Range.parse(data.decode("latin-1")).bounds(name, raw[2], 4)
            assert 0 <= bounds.row_start <= bounds.row_stop <= raw[2]
            assert 0 <= bounds.col_start <= bounds.col_stop <= 4
        return
    codecs.is_object(memoryview(data))
    if flags & 4:
        assert attempt(codecs.detect, data, None if flags & 8 else len(data), alone) in (None, "", *KINDS)
    attempt(codec.measure, data, None, alone)
    if found := attempt(codec.decode, data, len(data), alone):
        check_value(name, data, alone, len(data) * raw[2] // 256, *found)


def abort_on(unraisable):
    """An exception in a callback of libsndfile would otherwise be printed and lost."""
    sys.__unraisablehook__(unraisable)
    os.abort()


if __name__ == "__main__":
    warnings.simplefilter("error")
    sys.unraisablehook = abort_on
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
