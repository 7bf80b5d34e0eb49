"""The readers give the same results on every store, since they know only `storage.sources`."""

import gzip
import io

import numpy as np
import pytest
import soundfile

import kio_client as kio
from kio_client.core.backend import CONTENT, Detail, Rows, Segment, TableRef
from kio_client.tables.routing import open_table
from kio_client.values.unpacking import unpack
from kio_server.engine import local
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites import buckets
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.storage.sources import Slice
from tests.support.archives import assert_same, matrices, matrix_header, until_error
from tests.support.stores import FolderStore, MemoryStore

TABLE = matrices(40, rows=600, cols=20)
"""About 2 MB, which takes more than one read."""


@pytest.fixture(params=[FolderStore, MemoryStore, "s3"])
def store(request, tmp_path, monkeypatch):
    """The store behind local paths."""
    monkeypatch.chdir(tmp_path)
    if request.param == "s3":
        store = request.getfixturevalue("s3")
        store.site = ServedSite(store.url)
        monkeypatch.setattr(buckets, "TRUSTED_SECONDS", 0)
    else:
        store = request.param()
    monkeypatch.setattr(local, "LocalSite", lambda load_url: store.site)
    return store


def stored(matrix):
    return matrix_header(*matrix.shape) + matrix.tobytes()


def put_table(store, table=TABLE, name="x.ark", script="x.scp"):
    """Returns the archive's bytes, and the rxfilename of each key."""
    data, places = b"", {}
    for key, matrix in table.items():
        places[key] = f"{name}:{len(data) + len(key) + 1}"
        data += key.encode() + b" " + stored(matrix)
    store.put(name, gzip.compress(data, 0) if name.endswith(".gz") else data)
    lines = "".join(f"{key} {place}\n" for key, place in places.items()).encode()
    store.put(script, gzip.compress(lines) if script.endswith(".gz") else lines)
    return data, places


@pytest.mark.parametrize("container", ["ark", "scp"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_streams_lookups_and_shapes(store, container, suffix):
    put_table(store, TABLE, f"x.ark{suffix}", f"x.scp{suffix}")
    spec, keys = f"{container}:x.{container}{suffix}", list(TABLE)[::-3]
    assert_same(kio.read(spec), TABLE)
    opened = kio.open(spec)
    assert_same(zip(keys, opened.get_many(keys), strict=True), {key: TABLE[key] for key in keys})
    assert_same([(keys[1], opened[keys[1]])], {keys[1]: TABLE[keys[1]]})
    assert "absent" not in opened
    shapes = open_table(spec, "", None).scan(Detail.SHAPES)
    assert [rows for batch in shapes for rows in batch.rows] == [len(each) for each in TABLE.values()]


def test_ranges_and_single_objects(store):
    _, places = put_table(store)
    matrix, place = TABLE["utt00007"], places["utt00007"]
    store.put("m.mat", stored(matrix))
    store.put("m.gz", gzip.compress(stored(matrix)))
    names = {"a": f"{place}[5:9,2:3]", "b": "m.mat", "c": "m.gz[5:9]", "d": place}
    expected = {"a": matrix[5:10, 2:4], "b": matrix, "c": matrix[5:10], "d": matrix}
    store.put("parts.scp", "".join(f"{key} {name}\n" for key, name in names.items()).encode())
    assert_same(kio.read("parts.scp"), expected)
    assert_same(kio.open("parts.scp").items(), expected)
    assert_same([(key, kio.load(name)) for key, name in names.items()], expected)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "NIST"])
def test_audio_segments(store, format):
    samples, file = np.random.default_rng(0).integers(-9999, 9999, (40_000, 2), np.int16), io.BytesIO()
    soundfile.write(file, samples, 8000, "PCM_16", format=format)
    store.put("audio", file.getvalue())
    store.put("wav.scp", b"r audio\n")
    parts = [Segment(1.5, 2), Segment(4.9, None, 1), Rows(7, 9)]
    batches = open_table("wav.scp", "", None).fetch([b"r"] * 3, parts)
    found = [wave.data.numpy().T for batch in batches for wave in unpack(batch, True)]
    np.testing.assert_equal(found, [samples[12_000:16_000], samples[39_200:, 1:], samples[7:9]])


def test_globs_and_listings(store):
    parts = {job: matrices(2, prefix=f"job{job}-") for job in (2, 10)}
    sizes = [len(put_table(store, table, f"d/x.{job}.ark")[0]) for job, table in parts.items()]
    assert_same(kio.read("ark:d/x.*.ark"), parts[2] | parts[10])
    assert store.site.browse("d") == [("x.2.ark", False, sizes[0]), ("x.10.ark", False, sizes[1])]


def test_the_kind_of_an_empty_value_is_sought_past_the_first_script(store):
    store.put("x.ark", b"a  [ ]\nb  [ 1 2 ]\n")
    store.put("x.1.scp", b"a x.ark:2\n")
    store.put("x.2.scp", b"b x.ark:9\n")
    assert kio.open("scp:x.*.scp")["a"].shape == (0,)


@pytest.mark.parametrize("spec", ["x.ark", "x.scp"])
def test_a_cut_archive_is_an_error_after_the_whole_entries(store, spec):
    store.put("x.ark", put_table(store)[0][:-1])
    entries, message = until_error(kio.read(spec), kio.DataError)
    assert_same(entries, dict(list(TABLE.items())[:-1]))
    assert "x.ark, byte" in message and "utt00039" in message
    findings = local.LocalBackend(None).inspect(TableRef(spec[-3:], spec), sums=True)
    assert [each.key for some in findings for each in some.entries if each.error] == [b"utt00039"]


@pytest.mark.parametrize(("spec", "name"), [("x.ark", "x.ark"), ("x.scp", "x.ark"), ("x.scp", "x.scp")])
@pytest.mark.parametrize("change", ["replace", "delete"])
def test_an_open_table_never_reads_another_version(store, spec, name, change):
    data, _ = put_table(store)
    opened = kio.open(spec)
    np.testing.assert_array_equal(opened["utt00001"], TABLE["utt00001"])
    if change == "replace":
        store.put(name, data[::-1])
    else:
        store.delete(name)
    with pytest.raises(kio.ChangedError, match=name):
        opened["utt00001"]


def test_the_content_of_a_version_does_not_depend_on_the_store(store, monkeypatch):
    def version():
        return open_table("x.scp", "", None).version[CONTENT]

    put_table(store)
    original, other = version(), MemoryStore()
    monkeypatch.setattr(local, "LocalSite", lambda load_url: other)
    put_table(other)
    assert version() == original
    put_table(other, matrices(40, rows=600, cols=20, seed=1))
    assert version() != original


def test_ranges_end_where_a_source_or_a_slice_does(store):
    store.put("digits", b"0123456789")
    source, ranges = store.site.file(Filename("digits")), [(3, 9), (0, 2), (1, 0), (20, 1)]
    assert source.read_ranges(ranges) == [b"3456789", b"01", b"", b""]
    assert Slice("part", source, 2, 5).read_ranges(ranges) == [b"56", b"23", b"", b""]
