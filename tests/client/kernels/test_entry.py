import math

import numpy as np
import pytest

from kio_client.core.kinds import KINDS
from kio_client.kernels import SMALL_KINDS, pack_small_entry
from kio_client.values.packing import pack

FLOAT32_MAX = float(np.finfo(np.float32).max)
USUAL = {
    "int32": [0, -7, 2**31 - 1, -(2**31)],
    "float": [0.1, -0.0, 1e-46, 1e-40, FLOAT32_MAX],
    "double": [0.1, -0.0, 5e-324, 1e308],
    "bool": [True, False],
    "token": ["a", "é\xa0"],
    "int32_pair_vector": [[], [(1, -2), [3, 2**31 - 1]]],
    "float_pair_vector": [[], [(0.1, -2.0), [3.0, 1e-40]]],
}
BAD_WORDS = ["", "a b", "a\n", "\0", "a\x7f", "\udcff", b"a", None]
UNUSUAL = {
    "int32": [2**31, -(2**31) - 1, 2**32, 2**70, True, 1.0, np.int32(1), "1"],
    "float": [math.nan, math.inf, -1e39, math.nextafter(FLOAT32_MAX, math.inf), 1, np.float64(1)],
    "double": [math.nan, -math.inf, 1, None],
    "bool": [1, None, np.True_],
    "token": BAD_WORDS,
    "int32_pair_vector": [((1, 2),), [(1,)], [(1, 2, 3)], [(1, 2), (3, 2**31)], [{1, 2}], [(1, 2.0)], [1, 2]],
    "float_pair_vector": [[(0.0, 1e39)], [(0, 1.0)], ["ab"]],
}


def each(values):
    return pytest.mark.parametrize(
        ("kind", "value"), [(kind, v) for kind in SMALL_KINDS for v in values[kind]]
    )


@each(USUAL)
def test_a_usual_value_is_packed_as_by_its_general_packer(compiled, kind, value):
    assert pack_small_entry("ké", value, SMALL_KINDS[kind]) == (b"k\xc3\xa9", *pack(KINDS[kind], value))


@each(UNUSUAL)
def test_any_other_value_is_declined(compiled, kind, value):
    assert pack_small_entry("k", value, SMALL_KINDS[kind]) is None


def test_unusual_keys_are_declined(compiled):
    assert [pack_small_entry(key, 1, SMALL_KINDS["int32"]) for key in BAD_WORDS] == [None] * len(BAD_WORDS)


def test_without_the_c_everything_is_declined(uncompiled):
    assert pack_small_entry("k", 1, SMALL_KINDS["int32"]) is None
