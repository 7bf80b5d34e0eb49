import io

import kaldiio
import numpy as np
import pytest

from kio_client.core.errors import DataError, UsageError
from kio_server.engine.codecs import detect
from tests.support.windows import assert_cuts_are_incomplete, decode, entries, every_way, packed, whole


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def entry(array):
    data = npy(array)
    return b"NPY\2" + len(data).to_bytes(2, "little") + data


GRID = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    ("array", "kind"),
    [
        (GRID.astype("<f4"), "float_matrix"),
        (GRID.astype(">f4"), "float_matrix"),
        (GRID.astype("f2"), "float_matrix"),
        (np.asfortranarray(GRID, ">f8"), "double_matrix"),
        (np.asfortranarray(GRID, "<f4"), "float_matrix"),
        (np.zeros(0, "f4"), "float_vector"),
        (np.array([0.1]), "double_vector"),
        (np.array([-(2**31), 2**31 - 1], ">i8"), "int32_vector"),
        (np.array([255], "u1"), "int32_vector"),
        (np.array([True, False]), "int32_vector"),
        (np.array([-3], "i1"), "int8_vector"),
    ],
)
def test_arrays(array, kind):
    for stored in (entry(array), npy(array), npy(array, (2, 0))):
        assert detect(whole(stored)) == kind
        assert every_way(kind, stored) == packed(kind, array)
        assert_cuts_are_incomplete(kind, stored)


def test_what_kaldiio_writes(tmp_path):
    assert entries("int32_vector", "foreign-payload/npy.ark") == {"u": packed("int32_vector", [0, 1, 2])}
    path, table = tmp_path / "a.ark", {"a": np.arange(300, dtype="i4"), "b": np.array([-1], "i4")}
    for options in ({"write_function": "numpy"}, {"text": True}):
        kaldiio.save_ark(str(path), table, **options)
        assert entries("int32_vector", path.read_bytes()) == {
            k: packed("int32_vector", table[k]) for k in table
        }


def test_a_matrix_of_integers_is_read_only_when_its_kind_is_given():
    with pytest.raises(UsageError, match="reads as float_matrix, double_matrix"):
        detect(whole(entry(GRID)))
    assert decode("float_matrix", entry(GRID))[0] == packed("double_matrix", GRID)


@pytest.mark.parametrize(
    ("stored", "kind", "cause"),
    [
        (entry(np.array([2**31])), "int32_vector", "cannot hold exactly"),
        (entry(np.array([2**32 - 1], "u4")), "int32_vector", "cannot hold exactly"),
        (entry(np.array([2**53 + 1])), "double_vector", "cannot hold exactly"),
        (entry(np.array([1.0])), "int32_vector", "1-D numpy array of float64"),
        (entry(np.zeros((1, 1, 1))), "float_matrix", "3-D"),
        (entry(np.array([1j])), "float_vector", "other than integers or floats"),
        (entry(np.zeros(1, "i4,f4")), "float_vector", "other than integers or floats"),
        (entry(np.array([{}])), "float_vector", "pickles are never loaded"),
        (entry(np.zeros(2)).replace(b"(2,)", b"(1,)"), "float_vector", "damaged"),
        (entry(np.zeros(2)).replace(b"(2,)", b"(f(),)"), "float_vector", "damaged"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_arrays_that_are_refused(stored, kind, cause):
    with pytest.raises(DataError, match=cause):
        decode(kind, stored)
