"""How the reader and writer classes behave, beyond the values that they carry."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kaldi_native_io as library
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kio_client as kio
from kio_client.compat import preload
from kio_client.core.kinds import KINDS
from tests.support.children import exit_status, fork
from tests.support.values import WRITABLE, exact, values

pytestmark = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)

COUNT = 300


@pytest.fixture
def letters(place):
    Path("x.ark").write_text("a 1\nb 2\nc 3\nd 4\n")
    return f"ark:{place.path('x.ark')}"


@pytest.fixture(params=["ark", "scp"])
def numbered(place, request):
    """Several batches of vectors, each filled with its key's number."""
    with kio.FloatVectorWriter("ark,scp:x.ark,x.scp") as writer:
        for number in range(COUNT):
            writer[str(number)] = np.full(3000, number)
    return f"{request.param}:{place.path('x.' + request.param)}"


def numbers(entries):
    entries = list(entries)
    assert all(len(value) == 3000 and (value == int(key)).all() for key, value in entries)
    return [int(key) for key, _ in entries]


def test_stepping_and_looping_mix_as_in_the_library(letters):
    def trace(reader):
        seen = [next(iter(reader)), reader.key]
        for key, value in reader:
            seen += [key, value, reader.key]
            if key == "b":
                break
        seen += [reader.done, reader.key, reader.value]
        reader.free_current()
        reader.next()
        seen += [*reader, reader.done, *reader, reader.is_open]
        with pytest.raises(RuntimeError):
            reader.next()
        return [*seen, reader.close(), reader.close(), reader.is_open]

    assert trace(kio.SequentialInt32Reader(letters)) == trace(library.SequentialInt32Reader("ark:x.ark"))


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (kio.SequentialInt32Reader, lambda reader: reader.done),
        (kio.RandomAccessInt32Reader, lambda reader: reader["a"]),
        (kio.Int32Writer, lambda writer: writer.write("a", 1)),
    ],
)
def test_a_handle_works_only_between_open_and_close(letters, make, use):
    handle = make("")
    for _ in range(2):
        assert not handle.is_open
        with pytest.raises(kio.UsageError):
            use(handle)
        handle.open(letters)
        with handle:
            assert handle.is_open
            use(handle)


@pytest.mark.parametrize("make", [kio.SequentialInt32Reader, kio.RandomAccessInt32Reader])
def test_a_missing_file_raises_at_once(place, make):
    with pytest.raises(kio.MissingFileError):
        make(f"ark:{place.path('absent.ark')}")


def test_damage_never_looks_like_the_end(place):
    Path("x.ark").write_text("a 1\nb x\n")
    reader = kio.SequentialInt32Reader(f"ark:{place.path('x.ark')}")
    assert (reader.key, reader.value) == ("a", 1)
    for call in (reader.next, lambda: reader.done, lambda: reader.key, lambda: list(reader)):
        with pytest.raises(kio.DataError, match="key 'b'"):
            call()
    assert list(kio.SequentialInt32Reader(f"ark,p:{place.path('x.ark')}")) == [("a", 1)]


def test_an_exception_in_with_keeps_the_old_table(letters):
    with pytest.raises(ZeroDivisionError), kio.Int32Writer(letters) as writer:
        writer["a"] = 9
        raise ZeroDivisionError
    del writer
    assert kio.RandomAccessInt32Reader(letters)["a"] == 1


def test_a_bool_may_be_none_or_any_int(place):
    with kio.BoolWriter(f"ark,t:{place.path('x.ark')}") as writer:
        writer["a"], writer["b"], writer["c"] = None, 7, np.True_
    assert Path("x.ark").read_text() == "a F \nb T \nc T \n"


def test_a_list_of_entries_keeps_its_values(numbered):
    with kio.SequentialFloatVectorReader(numbered) as reader:
        entries = list(reader)
    assert numbers(entries) == list(range(COUNT))


@pytest.mark.parametrize("share", [lambda reader: reader, iter], ids=["reader", "iterator"])
def test_threads_get_each_entry_once_between_them(numbered, share):
    with kio.SequentialFloatVectorReader(numbered) as reader, ThreadPoolExecutor(8) as pool:
        shares = list(pool.map(numbers, [share(reader)] * 8))
    assert sorted(number for each in shares for number in each) == list(range(COUNT))


def test_forked_children_go_on_from_their_parents_place(numbered):
    def rest():
        assert numbers(reader) == list(range(1, COUNT))

    with kio.SequentialFloatVectorReader(numbered) as reader:
        reader.next()
        assert [exit_status(pid) for pid in [fork(rest), fork(rest)]] == [0, 0]
        rest()


@pytest.mark.parametrize("loaded_bytes", [0, preload.MAX_BYTES])
def test_threads_and_children_share_lookups(numbered, monkeypatch, loaded_bytes):
    monkeypatch.setattr(preload, "MAX_BYTES", loaded_bytes)

    def look_up(seed=0):
        wanted = np.random.default_rng(seed).integers(COUNT, size=20).tolist()
        assert numbers((number, reader[str(number)]) for number in wanted) == wanted

    with kio.RandomAccessFloatVectorReader(numbered) as reader:
        look_up()
        children = [fork(look_up), fork(look_up)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(look_up, range(8)))
        assert [exit_status(pid) for pid in children] == [0, 0]


def spoil(value):
    if isinstance(value, np.ndarray):
        value[...] = 7
    elif isinstance(value, list | tuple):
        for item in value:
            spoil(item)
        if isinstance(value, list):
            value.append(7)


@pytest.mark.parametrize("kind", [kind for kind in WRITABLE if kind not in ("wave", "compressed_matrix")])
@settings(
    max_examples=2, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(data=st.data())
def test_a_preloaded_table_gives_the_same_fresh_values(place, monkeypatch, kind, data):
    monkeypatch.setattr(preload, "FIRST_LOOKUPS", 0)
    value = data.draw(values(kind))
    with kio.create("x.ark", kind) as writer:
        writer["a"] = value
    reader = getattr(kio, f"RandomAccess{KINDS[kind].stem}Reader")(place.path("x.ark"))
    spoil(reader["a"])
    Path("x.ark").write_bytes(b"")
    spoil(reader["a"])
    assert exact(reader["a"]) == exact(value)
    assert ("a" in reader, "b" in reader) == (True, False)


def test_a_table_is_preloaded_by_the_size_that_it_expands_to(place, monkeypatch):
    monkeypatch.setattr(preload, "FIRST_LOOKUPS", 0)
    monkeypatch.setattr(preload, "MAX_BYTES", 20_000)
    with kio.create("x.ark", "compressed_matrix") as writer:
        writer["a"] = np.ones((100, 50))
    for name, is_preloaded in ("Float", True), ("Double", False):
        reader = getattr(kio, f"RandomAccess{name}MatrixReader")(place.path("x.ark"))
        assert reader["a"].shape == (100, 50)
        assert bool(reader._preloaded) == is_preloaded


@pytest.mark.parametrize("options", ["scp", "scp,p"])
@pytest.mark.parametrize("last_line", ["", "broken absent.txt\n"])
def test_preloading_hides_no_fault(place, options, last_line):
    Path("one.txt").write_text("1\n")
    Path("x.scp").write_text(f"good one.txt\ntwice one.txt\ntwice one.txt\n{last_line}")
    reader = kio.RandomAccessInt32Reader(f"{options}:{place.path('x.scp')}")

    def outcomes():
        found = []
        for key in ("good", "twice", "broken", "absent"):
            for call in (reader.__getitem__, reader.__contains__):
                try:
                    found.append(call(key))
                except kio.KioError as error:
                    found.append(type(error))
        return found

    before = outcomes()
    assert before[:3] == [1, True, kio.DataError]
    assert [reader["good"] for _ in range(preload.FIRST_LOOKUPS)] == [1] * preload.FIRST_LOOKUPS
    assert outcomes() == before


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("Int32Vector", lambda: map(int, "12")),
        ("Int8Vector", {3: 0, 1: 0}.keys),
        ("Int32VectorVector", lambda: (map(int, row) for row in ["12", ""])),
        ("Int32PairVector", {1: 2}.items),
        ("FloatPairVector", lambda: zip([1], [0.5], strict=True)),
        ("Posterior", lambda: [{1: 0.5}.items()]),
    ],
)
def test_iterators_and_views_are_written_as_in_the_library(place, name, make):
    for module, path in (library, "theirs"), (kio, place.path("ours")):
        with getattr(module, f"{name}Writer")(f"ark:{path}") as writer:
            writer["a"] = make()
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()


def test_assignment_goes_through_a_subclass(place):
    class Doubling(kio.Int32Writer):
        def write(self, key, value):
            super().write(key, 2 * value)

    with Doubling(place.path("x.ark")) as writer:
        writer["a"] = 2
    assert dict(kio.read("x.ark", "int32")) == {"a": 4}
