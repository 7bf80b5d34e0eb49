import random
import struct

import numpy as np
import pytest

from kio_client.core.batch import Encoding
from kio_client.core.kinds import KINDS
from kio_client.kernels import compress
from kio_server.engine.codecs import Window, codec_for
from kio_server.engine.codecs.kernels import Form, scan_archive, scan_objects, scan_shape


def count(n):
    return struct.pack("<bi", 4, n)


def binary(form, head, encoding, rows, cols, data):
    return form, b"\0B" + head + data, (encoding, rows, cols, data)


def compressed(token, method):
    encoding, data = compress(np.arange(6, dtype=np.float32).reshape(3, 2), method)
    return binary(Form.MATRIX, token, encoding, 3, 2, data)


pytestmark = pytest.mark.usefixtures("compiled")
KIND_OF = {codec_for(name).form: name for name in reversed(KINDS) if codec_for(name).form}

OBJECTS = [
    binary(Form.MATRIX, b"FM " + count(2) + count(3), Encoding.FLOAT32, 2, 3, bytes(range(24))),
    binary(Form.MATRIX, b"DM " + count(1) + count(2), Encoding.FLOAT64, 1, 2, bytes(range(16))),
    binary(Form.MATRIX, b"FM " + count(0) + count(0), Encoding.FLOAT32, 0, 0, b""),
    compressed(b"CM ", 2),
    compressed(b"CM2 ", 3),
    compressed(b"CM3 ", 5),
    binary(Form.VECTOR, b"FV " + count(128), Encoding.FLOAT32, 128, 1, bytes(range(256)) * 2),
    binary(Form.VECTOR, b"DV " + count(1), Encoding.FLOAT64, 1, 1, b"12345678"),
    binary(Form.VECTOR, b"FV " + count(0), Encoding.FLOAT32, 0, 1, b""),
    binary(Form.INT32_VECTOR, count(35), Encoding.TAGGED_INT32, 35, 1, b"".join(map(count, range(-5, 30)))),
    binary(Form.INT32_VECTOR, count(0), Encoding.TAGGED_INT32, 0, 1, b""),
    binary(Form.INT32, b"\4", Encoding.INT32, 1, 1, b"\n\0\0\0"),
    binary(Form.FLOAT, b"\4", Encoding.FLOAT32, 1, 1, b"1234"),
    binary(Form.FLOAT, b"\x08", Encoding.FLOAT64, 1, 1, b"12345678"),
    binary(Form.BLOB, b"\x14\x11\x22\x20" + struct.pack("<q", 3), Encoding.BYTES, 3, 1, b"a\0\n"),
    binary(Form.DOUBLE, b"\4", Encoding.FLOAT32, 1, 1, b"1234"),
    (Form.INT32, b"-2147483648 \n", (Encoding.INT32, 1, 1, b"\0\0\0\x80")),
    (Form.INT32, b"+12\n", (Encoding.INT32, 1, 1, b"\x0c\0\0\0")),
    (Form.FLOAT, b"12.34 \n", (Encoding.FLOAT32, 1, 1, struct.pack("<f", 12.34))),
    (Form.FLOAT, b"-inf\n", (Encoding.FLOAT32, 1, 1, struct.pack("<f", -np.inf))),
    (Form.DOUBLE, b"1.5e-300\n", (Encoding.FLOAT64, 1, 1, struct.pack("<d", 1.5e-300))),
    (Form.INT32_PAIRS, b"\0B" + count(1) + b"\4abcd\4efgh", (Encoding.INT32, 1, 2, b"abcdefgh")),
    (Form.FLOAT_PAIRS, b"\0B" + count(1) + b"\4abcd\4efgh", (Encoding.FLOAT32, 1, 2, b"abcdefgh")),
    (Form.FLOAT_PAIRS, b"\0B" + count(0), (Encoding.FLOAT32, 0, 2, b"")),
    (Form.RAGGED, b"\0B" + count(0), (Encoding.RAGGED_INT32, 0, 1, b"")),
    (
        Form.RAGGED,
        b"\0B" + b"".join(map(count, (3, 0, 2, 7, -8, 0))),
        (Encoding.RAGGED_INT32, 3, 1, struct.pack("<5i", 0, 2, 0, 7, -8)),
    ),
    (
        Form.POSTERIOR,
        b"\0B" + b"".join(map(count, (2, 1, 7, 8, 1, 9, 10))),
        (Encoding.POSTERIOR, 2, 1, struct.pack("<6i", 1, 1, 7, 8, 9, 10)),
    ),
    (Form.BOOL, b"\0BT", (Encoding.INT8, 1, 1, b"\1")),
    (Form.BOOL, b"\0BF", (Encoding.INT8, 1, 1, b"\0")),
    (Form.INT8_VECTOR, b"\0B" + count(2) + b"\1\5\1\xfe", (Encoding.INT8, 2, 1, b"\5\xfe")),
    (Form.TOKEN, b"h\xe9\n", (Encoding.BYTES, 1, 1, b"h\xe9")),
    (Form.TOKEN, b"hi \n", (Encoding.BYTES, 1, 1, b"hi")),
    (Form.TOKEN_VECTOR, b"a b\xa0c \n", (Encoding.BYTES, 2, 1, b"a b\xa0c")),
    (Form.TOKEN_VECTOR, b"a b c\n", (Encoding.BYTES, 3, 1, b"a b c")),
    (Form.TOKEN_VECTOR, b"\n", (Encoding.BYTES, 0, 1, b"")),
]
each_object = pytest.mark.parametrize(("form", "stored", "value"), OBJECTS, ids=range(len(OBJECTS)))


@each_object
def test_an_archive_cut_anywhere_gives_its_whole_entries(form, stored, value):
    entry = b"k\xc3\xa9 " + stored
    for cut in range(2 * len(entry) + 1):
        whole = cut // len(entry)
        scan = scan_archive(memoryview((entry * 2)[:cut]), form)
        assert scan[:3] == (whole * len(entry), [b"k\xc3\xa9"] * whole, [4, len(entry) + 4][:whole])
        assert list(zip(*scan[3:], strict=True)) == [value] * whole


@each_object
def test_objects_are_taken_up_to_the_first_bad_offset(form, stored, value):
    view = memoryview(b"??" + stored + stored)
    for bad in (-1, len(view), len(view) + 1, 2**70):
        columns = scan_objects(view, [2 + len(stored), 2, bad, 2], form)
        assert list(zip(*columns, strict=True)) == [value] * 2


@each_object
def test_an_object_that_ends_with_the_view_waits_for_the_next_byte(form, stored, value):
    entry = b"k " + stored
    assert scan_archive(entry * 2, form, final=False).length == len(entry)
    assert scan_archive(entry * 2 + b"k", form, final=False).length == 2 * len(entry)
    assert scan_objects(entry * 2, [2, len(entry) + 2], form, final=False)[1] == [value[1]]


@pytest.mark.parametrize("letter", [b"M", b"V"])
def test_a_marker_that_the_view_cuts_is_no_false(letter):
    assert scan_archive(b"k \0BF" + letter, Form.BOOL, final=False).keys == []
    assert scan_archive(b"k \0BF" + letter + b"1", Form.BOOL, final=False).keys == [b"k"]


@each_object
def test_a_shape_needs_a_matrix_header_and_room_for_the_rest(form, stored, value):
    shape = value[1:3] if form == Form.MATRIX else None
    assert scan_shape(stored[:22], len(stored)) == scan_shape(stored + b"k", 2**62) == shape
    for head, left in (stored[:22], len(stored) - 1), (stored[:14], len(stored)), (stored, -1):
        assert scan_shape(head, left) is None


@pytest.mark.parametrize(
    ("form", "entry"),
    [
        *[
            (Form.BOOL, key + b"\0BT")
            for key in (b" ", b" k ", b"k  ", b"k\t", b"\0k ", b"k\x7f ", b"k\xff ")
        ],
        (Form.NONE, b"k \0BT"),
        (Form.BOOL, b"k \0Bt"),
        (Form.BOOL, b"k \0BFM " + count(0) + count(0)),
        (Form.BOOL, b"k \0BFV " + count(0)),
        (Form.INT32, b"k \0B" + count(1) + count(7)),
        (Form.FLOAT, b"k \0B" + count(1) + b"\1\7"),
        (Form.INT32_VECTOR, b"k \0B" + count(1) + count(1) + count(7)),
        (Form.TOKEN, b"k \xd6\xfd\xb2\x7e\n"),
        (Form.TOKEN, b"k NIST_1A\n   1024\n"),
        (Form.TOKEN_VECTOR, b"k RIFF\n\1\0\0WAVE"),
        (Form.MATRIX, b"k  [ 1 ]\n"),
        (Form.MATRIX, b"k \0BFV " + count(0)),
        (Form.MATRIX, b"k \0BFM " + count(0) + count(4)),
        (Form.MATRIX, b"k \0BFM " + count(-1) + count(-1)),
        (Form.MATRIX, b"k \0BDM " + count(2**31 - 1) * 2),
        (Form.MATRIX, b"k \0BCM " + bytes(20)),
        (Form.INT32_VECTOR, b"k \0B" + count(2) + count(1) + b"\x08"),
        (Form.INT8_VECTOR, b"k \0B" + count(1) + count(1)),
        (Form.BLOB, b"k \0B\x14\x11\x22\x20" + b"\xff" * 8),
        (Form.INT32_PAIRS, b"k \0B" + count(1) + count(1) + b"next "),
        (Form.RAGGED, b"k \0B" + count(-1)),
        (Form.RAGGED, b"k \0B" + count(1) + count(-1)),
        (Form.RAGGED, b"k \0B" + count(1) * 4),
        (Form.POSTERIOR, b"k \0B" + count(2**31 - 1) * 3),
        (Form.FLOAT_PAIRS, b"k \0B" + count(1) * 4),
        *[
            (Form.INT32, b"k %b\n" % line)
            for line in (b"", b"-", b"1.0", b"1 2", b"1;", b"2147483648", b"1_0")
        ],
        *[(Form.FLOAT, b"k %b\n" % line) for line in (b".", b"1e", b"1e39", b"1,5", b" 1", b"1\r", b"nano")],
        *[(Form.TOKEN, b"k " + line) for line in (b"\n", b"a b\n", b"a\r\n")],
        *[(Form.TOKEN_VECTOR, b"k " + line) for line in (b" \n", b"a  b\n", b"a\tb\n", b"a  \n", b"\0BT\n")],
    ],
)
def test_anything_unusual_is_left_to_the_codecs(form, entry):
    assert scan_archive(memoryview(entry + bytes(64)), form) == (0, [], [], [], [], [], [])


def window(data):
    return Window(memoryview(data), len(data))


def test_what_a_scan_takes_of_a_damaged_archive_the_codec_reads_the_same():
    generator = random.Random(3)
    for form, stored, _ in OBJECTS:
        for _ in range(150):
            damaged = bytearray((b"k " + stored) * 3)
            damaged[generator.randrange(len(damaged))] = generator.choice(b"\0\1\4\x08\n \x7f\x80\xffFD2e.-")
            for tried in (form, generator.choice(list(KIND_OF))):
                scan, end = scan_archive(damaged, tried), 0
                for key, start, *value in zip(*scan[1:], strict=True):
                    decoded, length = codec_for(KIND_OF[tried]).decode(window(damaged[start:]))
                    assert (damaged[end:start], tuple(value)) == (key + b" ", decoded)
                    end = start + length
                assert scan.length == end
            if shape := scan_shape(damaged[2:26], len(stored)):
                head = codec_for("float_matrix").measure(window(damaged[2:]))
                assert shape == (head.rows, head.cols) and head.length <= len(stored)


def test_without_the_c_a_scan_takes_nothing(uncompiled):
    form, stored, _ = OBJECTS[0]
    assert scan_archive(b"k " + stored, form) == (0, [], [], [], [], [], [])
    assert scan_objects(stored, [0], form) == ([], [], [], [])
    assert scan_shape(stored, len(stored)) is None
