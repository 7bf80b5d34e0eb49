import random

import numpy as np
import pytest

from kio_client.kernels import KeyIndex, Strings, strings

pytestmark = pytest.mark.usefixtures("implementation")

WORDS = [b"one", b"", b"\0\xff", b"a much longer string"]


def test_strings_behave_as_a_list():
    strings = Strings.join([Strings.of(WORDS[:1]), Strings.of([]), Strings.of(WORDS[1:])])
    assert len(strings) == 4
    assert list(strings) == WORDS
    assert [strings[i] for i in range(-4, 4)] == WORDS * 2
    assert strings.take(np.arange(-4, 4, dtype=np.int32)[::-1]) == WORDS[::-1] * 2
    assert {type(strings[0]), type(strings.take(np.array([0]))[0])} == {bytes}
    assert strings.nbytes == 25 + 4 * 8


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range_raises(index):
    with pytest.raises(IndexError):
        Strings.of(WORDS)[index]
    with pytest.raises(IndexError):
        Strings.of(WORDS).take(np.array([0, index]))


@pytest.mark.parametrize("count", [0, 1, 2, 33, 10_000])
def test_the_index_agrees_with_a_dict(count):
    generator = random.Random(count)
    pool = [bytes(generator.choices(b"a\0", k=generator.randrange(26))) for _ in range(2 * count + 1)]
    rows = {}
    for row, key in enumerate(pool[:count]):
        rows.setdefault(key, []).append(row)
    index = KeyIndex(Strings.of(pool[:count]))
    assert index.find(pool) == [rows.get(key, [-1])[0] for key in pool]
    assert index.duplicates == dict(found[:2] for found in rows.values() if len(found) > 1)
    assert index.nbytes <= 12 * count + 8


def test_keys_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(strings, "hash", len, raising=False)
    monkeypatch.setattr(random.SystemRandom, "getrandbits", lambda self, bits: 0)
    index = KeyIndex(Strings.of([b"a", b"b", b"c", b"b", b"b"]))
    assert index.find([b"c", b"b", b"a", b"d"]) == [2, 1, 0, -1]
    assert index.duplicates == {1: 3}
