"""Values of every kind that can be written, in the types that kaldi_native_io's readers return."""

import struct
from functools import cache

import kaldi_native_io as library
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from kio_client.core.kinds import KINDS
from kio_client.values.types import HtkHeader, WaveData

WRITABLE = [name for name, kind in KINDS.items() if kind.writable]

_INT32 = st.integers(-(2**31), 2**31 - 1)
TOKENS = st.text(
    st.characters(min_codepoint=0x21, exclude_characters="\x7f", codec="utf-8"), min_size=1, max_size=6
)


def _lists(items):
    return st.lists(items, max_size=4)


def _htk(matrix, period):
    return matrix, HtkHeader(len(matrix), period, 4 * matrix.shape[1], 9)


@cache
def values(kind, text=False):
    """With `text`, only floats that the seven digits of Kaldi's text can carry."""
    short = st.integers(-9999, 9999).map(lambda n: n / 8)
    f32, f64 = (short, short) if text else (st.floats(width=32, allow_nan=False), st.floats(allow_nan=False))

    def vector(dtype, items):
        return arrays.arrays(dtype, st.integers(0, 5), elements=items)

    def filled(dtype, items, rows=12):
        return arrays.arrays(dtype, st.tuples(st.integers(1, rows), st.integers(1, 4)), elements=items)

    def matrix(dtype, items):
        return filled(dtype, items) | st.just(np.zeros((0, 0), dtype))

    return {
        "float_matrix": matrix("f4", f32),
        "double_matrix": matrix("f8", f64),
        "compressed_matrix": filled("f4", st.floats(-(2**20), 2**20, width=32, allow_subnormal=False)),
        "htk_matrix": st.builds(_htk, filled("f4", f32), st.integers(0, 100_000)),
        "float_vector": vector("f4", f32),
        "double_vector": vector("f8", f64),
        "int32_vector": _lists(_INT32),
        "int8_vector": _lists(st.integers(-128, 127)),
        "int32_vector_vector": _lists(_lists(_INT32)),
        "int32_pair_vector": _lists(st.tuples(_INT32, _INT32)),
        "float_pair_vector": _lists(st.tuples(f32, f32)),
        "int32": _INT32,
        "float": f32,
        "double": f64,
        "bool": st.booleans(),
        "token": TOKENS,
        "token_vector": _lists(TOKENS),
        "posterior": _lists(_lists(st.tuples(_INT32, f32))),
        "gauss_post": _lists(_lists(st.tuples(_INT32, vector("f4", f32)))),
        "wave": st.builds(
            WaveData, st.sampled_from([8000, 44100]), filled("i2", st.integers(-32768, 32767), 3)
        ),
        "blob": st.binary(max_size=20),
    }[kind]


@cache
def tables(kind, text=False):
    # A file that begins `[7 ` or `[] ` is taken for a single text vector.
    keys = TOKENS.filter(lambda key: key[0] != "[")
    return st.dictionaries(keys, values(kind, text), min_size=1, max_size=5)


def for_library(value):
    """A deep copy in the library's own classes. Its GaussPost writer changes the lists that it is given."""
    if isinstance(value, WaveData):
        return library.WaveData(value.sample_freq, value.data.numpy())
    if isinstance(value, HtkHeader):
        return library.HtkHeader(value.num_samples, value.sample_period, value.sample_size, value.sample_kind)
    return type(value)(map(for_library, value)) if isinstance(value, list | tuple) else value


_FIELDS = {
    "WaveData": "sample_freq duration data",
    "WaveInfo": "sample_freq sample_count duration num_channels block_align data_bytes reverse_bytes",
    "HtkHeader": "num_samples sample_period sample_size sample_kind",
    "MatrixShape": "num_rows num_cols",
}


def exact(value):
    """A copy of a value of ours or the library's that equals another only if the types and bits agree."""
    name = type(value).__name__.lstrip("_")
    if name in _FIELDS:
        return name, [exact(getattr(value, field)) for field in _FIELDS[name].split()]
    if hasattr(value, "numpy"):
        return name, exact(value.numpy())
    if isinstance(value, np.ndarray):
        return name, value.dtype.name, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return name, [exact(item) for item in value]
    return name, struct.pack("d", value) if isinstance(value, float) else value


def with_arrays(kind, value):
    """The value as `read` and `open` return it, which is with an array for each list of numbers."""
    if kind == "int32_vector_vector":
        return [np.array(row, np.int32) for row in value]
    dtype = {"int32_vector": "i4", "int8_vector": "i1", "int32_pair_vector": "i4", "float_pair_vector": "f4"}
    if kind not in dtype:
        return value
    return np.array(value, dtype[kind]).reshape((-1, 2) if "pair" in kind else -1)
