"""An object of one kind that is read as another, and damaged objects."""

import numpy as np
import pytest

from kio_client.core.errors import DataError
from kio_client.core.kinds import KINDS
from kio_server.engine.codecs import Incomplete, codec_for, detect
from tests.support.windows import CASES, decode, encode, entries, packed, whole

MARKED = {
    "float_matrix": np.ones((3, 2)),
    "float_vector": [1, 2, 3],
    "blob": b"twelve bytes",
    "wave": (8000, np.arange(4, dtype=np.int16)),
}
SAME_TEXT = [
    ("int32_vector", "int8_vector"),
    ("int32_vector", "int32_pair_vector"),
    ("int8_vector", "int32_vector"),
    ("int32", "int32_vector"),
    ("double", "int32"),
]


@pytest.mark.parametrize("written", MARKED)
@pytest.mark.parametrize("read", KINDS)
def test_the_error_names_the_kind_found(written, read):
    stored = encode(written, packed(written, MARKED[written]))
    family = {
        "float_matrix": ("float_matrix", "double_matrix", "compressed_matrix", "matrix_shape"),
        "float_vector": ("float_vector", "double_vector"),
        "blob": ("blob",),
        "wave": ("wave", "wave_info"),
    }[written]
    if read in family:
        assert decode(read, stored)[1] == len(stored)
    else:
        with pytest.raises(DataError, match=f"found a {written}"):
            decode(read, stored)


@pytest.mark.parametrize("kind", ["", *KINDS])
def test_pickles_are_never_loaded(kind):
    window = whole((CASES / "foreign-payload/pickle.ark").read_bytes()[2:])
    with pytest.raises(DataError, match="pickles are never loaded"):
        codec_for(kind).decode(window) if kind else detect(window)


@pytest.mark.parametrize(
    ("written", "value", "read"),
    [
        ("int32_vector", [1, 2], "int32"),
        ("int32_vector", [1, 2], "float"),
        ("int32_vector", [1, 2], "int8_vector"),
        ("int32_vector", [1, 2], "int32_pair_vector"),
        ("int32_vector", [3, 3], "posterior"),
        ("int8_vector", [1, 2], "int32"),
        ("int8_vector", [1, 2], "int32_vector"),
        ("int32", 7, "int32_vector"),
        ("double", 7.0, "int32"),
        ("bool", True, "int32"),
        ("posterior", [[(1, 0.5)], [(2, 1.0)]], "int32_vector"),
        ("posterior", [[(1, 0.5)], [(2, 1.0)]], "int32_vector_vector"),
        ("posterior", [[(1, 0.5)], [(2, 1.0)]], "gauss_post"),
        ("gauss_post", [[(1, [0.5])]], "posterior"),
        ("int32_pair_vector", [(1, 2), (3, 4)], "int32_vector"),
        ("int32_vector_vector", [[1], [2]], "int32_vector"),
        ("float_matrix", [[1, 2], [3, 4]], "float_vector"),
        ("posterior", [[(1, 0.5)], [(2, 1.0)]], "float_matrix"),
        ("token_vector", ["a", "b"], "token"),
    ],
)
@pytest.mark.parametrize("text", [False, True])
def test_kinds_that_share_a_tag_or_a_layout(written, value, read, text):
    stored = encode(written, packed(written, value), text) + b"the_next_key \0B"
    if text and (written, read) in SAME_TEXT:
        assert decode(read, stored)[1] == stored.index(b"the_next")
    else:
        with pytest.raises(DataError):
            decode(read, stored)


def test_a_long_posterior_that_gets_a_read_of_its_own_is_no_alignment(place):
    with place.create(f"ark,scp:{place.path('x.ark')},{place.path('x.scp')}", "posterior") as out:
        out["a"] = [[(1, 0.5)]] * 2000
    with pytest.raises(DataError, match="more numbers"):
        place.open(place.path("x.scp"), "int32_vector")["a"]
    with pytest.raises(DataError, match="more numbers"):
        place.load(place.path("x.ark:2"), "int32_vector")


def test_the_wrong_type_cases():
    for name, found in (("ints", "int32_vector"), ("vector", "a float_vector")):
        with pytest.raises(DataError, match=found):
            entries("float_matrix", f"wrong-type/{name}.ark")


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("float_matrix", b"[ 1 2\nnext [ 3 4 ]\n"),
        ("float_matrix", b"[ 1 2\nnext \0B"),
        ("float_matrix", b"1 2\n"),
        ("float_vector", b"[ 1e50 ]\n"),
        ("float_vector", b"[ 1,5 ]\n"),
        ("int32_vector", b"1 2.5\n"),
        ("int32_vector", b"2147483648\n"),
        ("int8_vector", b"200\n"),
        ("int32", b"\n5\n"),
        ("int32", b"5 ;\n"),
        ("bool", b"true\n"),
        ("token", b"\nnext\n"),
        ("int32_pair_vector", b"1 2 ; 3 4 ;\n"),
        ("int32_pair_vector", b"1 2 3 ; 4\n"),
        ("int32_vector_vector", b"1 2 ; 3\n"),
        ("posterior", b"[ 1 ]\n"),
        ("posterior", b"[ 1.5 1 ]\n"),
        ("posterior", b"[ 1 1\n"),
        ("gauss_post", b"1 -1\n"),
        ("gauss_post", b"1 0 5\n"),
        ("gauss_post", b"1 1 7 [ 1\n2 ]\n"),
        ("float_matrix", b"\0BFM \x04\xff\xff\xff\xff\x04\xff\xff\xff\xff"),
        ("float_matrix", b"\0BCM2 " + b"\xff" * 16),
        ("float_vector", b"\0BFV \x08" + bytes(8)),
        ("blob", b"\0B\x14\x11\x22\x20" + b"\xff" * 8),
        ("posterior", b"\0B\x04\2\0\0\0\x04\0\0\0\0\x04\xff\xff\xff\xffnext"),
    ],
)
def test_bad_objects(kind, text):
    with pytest.raises(DataError):
        decode(kind, text)


@pytest.mark.parametrize("kind", ["int32_vector", "int32_pair_vector", "posterior", "gauss_post"])
def test_a_vast_count_allocates_nothing(kind):
    with pytest.raises(Incomplete):
        decode(kind, b"\0B\x04\xff\xff\xff\x7f" + b"\x04\0\0\0\0" * 3)
