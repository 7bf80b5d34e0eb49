"""The value classes behave as kaldi_native_io's do."""

import copy
import pickle

import kaldi_native_io as library
import numpy as np
import pytest

from kio_client.core.errors import BadValueError
from kio_client.values import types as ours
from tests.support.values import exact

ROWS = [[1, 2.5], [1 / 3, -4e20]]

MADE = [
    ("FloatMatrix", ()),
    ("FloatMatrix", (ROWS,)),
    ("DoubleMatrix", (ROWS,)),
    ("FloatVector", ()),
    ("FloatVector", (ROWS[1],)),
    ("DoubleVector", (ROWS[1],)),
    ("MatrixShape", ()),
    ("MatrixShape", (2, 3)),
    ("HtkHeader", ()),
    ("HtkHeader", (1, 2, 3, 4)),
    ("WaveData", (8000, np.arange(1001))),
    ("WaveData", (22050.5, ROWS)),
]


@pytest.mark.parametrize(("name", "arguments"), MADE)
def test_the_same_arguments_make_the_same_value(name, arguments):
    value, theirs = getattr(ours, name)(*arguments), getattr(library, name)(*arguments)
    assert exact(value) == exact(theirs)
    if "Matrix" in name:
        assert str(value) == str(theirs)
    if hasattr(theirs, "numpy"):
        assert memoryview(value).tolist() == theirs.numpy().tolist()


@pytest.mark.parametrize(
    ("name", "arguments"), [*MADE, ("WaveInfo", (8000.0, 5)), ("CompressionMethod", (2,))]
)
def test_values_can_be_pickled_and_copied(name, arguments):
    value = getattr(ours, name)(*arguments)
    assert exact(pickle.loads(pickle.dumps(value))) == exact(copy.deepcopy(value)) == exact(value)


def test_a_matrix_copies_its_source_and_shares_with_numpy():
    source = np.zeros((2, 2), np.float32)
    matrix = ours.FloatMatrix(source)
    source[0, 0], matrix.numpy()[1, 1] = 1, 2
    assert matrix.tolist() == [[0, 0], [0, 2]]


def test_what_is_computed_from_a_matrix_is_an_ndarray():
    matrix = ours.FloatMatrix(ROWS)
    assert [type(result) for result in (matrix[0], matrix / 2, matrix > 0)] == [np.ndarray] * 3
    assert type(matrix.max()) is np.float32


def test_a_wrong_rank_is_refused():
    for make in (
        lambda: ours.FloatMatrix([1]),
        lambda: ours.FloatVector(ROWS),
        lambda: ours.WaveData(1, [ROWS]),
    ):
        with pytest.raises(BadValueError, match="-D array"):
            make()


def test_compression_methods_are_the_librarys():
    def members(enum):
        return {name: (int(method), str(method)) for name, method in enum.__members__.items()}

    assert members(ours.CompressionMethod) == members(library.CompressionMethod)
