import numpy as np
import pytest

from kio_client.core.errors import DataError, UsageError
from kio_server.engine.codecs import Incomplete, detect, is_object
from tests.support.windows import CASES, encode, packed, trickled, whole

WAV = (CASES / "wrong-type/a.wav").read_bytes()


def binary(kind, value):
    return encode(kind, packed(kind, value))


SELF_DESCRIBING = [
    (binary("float_matrix", [[1]]), "float_matrix"),
    (binary("double_matrix", [[1]]), "double_matrix"),
    (binary("compressed_matrix", np.ones((9, 1))), "float_matrix"),
    (binary("compressed_matrix", [[1]]), "float_matrix"),
    (binary("float_vector", [1]), "float_vector"),
    (binary("double_vector", [1]), "double_vector"),
    (binary("blob", b""), "blob"),
    (WAV, "wave"),
    (b"RIFF \0B\0" + WAV[8:], "wave"),
    (b"fLaC\0\0\0\x22", "wave"),
    (b"NIST_1A\n   1024\n", "wave"),
    (b"AUDIO\1\x20", "wave"),
    (b" [\n  1 2 ]\n", "float_matrix"),
    (b"[\r1 2 ]\r", "float_matrix"),
    (b"[ 1 2\r\n3 4 ]\r\n", "float_matrix"),
    (b"[ 1 2 ; 3 4 ]\n", "float_matrix"),
    (b" [ 1 2 ]\n", "float_vector"),
    (b"[ 1 2 3 ]\n", "float_vector"),
    (b"[0.5 2]", "float_vector"),
    (b"[ -inf nan ] \n", "float_vector"),
    (b"[ 1 0.5 ] [ ] \n", "posterior"),
    (b"[ ] [ 1 0.5 ] \n", "posterior"),
    (b" [ ]\n", ""),
    (b"[]", ""),
]


@pytest.mark.parametrize(("stored", "kind"), SELF_DESCRIBING, ids=range(len(SELF_DESCRIBING)))
def test_kinds_that_the_bytes_say(stored, kind):
    assert detect(whole(stored)) == kind
    assert trickled(detect, stored, sized=False) == kind
    assert is_object(memoryview(stored))


@pytest.mark.parametrize(
    ("stored", "fitting"),
    [
        (binary("int32_vector", [5, 6]), "int32_vector"),
        (binary("int32", 5), "int32, float, double"),
        (binary("double", 5), "float, double"),
        (binary("bool", False), "bool"),
        (bytes.fromhex("00000001 000186a0 0004 0009 3f800000"), "htk_matrix"),
        (b"300 3 7 \n", "int32_vector, token_vector"),
        (b"hello\n", "token, token_vector"),
        (b"[ noise ] hello\n", "token_vector"),
        (b"[info] hello\n", "token_vector"),
        (b"RIFF ON WAVE AFTER WAVE\n", "token_vector"),
    ],
)
def test_the_kinds_that_fit_are_listed(stored, fitting):
    with pytest.raises(UsageError, match=rf"it reads as {fitting}\. Pass kind= \(--kind"):
        detect(whole(stored))


@pytest.mark.parametrize("stored", [b"[ 3 1 ] \n", b"[ 3 0.5 ]\n"])
def test_what_may_be_a_posterior_is_not_guessed(stored):
    with pytest.raises(UsageError, match=r"float_vector.*posterior"):
        detect(whole(stored))


@pytest.mark.parametrize("stored", [b"\0BSM \x04\0\0\0\0", b"\xd6\xfd\xb2\x7e\6\0\0\0", b"\x80\x3f\0\0"])
def test_no_kind_fits(stored):
    with pytest.raises(DataError):
        detect(whole(stored))


@pytest.mark.parametrize("stored", [b"", b"\0", b"\0BFM", b"\0B\x04\1", binary("int32_vector", [5, 6])[:-1]])
def test_a_cut_is_not_taken_for_a_kind(stored):
    with pytest.raises(Incomplete):
        detect(whole(stored))


@pytest.mark.parametrize(
    "key",
    [
        "RIFF001",
        "RIFF",
        "RIFF1234WAVE",
        "RIFF1234WAVEabcdef",
        "RIFX1234WAVEabc",
        "NPY_a",
        "NPY",
        "AUDIO",
        "PKL",
        "fLaC",
        "NIST_1A",
        "[1]",
        "[noise]",
    ],
)
@pytest.mark.parametrize("rest", [b" \0BFM \x04\0\0\0\0\x04\0\0\0\0", b"  [\n  1 2 ]\n", b"\t" + WAV[:40]])
def test_keys_that_look_like_markers(key, rest):
    assert not is_object(memoryview(key.encode() + rest))
