import numpy as np
import pytest

from kio_client.core.batch import Batch, Encoding, Packed
from kio_client.kernels import compress, pad_into

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


def batch_of(*values):
    batch = Batch("float_matrix")
    for value in values:
        batch.append(b"key", value)
    return batch


def plain(matrix):
    return Packed(Encoding.FLOAT32, *matrix.shape, matrix.tobytes())


def test_each_matrix_is_padded_in_its_own_row():
    encoding, data = compress(ROWS[:2], 4)
    batch = batch_of(plain(ROWS), Packed(encoding, 2, 3, data), plain(ROWS[:0]))
    out = np.zeros((3, 4, 3), np.float32)
    assert pad_into(batch, out, -1.5)
    assert out.tolist() == [ROWS.tolist(), ROWS[:2].tolist() + [[-1.5] * 3] * 2, [[-1.5] * 3] * 4]


@pytest.mark.parametrize(
    ("value", "shape", "dtype"),
    [
        (plain(ROWS), (1, 3, 3), "f4"),
        (plain(ROWS), (1, 6, 2), "f4"),
        (plain(ROWS), (2, 4, 3), "f4"),
        (plain(ROWS), (1, 12), "f4"),
        (plain(ROWS), (1, 4, 3), "f8"),
        (plain(ROWS)._replace(rows=3), (1, 4, 3), "f4"),
        (plain(ROWS)._replace(encoding=Encoding.INT32), (1, 4, 3), "f4"),
        (plain(ROWS)._replace(encoding=Encoding.INT32), (1, 4, 3), "i4"),
    ],
)
def test_what_does_not_fit_is_declined(value, shape, dtype):
    out = np.zeros(shape, dtype)
    assert not pad_into(batch_of(value), out, 1) and not out.any()
