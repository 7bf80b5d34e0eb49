import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kio_client.core.batch import Batch, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import BadValueError
from kio_server.engine.codecs import codec_for
from tests.support.values import values
from tests.support.windows import encode, packed

LINES = ["int32", "float", "double", "bool", "token", "token_vector"]
PAIRS = ["int32_pair_vector", "float_pair_vector"]


def encode_all(kind, entries, text=False):
    batch = Batch(kind)
    for value in entries:
        batch.append(b"k", value._replace(data=memoryview(value.data)))
    return codec_for(kind).encode_all(batch, text)


@pytest.mark.parametrize(
    ("kind", "text"), [*((kind, False) for kind in LINES + PAIRS), *((kind, True) for kind in LINES)]
)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_it_gives_the_bytes_of_encode(kind, text, data):
    entries = [packed(kind, value) for value in data.draw(st.lists(values(kind), min_size=1, max_size=4))]
    assert encode_all(kind, entries, text) == [encode(kind, value, text) for value in entries]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("int32", 1, Packed(E.INT32, 1, 1, bytes(5))),
        ("int32", 1, Packed(E.INT32, 2, 1, bytes(8))),
        ("int32", 1, Packed(E.FLOAT32, 1, 1, bytes(4))),
        ("float", 1, Packed(E.FLOAT64, 1, 1, bytes(4))),
        ("bool", True, Packed(E.INT8, 1, 1, b"\2")),
        *[("token", "a", Packed(E.BYTES, 1, 1, data)) for data in (b"", b"a b", b"a\n", b"a\r", b"\xff")],
        *[("token_vector", [], Packed(E.BYTES, 2, 1, data)) for data in (b"", b"a", b"a ", b" a", b" ")],
        ("token_vector", ["a"], Packed(E.BYTES, 3, 1, b"a  b")),
        ("token_vector", ["a"], Packed(E.BYTES, 0, 1, b"a")),
        ("int32_pair_vector", [], Packed(E.INT32, 2, 1, bytes(8))),
        ("int32_pair_vector", [], Packed(E.INT32, 2, 2, bytes(8))),
    ],
)
def test_it_declines_what_encode_refuses(kind, good, bad):
    with pytest.raises(BadValueError):
        encode(kind, bad)
    for entries in ([bad], [bad, packed(kind, good)], [packed(kind, good), bad]):
        assert encode_all(kind, entries) is None
