"""`Reader.chunks`, on each of the three paths."""

import os

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.batch import Batch, Encoding
from kio_client.values.chunks import chunks_of
from tests.support.archives import assert_same, matrices, until_error, write_table


def entries_of(chunks):
    for chunk in chunks:
        assert chunk.data.flags.owndata and chunk.data.flags.carray
        assert (chunk.offsets[0], chunk.offsets[-1], len(chunk.offsets)) == (
            0,
            len(chunk.data),
            len(chunk) + 1,
        )
        yield from zip(chunk.keys, np.split(chunk.data, chunk.offsets[1:-1]), strict=True)


@pytest.mark.parametrize(
    ("written", "read", "shape"),
    [
        ("float_vector", None, ()),
        ("float_vector", "double_vector", ()),
        ("double_vector", None, ()),
        ("double_matrix", "float_matrix", (3,)),
        ("compressed_matrix", None, (17,)),
        ("int32_vector", "int32_vector", ()),
        ("int8_vector", "int8_vector", ()),
        ("int32_pair_vector", "int32_pair_vector", (2,)),
    ],
)
def test_chunks_hold_what_the_entries_do(place, written, read, shape):
    random = np.random.default_rng(0)
    with kio.create("ark:x.ark", written) as out:
        for number, rows in enumerate([5, 70, 0, 0, 90, 12, 13, 1]):
            out[f"utt{number}"] = random.integers(-99, 99, (rows, *shape))
    assert_same(entries_of(place.read(place.path("x.ark"), read).chunks()), dict(kio.read("x.ark", read)))


def test_a_long_table_comes_in_few_chunks_and_a_new_width_begins_one(place):
    write_table("x.ark", table := matrices(3000, 5, 40) | matrices(2, prefix="narrow"), "x.scp")
    chunks = list(place.read(place.path("x.scp")).chunks())
    assert_same(entries_of(chunks), table)
    assert 3 < len(chunks) < 10 and chunks[-1].keys == ["narrow00000", "narrow00001"]


def test_damage_follows_the_good_entries_or_is_skipped(place):
    write_table("x.ark", table := matrices(5))
    os.truncate("x.ark", os.path.getsize("x.ark") - 1)
    del table["utt00004"]
    chunks, message = until_error(place.read(place.path("x.ark")).chunks(), kio.DataError)
    assert_same(entries_of(chunks), table)
    assert "utt00004" in message
    reader = place.read(f"ark,p:{place.path('x.ark')}")
    assert_same(entries_of(reader.chunks()), table)
    assert reader.skipped == 1


def test_chunks_are_refused_for_text_and_after_an_entry(place):
    write_table("x.ark", matrices(3))
    next(reader := place.read(place.path("x.ark")))
    with pytest.raises(kio.UsageError, match="before the reader gives its first entry"):
        reader.chunks()
    assert [key for key, _ in reader] == ["utt00001", "utt00002"]
    place.folder.joinpath("utt2spk").write_text("utt1 anna\n")
    with pytest.raises(kio.UsageError, match="cannot join values of the kind token"):
        next(place.read(f"ark:{place.path('utt2spk')}", "token").chunks())


@pytest.mark.parametrize("rows", [[2, 1, 3], [2, 2**31, 2], [2, -1, 5]])
def test_a_shape_that_does_not_suit_its_bytes_is_an_error(rows):
    batch = Batch("float_vector", [b"a", b"b", b"c"], [Encoding.FLOAT32] * 3, rows, [1] * 3, [bytes(8)] * 3)
    chunks, message = until_error(chunks_of(batch, cast=True), kio.DataError)
    assert_same(entries_of(chunks), {"a": np.zeros(2, np.float32)})
    assert "'b'" in message
