import struct

import kaldi_native_io as library
import numpy as np
import pytest

from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import DataError
from kio_server.engine.codecs import Incomplete, Window, codec_for, plain
from tests.support.rounding import assert_expanded_alike
from tests.support.windows import CASES, decode, encode, entries, every_way, packed, unpacked


def test_compressed_matrices_stay_compressed_and_expand_as_the_library_does():
    ours = entries("float_matrix", "compressed/mixed.ark")
    assert {value.encoding for value in ours.values()} == {E.CM, E.CM2, E.CM3}
    with library.SequentialFloatMatrixReader(f"ark:{CASES}/compressed/mixed.ark") as reader:
        for (key, value), (their_key, matrix) in zip(ours.items(), reader, strict=True):
            assert key == their_key
            assert_expanded_alike(np.frombuffer(plain(value).data, np.float32), matrix)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("compressed", (0, 0)), ("text", (0, 0)), ("zero_by_zero", (0, 0)), ("zero_by_four", (0, 4))],
)
def test_an_empty_matrix_and_the_key_after_it(name, shape):
    found = entries("float_matrix", f"empty/{name}.ark")
    assert list(found) == ["a", "b"]
    assert found["a"] == Packed(E.FLOAT32, *shape)
    assert encode("float_matrix", found["a"]) == b"\0BFM \x04\0\0\0\0\x04\0\0\0\0"


def test_the_stray_bytes_of_an_empty_compressed_matrix():
    for stray in (0, 4):
        assert every_way("float_matrix", b"\0BCM " + bytes(16 + stray)) == Packed(E.FLOAT32, 0, 0)
    for stray in (1, 2, 3):
        with pytest.raises(Incomplete):
            decode("float_matrix", b"\0BCM " + bytes(16 + stray))


@pytest.mark.parametrize(
    "text",
    [b"[ 1 2\n3 4 ]\n", b"[1 2;3 4]\n", b"\n[\r\n\r\n +1. 2e0\r\n\t3 4\r\n] \r\n", b" [\r1 2\r3 4 ]\r"],
)
def test_text_as_people_type_it(text):
    assert every_way("float_matrix", text) == packed("float_matrix", [[1, 2], [3, 4]])


def test_the_text_cases():
    special = unpacked("float_matrix", entries("float_matrix", "text/nan.ark")["u"])
    np.testing.assert_equal(special, [[0.5, np.nan, np.inf, -np.inf]])
    assert entries("float_matrix", "text/vector_whole.ark")["u"] == packed("float_matrix", [[1, 0, 1]])
    with pytest.raises(DataError, match="row 0 has 3 numbers, but row 1 has 2"):
        entries("float_matrix", "text/ragged.ark")


def test_a_shape_needs_only_the_header():
    header = b"\0BDM " + struct.pack("<BiBi", 4, 100_000, 4, 20_000)
    shape = codec_for("matrix_shape").decode(Window(memoryview(header), None))
    assert shape == (Packed(E.NONE, 100_000, 20_000), 15 + 16 * 10**9)
    assert every_way("matrix_shape", b" [\n 1e300 2 ]\n") == Packed(E.NONE, 1, 2)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("float_matrix", np.ones((500, 3))),
        ("compressed_matrix", np.ones((500, 3))),
        ("double_vector", np.ones(500)),
        ("int32_vector", [1] * 500),
        ("int8_vector", [1] * 500),
        ("blob", bytes(500)),
        ("wave", (8000, np.ones(500, np.int16))),
    ],
)
def test_measuring_needs_only_the_header(kind, value):
    stored = encode(kind, packed(kind, value))
    head = codec_for(kind).measure(Window(memoryview(stored)[:44], None))
    assert (head.rows, head.length) == (500, len(stored))


def htk(sample_kind):
    return struct.pack(">iihH2f", 1, 100_000, 8, sample_kind, 1, 2.5)


@pytest.mark.parametrize(
    "checksum", [b"", struct.pack(">H", int.from_bytes(htk(9)[12:], "big") % 36897), b"\1\2"]
)
def test_an_htk_checksum_belongs_to_the_object_if_it_is_there(checksum):
    assert every_way("htk_matrix", htk(0x1009) + checksum) == Packed(E.HTK, 1, 2, htk(9))


@pytest.mark.parametrize("sample_kind", [0, 5, 10, 0x0409, 0x4009])
def test_htk_that_is_not_floats(sample_kind):
    with pytest.raises(DataError, match="only floats"):
        decode("htk_matrix", htk(sample_kind))


def test_plain_htk():
    assert plain(decode("htk_matrix", htk(9))[0]) == packed("float_matrix", [[1, 2.5]])
