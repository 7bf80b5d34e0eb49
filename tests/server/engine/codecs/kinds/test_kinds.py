"""Every kind against kaldi_native_io's bytes, and against the kernels' bulk scans."""

import kaldi_native_io as library
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import BadValueError, UsageError
from kio_client.core.kinds import KINDS
from kio_server.engine.codecs import Incomplete, Window, codec_for, kernels, plain
from tests.support.values import WRITABLE, for_library, values
from tests.support.windows import (
    assert_cuts_are_incomplete,
    decode,
    encode,
    entries,
    every_way,
    owned,
    packed,
)

TEXT = [name for name in WRITABLE if KINDS[name].text]
SCANNED = [name for name in WRITABLE if codec_for(name).form]

quick = settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def library_bytes(folder, kind, value, text=False):
    path = folder / "library.ark"
    with getattr(library, f"{KINDS[kind].stem}Writer")(f"ark{',t' * text}:{path}") as writer:
        writer["k"] = for_library(value)
    return path.read_bytes().removeprefix(b"k ")


@pytest.mark.parametrize("kind", WRITABLE)
@quick
@given(data=st.data())
def test_binary_objects_are_the_librarys(tmp_path, kind, data):
    value = data.draw(values(kind))
    stored, ours = library_bytes(tmp_path, kind, value), packed(kind, value)
    assert encode(kind, ours) == stored
    found = every_way(kind, stored)
    assert owned(plain(found)) == owned(plain(ours))
    assert encode(kind, found) == stored
    if not kind.startswith("token"):
        assert_cuts_are_incomplete(kind, stored)


@pytest.mark.parametrize("kind", [name for name in TEXT if name != "compressed_matrix"])
@quick
@given(data=st.data())
def test_text_objects_are_the_librarys(tmp_path, kind, data):
    value = data.draw(values(kind, text=True))
    stored, ours = library_bytes(tmp_path, kind, value, text=True), packed(kind, value)
    assert encode(kind, ours, text=True) == stored
    assert every_way(kind, stored) == ours


@pytest.mark.parametrize("kind", TEXT)
@quick
@given(data=st.data())
def test_text_loses_no_bit_however_it_is_saved(kind, data):
    value = packed(kind, data.draw(values(kind)))
    text, expected = encode(kind, value, text=True), owned(plain(value))
    for saved in (text, text.replace(b"\n", b"\r\n"), text.replace(b"\n", b"\r"), text.replace(b" ", b"\t")):
        assert decode(kind, saved + b"next ") == (expected, len(saved))
    if unfinished := text.rstrip():
        assert decode(kind, unfinished) == (expected, len(unfinished))


@pytest.mark.parametrize("sizes", [[1] * 40, [0] * 40, [2, 1, 3] * 13 + [2], [0, 3] * 20])
@pytest.mark.parametrize(("kind", "item"), [("int32_vector_vector", 2), ("posterior", (2, 0.5))])
def test_lists_that_are_long_enough_to_be_read_in_bulk(tmp_path, kind, item, sizes):
    value = [[item] * size for size in sizes]
    stored = library_bytes(tmp_path, kind, value)
    assert encode(kind, packed(kind, value)) == stored
    assert every_way(kind, stored, trailers=[b"next "]) == packed(kind, value)
    assert_cuts_are_incomplete(kind, stored)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("kind", SCANNED)
@quick
@given(data=st.data())
def test_bulk_scans_agree_with_decode(kind, data):
    objects = [
        encode(kind, packed(kind, v)) for v in data.draw(st.lists(values(kind), min_size=1, max_size=3))
    ]
    archive = b"".join(b"k%d %s" % entry for entry in enumerate(objects))
    expected = list(entries(kind, archive).values())
    scan = kernels.scan_archive(archive, codec_for(kind).form)
    assert scan.length == len(archive)
    for columns in (scan[3:], kernels.scan_objects(archive, scan.starts, codec_for(kind).form)):
        assert [owned(Packed(*value)) for value in zip(*columns, strict=True)] == expected


@pytest.mark.parametrize(
    ("written", "read", "value"),
    [
        ("double_matrix", "float_matrix", np.array([[1e300, 0.1]])),
        ("float_matrix", "double_matrix", np.ones((2, 1))),
        ("compressed_matrix", "double_matrix", np.arange(20.0).reshape(10, 2)),
        ("double_vector", "float_vector", [0.1]),
        ("double", "float", 0.1),
        ("float", "double", 0.5),
    ],
)
def test_precision_is_never_converted(written, read, value):
    stored = encode(written, packed(written, value))
    assert every_way(read, stored) == packed(written, value)
    assert encode(read, packed(written, value)) == stored


@pytest.mark.parametrize("key", [b"M", b"V", b"Mx"])
def test_false_before_a_key_that_completes_a_marker(key):
    assert every_way("bool", b"\0BF", trailers=[key + b" \0BT"]).data == b"\0"


def words(*numbers):
    return np.array(numbers, "<i4").tobytes()


HTK = bytes.fromhex("00000001 000186a0 0004")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("float_matrix", Packed(E.INT32, 1, 1, bytes(4))),
        ("float_matrix", Packed(99, 1, 1, bytes(4))),
        ("float_matrix", Packed(E.FLOAT32, 2, 2, bytes(12))),
        ("float_matrix", Packed(E.FLOAT32, -1, -1, bytes(4))),
        ("float_matrix", Packed(E.FLOAT32, 2**31, 0)),
        ("float_matrix", Packed(E.CM3, 2, 1, words(0, 0, 1, 2) + bytes(2))),
        ("float_vector", Packed(E.FLOAT32, 1, 2, bytes(8))),
        ("int32", Packed(E.INT32, 2, 1, bytes(8))),
        ("bool", Packed(E.INT8, 1, 1, b"\2")),
        ("int32_vector", Packed(E.TAGGED_INT32, 2, 1, b"\4" + bytes(9))),
        ("int32_pair_vector", Packed(E.INT32, 2, 1, bytes(8))),
        ("int32_vector_vector", Packed(E.RAGGED_INT32, 2, 1, words(0))),
        ("int32_vector_vector", Packed(E.RAGGED_INT32, 2, 1, words(2, -1, 7))),
        ("posterior", Packed(E.POSTERIOR, 1, 1, words(1, 7))),
        ("gauss_post", Packed(E.GAUSS_POST, 1, 1, words(2**31 - 1))),
        ("gauss_post", Packed(E.GAUSS_POST, 1, 1, words(2, 7, 1, 8, -1))),
        ("gauss_post", Packed(E.GAUSS_POST, 1, 1, words(1, 7, 2, 0))),
        ("token", Packed(E.BYTES, 1, 1, b"")),
        ("token", Packed(E.BYTES, 1, 1, b"a b")),
        ("token_vector", Packed(E.BYTES, 2, 1, b"a\nforged entry")),
        ("token_vector", Packed(E.BYTES, 3, 1, b"a  b")),
        ("token_vector", Packed(E.BYTES, 0, 1, b"a")),
        ("blob", Packed(E.BYTES, 1, 1, b"ab")),
        ("htk_matrix", Packed(E.HTK, 1, 2, HTK + b"\0\x09" + bytes(8))),
        ("htk_matrix", Packed(E.HTK, 1, 1, HTK + b"\x04\x09" + bytes(4))),
        ("wave", Packed(E.AUDIO_INT16, 0, 1, words(8000))),
        ("wave", Packed(E.AUDIO_INT16, 2, 1, words(0, 0))),
        ("wave", Packed(E.AUDIO_INT16, 2, 1, words(-1, 0))),
        ("wave", Packed(E.AUDIO_FLOAT32, 1, 1, words(8000, -1))),
    ],
)
def test_malformed_values_are_refused(kind, value):
    for text in {False, KINDS[kind].text}:
        with pytest.raises(BadValueError):
            encode(kind, value, text)


def test_modes_that_a_kind_lacks():
    with pytest.raises(UsageError, match="no text form"):
        encode("blob", packed("blob", b"a"), text=True)
    for kind in set(KINDS) - set(WRITABLE):
        with pytest.raises(UsageError, match="can only be read"):
            encode(kind, Packed(E.NONE, 1, 1))
    with pytest.raises(UsageError, match="unknown kind"):
        codec_for("lattice")


def test_only_a_transcript_may_end_in_a_bare_key():
    assert decode("token_vector", b"") == (Packed(E.BYTES, 0, 1), 0)
    for kind in set(KINDS) - {"token_vector"}:
        with pytest.raises(Incomplete):
            decode(kind, b"")


@pytest.mark.parametrize(
    ("kind", "value"), [("gauss_post", [[(1, np.ones(50))]] * 3), ("posterior", [[(1, 0.5)] * 50] * 3)]
)
def test_a_walk_that_runs_out_asks_for_a_doubled_window(kind, value):
    stored = memoryview(encode(kind, packed(kind, value)))
    with pytest.raises(Incomplete) as caught:
        codec_for(kind).decode(Window(stored[:100], len(stored)))
    assert caught.value.needed == 101
