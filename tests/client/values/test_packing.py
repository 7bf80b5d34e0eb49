"""What writers take, and what they refuse."""

import array
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kio_client.core.batch import Batch, Encoding
from kio_client.core.errors import BadValueError, UsageError
from kio_client.core.kinds import KINDS
from kio_client.values.inference import kind_of
from kio_client.values.packing import converted, pack
from kio_client.values.types import CompressionMethod, HtkHeader, WaveData
from kio_client.values.unpacking import unpack
from tests.support.values import WRITABLE, exact, values, with_arrays

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def batch_of(kind, *given_values, compression=None):
    batch = Batch(kind)
    for number, value in enumerate(given_values):
        batch.append(b"k%d" % number, pack(KINDS[kind], value, compression))
    return batch


def trip(kind, value):
    return next(unpack(batch_of(kind, value), cast=True))


@pytest.mark.parametrize("kind", [kind for kind in WRITABLE if kind != "compressed_matrix"])
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_lists_and_arrays_pack_alike_and_come_back_exactly(kind, data):
    value = data.draw(values(kind))
    expected = with_arrays(kind, value)
    assert exact(trip(kind, value)) == exact(expected)
    assert pack(KINDS[kind], expected) == pack(KINDS[kind], value)
    if isinstance(value, list):
        assert pack(KINDS[kind], tuple(value)) == pack(KINDS[kind], value)


@pytest.mark.parametrize(
    "held",
    [
        np.asfortranarray(MATRIX),
        np.repeat(MATRIX, 2, axis=1)[:, ::2],
        MATRIX[::-1].copy()[::-1],
        MATRIX.astype(">f4"),
        MATRIX.astype(">f8"),
        MATRIX.astype(np.float16),
        MATRIX.astype(np.uint64),
        MATRIX.astype(object),
        np.ma.array(MATRIX),
        memoryview(MATRIX),
        MATRIX.tolist(),
        list(MATRIX),
        [range(3), (3, Fraction(4), 5.0)],
    ],
)
@pytest.mark.parametrize("kind", ["float_matrix", "double_matrix", "compressed_matrix"])
def test_any_array_like_is_a_matrix(kind, held):
    assert pack(KINDS[kind], held) == pack(KINDS[kind], MATRIX)


@pytest.mark.parametrize(
    "held", [range(2), [0.0, 1.0], [False, True], np.array([0, 1], ">u8"), array.array("h", [0, 1])]
)
def test_any_whole_numbers_are_an_int_vector(held):
    assert exact(trip("int32_vector", held)) == exact(np.array([0, 1], np.int32))


@pytest.mark.heavy
def test_tensors():
    import torch

    tensor = torch.tensor(MATRIX, requires_grad=True)
    for held in (tensor, tensor.half(), tensor.bfloat16().detach(), tensor.T.contiguous().T, list(tensor)):
        assert exact(trip("float_matrix", held)) == exact(MATRIX)
    assert trip("float", tensor.sum()) == 15
    assert trip("int32_vector", torch.arange(3)).tolist() == [0, 1, 2]
    assert kind_of(tensor.bfloat16(), compressed=False).name == "float_matrix"


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("float_matrix", np.zeros(3), r"expected a 2-D array, but got ndarray of shape \(3,\)"),
        ("float_matrix", np.zeros((1, 2, 3)), r"2-D array.*\(1, 2, 3\)"),
        ("float_matrix", [[1, 2], [3]], "rows of one length"),
        ("float_matrix", MATRIX * 1j, "real numbers.*complex64"),
        ("float_matrix", np.ma.masked_equal(MATRIX, 2), "masked"),
        ("float_vector", ["1.5"], "real numbers, but got list"),
        ("float_vector", [None], "real numbers"),
        ("float_vector", [1e300], r"1e\+300 is too large for float32"),
        ("float", 1e39, "too large for float32"),
        ("double", 10**400, "real numbers"),
        ("int32", 2**31, r"-2147483648 to 2147483647 \(int32\), but got 2147483648"),
        ("int32", 2**70, "whole numbers"),
        ("int32", 1.5, "whole numbers.*1.5"),
        ("int32", np.float32(2**31), "whole numbers"),
        ("int32", [1], "a single number"),
        ("int32_vector", [1, 2.5], "but got 2.5"),
        ("int32_vector", [float("nan")], "but got nan"),
        ("int32_vector", np.array([2**64 - 1], np.uint64), "whole numbers"),
        ("int32_vector", {1, 2}, "got set"),
        ("int8_vector", [200], "-128 to 127.*200"),
        ("int32_vector_vector", [1, 2], "1-D array"),
        ("int32_vector_vector", [{1, 2}], "got set"),
        ("int32_pair_vector", [(1, 2, 3)], r"pairs.*\(1, 3\)"),
        ("bool", 2, "True or False"),
        ("bool", "T", "got str 'T'"),
        ("token", "a b", "cannot be a token"),
        ("token", 5, "expected a str"),
        ("token_vector", "ab", "list of tokens"),
        ("token_vector", ["a b"], "cannot be a token"),
        ("token_vector", [""], "cannot be a token"),
        ("token_vector", ["a\n"], "cannot be a token"),
        ("posterior", [[(1.5, 1)]], "whole numbers"),
        ("posterior", [(1, 0.5)], r"\(id, weight\)"),
        ("gauss_post", [[(1, 0.5)]], "1-D array"),
        ("htk_matrix", MATRIX, "HtkHeader"),
        ("htk_matrix", (MATRIX, HtkHeader(3, 1, 12, 9)), "num_samples=2"),
        ("htk_matrix", (MATRIX, HtkHeader(2, 1, 12, 1 << 16)), "does not fit"),
        ("compressed_matrix", [[1, float("nan")]], "nan"),
        ("compressed_matrix", [[1, float("inf")]], "inf"),
        ("wave", np.ones(5), "WaveData"),
        ("wave", (8000, np.ones((800, 2))), r"\(channels, samples\).*\(800, 2\)"),
        ("wave", (8000, []), "not empty"),
        ("wave", (0.6, [1]), "sample rate"),
        ("wave", (8000, [1, float("nan")]), "NaN"),
        ("blob", "text", "expected bytes"),
    ],
)
def test_a_refusal_says_what_was_given_and_what_is_wanted(kind, value, message):
    with pytest.raises(BadValueError, match=message):
        pack(KINDS[kind], value)


@pytest.mark.parametrize(
    ("kind", "compression"), [("wave_info", None), ("float_vector", 1), ("float_matrix", 8)]
)
def test_what_no_value_could_satisfy_is_a_usage_error(kind, compression):
    with pytest.raises(UsageError):
        pack(KINDS[kind], MATRIX, compression)


def test_a_packed_value_does_not_follow_later_changes():
    matrix, blob = MATRIX.copy(), bytearray(b"ab")
    packed = pack(KINDS["float_matrix"], matrix), pack(KINDS["blob"], memoryview(blob))
    matrix[:], blob[0] = 9, 9
    assert [bytes(value.data) for value in packed] == [MATRIX.tobytes(), b"ab"]


@pytest.mark.parametrize("kind", ["float_matrix", "compressed_matrix"])
@pytest.mark.parametrize("empty", [[], np.zeros((0, 4)), np.zeros((4, 0))])
def test_an_empty_matrix_is_the_one_that_kaldi_reads(kind, empty):
    assert pack(KINDS[kind], empty) == (Encoding.FLOAT32, 0, 0, b"")


def test_audio_on_the_wrong_scale_warns_at_the_callers_line():
    with pytest.warns(UserWarning, match="silence.*int16 scale.*32768") as caught:
        assert not trip("wave", WaveData(8000, [0.5, -0.99])).data.any()
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="silence"):
        trip("wave", WaveData(8000, [0.5, -1.0]))
    with pytest.warns(UserWarning, match="clipped"):
        assert trip("wave", (8000, [3e9, -40000])).data.tolist() == [[32767, -32768]]


def test_true_silence_does_not_warn_and_fractions_are_cut_as_in_kaldi():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert trip("wave", (8000, [0, 0])) == WaveData(8000, [0, 0])
        assert trip("wave", (8000, [1, -1])) == WaveData(8000, [1, -1])
        assert trip("wave", (8000.9, [1.9, -1.9, 32767.5])) == WaveData(8000, [1, -1, 32767])


def test_a_copy_passes_on_what_needs_no_conversion():
    batch = batch_of("float_matrix", MATRIX)
    batch.extend(batch_of("compressed_matrix", MATRIX))
    batch.extend(batch_of("double_matrix", MATRIX))

    def outcome(kind, compression=None):
        result = converted(batch, KINDS[kind], compression)
        assert (result.kind, result.keys) == (kind, batch.keys)
        pairs = zip(result.values(), batch.data, strict=True)
        return ["same" if new.data is old else Encoding(new.encoding).name for new, old in pairs]

    assert outcome("float_matrix") == ["same", "same", "FLOAT32"]
    assert outcome("double_matrix") == ["FLOAT64", "FLOAT64", "same"]
    assert outcome("compressed_matrix") == ["CM2", "same", "CM2"]
    assert outcome("float_matrix", CompressionMethod.kOneByteAuto) == ["CM3", "CM3", "CM3"]


def test_a_copy_converts_between_kinds_or_names_the_key():
    htk = batch_of("htk_matrix", (MATRIX, HtkHeader(2, 1, 12, 9)))
    assert converted(htk, KINDS["float_matrix"]) == batch_of("float_matrix", MATRIX)
    with pytest.raises(BadValueError, match=r"key 'k1'.*0\.5"):
        converted(batch_of("float_vector", [1], [0.5]), KINDS["int32_vector"])


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (MATRIX, "float_matrix"),
        (MATRIX.astype(">f8"), "double_matrix"),
        (np.zeros(2, np.float16), "float_vector"),
        (np.zeros(2), "double_vector"),
        (np.arange(2), "int32_vector"),
        (np.zeros(2, np.int8), "int8_vector"),
        ([1, 2], "int32_vector"),
        (["a"], "token_vector"),
        ("a", "token"),
        (b"a", "blob"),
        (True, "bool"),
        (3, "int32"),
        (np.float32(1), "float"),
        (WaveData(8000, [1]), "wave"),
        ((MATRIX, HtkHeader()), "htk_matrix"),
    ],
)
def test_a_type_that_settles_the_kind(value, kind):
    assert kind_of(value, compressed=False).name == kind


@pytest.mark.parametrize(
    "value", [1.5, [], [1.5], [[1, 2]], np.zeros((2, 2), int), np.zeros((1, 1, 1)), None]
)
def test_a_type_that_does_not(value):
    with pytest.raises(BadValueError, match="pass kind="):
        kind_of(value, compressed=False)
