import numpy as np
import pytest

from kio_client.core.batch import Encoding
from kio_client.core.errors import DataError
from kio_client.kernels import arrays, compress, split

pytestmark = pytest.mark.usefixtures("implementation")

DTYPES = {
    Encoding.FLOAT32: np.float32,
    Encoding.FLOAT64: np.float64,
    Encoding.INT32: np.int32,
    Encoding.INT8: np.int8,
}


@pytest.mark.parametrize("shape", [(0,), (1,), (21,), (30_000,), (0, 0), (0, 4), (7, 3)], ids=str)
def test_each_encoding_gives_an_owned_array(shape):
    values = (np.arange(np.prod(shape)) % 200 - 100).reshape(shape)
    entries = [(code, values.astype(dtype).tobytes(), dtype) for code, dtype in DTYPES.items()]
    tagged = b"".join(b"\4" + value.tobytes() for value in values.astype("<i4").flat)
    entries.append((Encoding.TAGGED_INT32, memoryview(b"x" + tagged)[1:], np.int32))
    if values.size:
        encoding, data = compress(values.reshape(len(values), -1).astype(np.float32), 4)
        entries.append((encoding, data, np.float32))
    encodings, data, dtypes = zip(*entries, strict=True)
    rows, cols = (*shape, 1)[:2]
    made = arrays(encodings, [rows] * len(data), [cols] * len(data), data, len(shape))
    for array, dtype in zip(made, dtypes, strict=True):
        np.testing.assert_array_equal(array, values.astype(dtype), strict=True)
        assert array.flags.owndata and array.flags.writeable and array.flags.c_contiguous


@pytest.mark.parametrize(
    ("encoding", "rows", "cols", "size", "rank", "message"),
    [
        (Encoding.FLOAT32, 2, 3, 23, 2, "take 24 bytes, but the entry has 23"),
        (Encoding.TAGGED_INT32, 2, 1, 8, 1, "take 10 bytes"),
        (Encoding.FLOAT64, 2**31 - 1, 2**31 - 1, 8, 2, "but the entry has 8"),
        (Encoding.FLOAT32, 2**62, 4, 0, 2, "not the shape of a matrix"),
        (Encoding.FLOAT32, 2**64, 0, 0, 2, "not the shape of a matrix"),
        (Encoding.FLOAT32, -1, -1, 4, 2, "not the shape of a matrix"),
        (Encoding.FLOAT32, 2, 2, 16, 1, "not the shape of a vector"),
        (Encoding.CM, 10**9, 10**9, 16, 2, "but has 16"),
        (Encoding.CM3, 2, 2, 20, 2, "says 0 x 0"),
        (Encoding.BYTES, 1, 1, 1, 1, "encoding 5"),
        (Encoding.NONE, 0, 1, 0, 1, "encoding 0"),
        (99, 1, 1, 4, 1, "encoding 99"),
    ],
)
def test_an_entry_that_contradicts_itself_is_refused(encoding, rows, cols, size, rank, message):
    with pytest.raises(DataError, match=message):
        list(arrays([Encoding.INT8, encoding], [1, rows], [1, cols], [b"\1", bytes(size)], rank))


def test_split_gives_consecutive_slices():
    pieces = [b"", b"ab", b"c" * 5000, b"", b"d"]
    assert split(b"".join(pieces), [len(piece) for piece in pieces]) == pieces
    assert split(b"", []) == []


@pytest.mark.parametrize("sizes", [[], [3], [2, 3], [5, -1], [2**64 - 1, 5], [2**63, 2**63, 4]], ids=str)
def test_sizes_that_do_not_add_up_are_refused(sizes):
    with pytest.raises(DataError, match="do not add up to its 4 bytes"):
        split(b"abcd", sizes)
