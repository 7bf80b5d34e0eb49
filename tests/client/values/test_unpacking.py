"""Packed entries become values that the caller owns, or errors."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kio_client.core.batch import Batch, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError, UsageError
from kio_client.core.kinds import KINDS
from kio_client.values.packing import pack
from kio_client.values.types import CompressionMethod, HtkHeader, MatrixShape, WaveInfo
from kio_client.values.unpacking import unpack, unpack_into
from tests.support.values import WRITABLE, exact, values

MATRIX = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
TAGGED = Packed(E.TAGGED_INT32, 2, 1, struct.pack("<bibi", 4, 7, 4, -1))


def unpacked(kind, *entries, cast=True):
    batch = Batch(kind)
    for number, entry in enumerate(entries):
        batch.append(b"k%d" % number, entry)
    return unpack(batch, cast)


@pytest.mark.parametrize("rows", [2, 20_000])
@pytest.mark.parametrize("compression", [None, CompressionMethod.kOneByteUnsignedInteger])
def test_arrays_are_owned_whether_made_in_bulk_or_singly(rows, compression):
    matrix = np.resize(MATRIX, (rows, 3))
    entry = pack(KINDS["float_matrix"], matrix, compression)
    first, second = unpacked("float_matrix", entry, entry)
    assert first.flags.owndata and first.flags.writeable and first.flags.c_contiguous
    first[:] = 0
    assert exact(second) == exact(matrix)


@pytest.mark.parametrize(
    ("kind", "cast", "dtypes"),
    [("float_matrix", False, "fd"), ("float_matrix", True, "ff"), ("double_matrix", True, "dd")],
)
def test_only_a_named_kind_changes_the_precision(kind, cast, dtypes):
    entries = pack(KINDS["float_matrix"], MATRIX), pack(KINDS["double_matrix"], MATRIX)
    assert "".join(value.dtype.char for value in unpacked(kind, *entries, cast=cast)) == dtypes


def test_scalars_of_mixed_precision():
    entries = pack(KINDS["float"], 0.5), pack(KINDS["double"], 0.1), pack(KINDS["double"], 1e300)
    assert list(unpacked("double", *entries)) == [0.5, 0.1, 1e300]
    assert list(unpacked("float", *entries)) == [0.5, float(np.float32(0.1)), float("inf")]


def test_kinds_that_are_only_read():
    assert exact(next(unpacked("matrix_shape", Packed(E.NONE, 5, 3)))) == exact(MatrixShape(5, 3))
    (info,) = unpacked("wave_info", Packed(E.AUDIO_INFO, 4000, 2, struct.pack("<3I", 8000, 3, 1)))
    assert info == WaveInfo(8000, 4000, num_channels=2, block_align=6, reverse_bytes=True)
    assert (info.duration, info.data_bytes) == (0.5, 24_000)


@pytest.mark.parametrize("kind", [kind for kind in WRITABLE if kind not in ("token", "token_vector")])
@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_size_that_disagrees_with_the_shape_raises_after_the_good_entries(kind, data):
    good = pack(KINDS[kind], data.draw(values(kind)))
    damaged = [good._replace(data=bytes(good.data) + b"\0"), good._replace(encoding=E.AUDIO_INFO)]
    if good.data:
        damaged += [good._replace(data=good.data[:-1]), good._replace(rows=2**40)]
    for bad in damaged:
        entries = unpacked(kind, good, bad)
        assert exact(next(entries)) == exact(next(unpacked(kind, good)))
        with pytest.raises(DataError, match="key 'k1'"):
            next(entries)


@pytest.mark.parametrize(
    ("kind", "entry"),
    [
        ("token", Packed(E.BYTES, 1, 1, b"a\nb")),
        ("token", Packed(E.BYTES, 1, 1, b"")),
        ("token_vector", Packed(E.BYTES, 3, 1, b"a b")),
        ("bool", Packed(E.INT8, 1, 1, b"\2")),
        ("int32_pair_vector", Packed(E.INT32, 2, 1, bytes(8))),
        ("int32_vector_vector", Packed(E.RAGGED_INT32, 2, 1, struct.pack("<3i", 2, -1, 7))),
        ("gauss_post", Packed(E.GAUSS_POST, 1, 1, struct.pack("<5i", 2, 0, 1, 0, -1))),
        ("htk_matrix", Packed(E.HTK, 1, 1, struct.pack(">iihHf", 2, 0, 4, 9, 0))),
    ],
)
def test_other_damage(kind, entry):
    with pytest.raises(DataError):
        list(unpacked(kind, entry))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (pack(KINDS["float_matrix"], MATRIX), MATRIX),
        (pack(KINDS["double_matrix"], MATRIX), MATRIX),
        (pack(KINDS["float_matrix"], MATRIX, CompressionMethod.kTwoByteSignedInteger), MATRIX),
        (pack(KINDS["htk_matrix"], (MATRIX, HtkHeader(2, 1, 12, 9))), MATRIX),
        (pack(KINDS["wave"], (8000, MATRIX)), MATRIX),
        (pack(KINDS["wave"], (8000, MATRIX[0])), MATRIX[0]),
        (pack(KINDS["int8_vector"], [7, -1]), np.array([7, -1])),
        (TAGGED, np.array([7, -1])),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("spare", [0, 2])
def test_a_value_fills_its_place_in_a_padded_batch_and_no_more(entry, expected, dtype, spare):
    padded = np.zeros((2, *(n + spare for n in expected.shape)), dtype)
    unpack_into(entry, padded[(1, *map(slice, expected.shape))])
    assert np.array_equal(padded[1], np.pad(expected, (0, spare)))
    assert not padded[0].any()


def test_a_place_of_another_shape_and_a_value_that_is_no_array_are_refused():
    with pytest.raises(UsageError, match=r"\(2, 3\).*\(3, 2\)"):
        unpack_into(pack(KINDS["float_matrix"], MATRIX), np.empty((3, 2)))
    with pytest.raises(DataError):
        unpack_into(pack(KINDS["token"], "a"), np.empty(1))
    with pytest.raises(DataError):
        unpack_into(TAGGED._replace(rows=3), np.empty(3))
