import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kio_client.core.backend import Rows, Segment
from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import DataError, UsageError
from kio_client.values.types import CompressionMethod, HtkHeader
from kio_server.engine.codecs import Bounds, Range, crop, plain, sample_rate, segment_bounds
from tests.support.windows import decode, encode, owned, packed


@pytest.mark.parametrize(
    ("kind", "text", "bounds"),
    [
        ("float_matrix", "3:5", (3, 6, 0, 4)),
        ("float_matrix", "3:5,1:2", (3, 6, 1, 3)),
        ("float_matrix", ":,1:2", (0, 10, 1, 3)),
        ("float_matrix", ",1:2", (0, 10, 1, 3)),
        ("float_matrix", ":", (0, 10, 0, 4)),
        ("matrix_shape", "8:12,:", (8, 10, 0, 4)),
        ("double_matrix", " 1: 2", (1, 3, 0, 4)),
        ("double_matrix", "+1:02", (1, 3, 0, 4)),
        ("float_vector", "8:12", (8, 10, 0, 1)),
        ("float_vector", "10:11", (10, 10, 0, 1)),
        ("blob", "2:9", (2, 10, 0, 1)),
        ("blob", "2:-1", (2, 10, 0, 1)),
    ],
)
def test_ranges(kind, text, bounds):
    assert Range.parse(text).bounds(kind, 10, 4 if "matrix" in kind else 1) == bounds


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1:",
        ":2",
        "2",
        "1:2:1",
        "-1:2",
        "5:3",
        "1 :2",
        "1:2 ",
        "a:b",
        "1:2,",
        ":,:,:",
        "١:٢",
        "1" * 5000 + ":1",
    ],
)
def test_text_that_is_no_range(text):
    with pytest.raises(DataError, match="range"):
        Range.parse(text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *[("float_matrix", text) for text in ("8:13", "8:20", "10:11", "20:25", ":,1:4", "2:-1", ":,0:-1")],
        *[("float_vector", text) for text in ("11:12", "8:13", "1:2,0:0")],
        *[("blob", text) for text in ("2:10", "10:-1")],
        ("posterior", "1:2"),
    ],
)
def test_ranges_that_do_not_fit(kind, text):
    with pytest.raises(DataError, match="the range"):
        Range.parse(text).bounds(kind, 10, 4)


def test_rows_count_from_the_start_of_a_range():
    assert Bounds(3, 8, 1, 2).narrowed(Rows(1, 5)) == (4, 8, 1, 2)
    for rows in (Rows(1, 6), Rows(-1, 2), Rows(3, 2)):
        with pytest.raises(DataError, match="the value has 5"):
            Bounds(3, 8, 1, 2).narrowed(rows)


GRID = np.random.default_rng(0).normal(0, 1000, (10, 3))
GRIDS = [
    *[("compressed_matrix", packed("compressed_matrix", GRID, CompressionMethod(n))) for n in (2, 3, 5)],
    ("double_matrix", packed("double_matrix", GRID)),
    ("htk_matrix", packed("htk_matrix", (GRID, HtkHeader(10, 100, 12, 9)))),
    ("wave", packed("wave", (8000, GRID.T))),
    ("wave", plain(packed("wave", (8000, GRID.T)))),
    ("int32_vector", decode("int32_vector", encode("int32_vector", packed("int32_vector", range(10))))[0]),
    ("int8_vector", packed("int8_vector", range(10))),
    ("blob", packed("blob", b"0123456789")),
]


def cells(kind, value):
    data = plain(value).data[4 * (kind == "wave") :]
    return np.frombuffer(data, np.uint8).reshape(value.rows, value.cols, -1)


@pytest.mark.parametrize(("kind", "value"), GRIDS, ids=[E(value.encoding).name for _, value in GRIDS])
@settings(max_examples=15, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_crop_has_the_bits_of_the_whole(kind, value, data):
    (top, bottom), (left, right) = (
        sorted(data.draw(st.sets(st.integers(0, size), min_size=2, max_size=2))) for size in value[1:3]
    )
    part = crop(value, Bounds(top, bottom, left, right))
    assert part[:3] == (value.encoding, bottom - top, right - left)
    np.testing.assert_equal(cells(kind, part), cells(kind, value)[top:bottom, left:right])
    assert owned(plain(decode(kind, encode(kind, part))[0])) == owned(plain(part))
    assert not plain(crop(value, Bounds(top, top, left, right))).data[4 * (kind == "wave") :]


def test_crops_of_other_values():
    assert crop(Packed(E.NONE, 10, 4), Bounds(3, 6, 1, 3)) == Packed(E.NONE, 3, 2)
    with pytest.raises(DataError, match="outside"):
        crop(packed("blob", b"ab"), Bounds(0, 3, 0, 1))
    for value in (packed("token_vector", ["a", "b"]), packed("posterior", [[], []])):
        with pytest.raises(UsageError, match="in part"):
            crop(value, Bounds(0, 1, 0, 1))
        with pytest.raises(UsageError, match="only a wave"):
            sample_rate(value)


@pytest.mark.parametrize(
    ("segment", "bounds"),
    [
        (Segment(0.5), (4000, 16000, 0, 2)),
        (Segment(0.5, -1), (4000, 16000, 0, 2)),
        (Segment(1.001, 1.503), (8008, 12024, 0, 2)),
        (Segment(1.5, 2.2), (12000, 16000, 0, 2)),
        (Segment(0.25, 0.5, 1), (2000, 4000, 1, 2)),
    ],
)
def test_segments(segment, bounds):
    assert segment_bounds(segment, 8000, 16000, 2) == bounds


@pytest.mark.parametrize(
    "segment",
    [
        (1.5, 9),
        (5, 6),
        (2, 2.1),
        (-1, 1),
        (1, 1),
        (1, 0.5),
        (1, -1e308),
        (np.nan, 1),
        (0, np.inf),
        (0, 1, 2),
        (0, 1, -1),
    ],
)
def test_segments_that_do_not_fit(segment):
    with pytest.raises(DataError, match="the segment"):
        segment_bounds(Segment(*segment), 8000, 16000, 2)
