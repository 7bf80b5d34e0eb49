"""The engine on a real MinIO, in this process. test_stores.py has what every store must do."""

import io

import numpy as np
import pytest
import soundfile

import kio_client as kio
from benchmarks.peers.minio import BUCKET, KEY, OTHER_BUCKET, SECRET
from kio_client.core.backend import Detail, Segment, TableRef
from kio_client.tables.routing import open_table
from kio_client.values.unpacking import unpack
from kio_server.engine import local, memory
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites import buckets
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.storage.sources import Slice
from kio_server.engine.tables.index_builder import build_index
from tests.support.archives import assert_same, matrices, matrix_header, until_error, write_table

TABLE = matrices(48, rows=1200, cols=20)
SCATTERED = list(TABLE)[::-2]


@pytest.fixture
def site(s3, monkeypatch):
    """It also stands behind local paths."""
    site = ServedSite(s3.url)
    monkeypatch.setattr(local, "LocalSite", lambda load_url: site)
    return site


@pytest.fixture
def table(s3, site, tmp_path):
    write_table(tmp_path / "x.ark", TABLE, tmp_path / "x.scp")
    s3.upload(tmp_path)


def fetched(opened, keys):
    return zip(keys, opened.get_many(keys), strict=True)


def stored(matrix):
    return matrix_header(*matrix.shape) + matrix.tobytes()


@pytest.mark.parametrize(("indexed", "waste"), [(False, 1.05), (True, 1.3)])
def test_scattered_entries_overlap_and_neighbours_share_requests(s3, site, table, indexed, waste):
    if indexed:
        s3.put(".kio/x.scp.index", build_index(site, TableRef("scp", "x.scp")))
    opened = kio.open("x.scp")
    s3.proxy.reset()
    assert_same(fetched(opened, list(TABLE)), TABLE)
    assert s3.proxy.count("GET") < len(TABLE) / 2
    s3.proxy.reset(delay=0.1)
    assert_same(fetched(opened, SCATTERED), {key: TABLE[key] for key in SCATTERED})
    assert s3.proxy.most_open >= 4
    assert s3.proxy.sent <= waste * sum(TABLE[key].nbytes for key in SCATTERED)


def test_an_archive_in_order_is_fetched_ahead_and_once(s3, site, table, tmp_path):
    s3.proxy.reset(delay=0.1)
    assert_same(kio.read("x.ark"), TABLE)
    assert s3.proxy.most_open >= 2
    size = (tmp_path / "x.ark").stat().st_size
    assert s3.proxy.sent <= 2.01 * size  # the version's sample is all of so small an archive


def test_ranges_are_merged_and_split_also_through_a_slice(s3, site):
    data = np.random.default_rng(0).bytes(9 << 20)
    s3.put("x", data)
    part = Slice("part", site.file(Filename("x")), 7, len(data) - 9)
    for ranges, requests in [([(900, 50), (0, 99), (50, 10), (1 << 20, 5)], 2), ([(1, len(data))], 3)]:
        s3.proxy.reset()
        assert part.read_ranges(ranges) == [data[7:-2][at : at + size] for at, size in ranges]
        assert s3.proxy.count("GET") == requests


def test_many_small_objects_are_pinned_and_cut_in_parallel(s3, site):
    waves, objects = {}, {}
    for n in range(16):
        waves[n], file = np.random.default_rng(n).integers(-9999, 9999, (8000, 1), np.int16), io.BytesIO()
        soundfile.write(file, waves[n], 8000, format="FLAC" if n % 2 else "WAV")
        objects[f"a/{n}"] = file.getvalue()
    s3.put_all(objects | {"wav.scp": "".join(f"{n} cat a/{n} |\n" for n in waves).encode()})
    s3.proxy.reset(delay=0.05)
    opened = open_table("wav.scp", "", None)
    assert s3.proxy.most_open >= 4
    s3.proxy.reset(delay=0.05)
    batches = opened.fetch([b"%d" % n for n in waves], [Segment(0.25, 0.5)] * 16)
    found = [wave.data.numpy().T for batch in batches for wave in unpack(batch, True)]
    np.testing.assert_equal(found, [wave[2000:4000] for wave in waves.values()])
    assert s3.proxy.most_open >= 4


def test_faults_keep_their_place_among_overlapped_reads(s3, site):
    good = matrices(6)
    objects = {key: stored(matrix) for key, matrix in good.items()}
    objects["utt00003"] = b"\0BFV \4\1\0\0\0\0\0\0\0"
    del objects["utt00004"]
    s3.put_all(objects | {"x.scp": "".join(f"{key} {key}\n" for key in good).encode()})
    entries, message = until_error(kio.read("x.scp"), kio.DataError)
    assert_same(entries, dict(list(good.items())[:3]))
    assert "line 4" in message
    batches = list(open_table("scp,p:x.scp", "", None).scan(Detail.VALUES))
    assert [key for batch in batches for key, _ in batch.skipped] == [b"utt00003", b"utt00004"]
    assert [key[-1:] for batch in batches for key in batch.keys] == [b"0", b"1", b"2", b"5"]


def test_a_large_entry_reserves_its_memory(s3, site, tmp_path):
    large = matrices(2, rows=40_000, cols=20)
    write_table(tmp_path / "x.ark", large, tmp_path / "x.scp")
    s3.upload(tmp_path)
    reserved = []
    token = memory.reserver.set(reserved.append)
    try:
        assert sum(map(len, open_table("x.scp", "", None).scan(Detail.VALUES))) == 2
    finally:
        memory.reserver.reset(token)
    assert len(reserved) >= 2 and min(reserved) >= 40_000 * 20 * 4


@pytest.mark.heavy
def test_a_listing_has_all_its_pages_and_asks_for_no_object(s3, site):
    s3.put_all({f"d/{n}": b"" for n in range(1003)} | {"d/sub/x": b"x"})
    s3.proxy.reset()
    assert site.browse("d") == [*((str(n), False, 0) for n in range(1003)), ("sub", True, 0)]
    assert any("continuation-token" in path for _, path in s3.proxy.requests)
    assert len(s3.proxy.requests) < 8


@pytest.mark.parametrize("name", ["a b", "100%", "%2e%2e/x", "a#b?c", "é+ü", "x[1]"])
def test_a_name_is_its_key(s3, site, name):
    s3.put_all({f"d/{name}": b"this", "x": b"other"})
    assert site.file(Filename(f"d/{name}")).read(0, 9) == b"this"
    assert [each.name for each in site.browse("d")] == [name.partition("/")[0]]


@pytest.mark.parametrize("name", ["a\tb", "a\x01/b", "\udcff"])
def test_a_name_that_can_be_no_key_is_missing(s3, site, name):
    for request in (site.status, site.browse, lambda name: site.glob(f"{name}/*")):
        with pytest.raises(kio.MissingFileError):
            request(name)


def test_a_key_that_cannot_be_listed_is_given_as_the_cause(s3, site):
    """S3 stores such a key, but MinIO does not, so the proxy answers for it."""
    entry = "<Key>d//x</Key><Size>1</Size><LastModified>2020-01-01T00:00:00.000Z</LastModified>"
    body = f"<ListBucketResult><Contents>{entry}</Contents></ListBucketResult>".encode()
    s3.proxy.reset(throttled=2, only="list-type", status=200, body=body)
    for request in (site.status, lambda name: site.glob(f"{name}/*")):
        with pytest.raises(kio.StorageError, match=r"cannot be listed: a key under it has `//`"):
            request("d")


def test_throttling_is_retried(s3, table):
    s3.proxy.reset(throttled=5, only="x.ark")
    assert_same(kio.read("x.scp"), TABLE)
    assert s3.proxy.throttled == 0


@pytest.mark.parametrize("failing", ["x.ark", "x.scp", ".index"])
def test_a_failing_store_is_never_taken_for_a_missing_file(s3, table, monkeypatch, failing):
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0.05)
    s3.proxy.reset(throttled=1000, only=failing)
    with pytest.raises(kio.StorageError, match="answered 503") as caught:
        list(kio.read("scp,p:x.scp"))
    assert KEY not in str(caught.value)


def test_a_failing_store_is_never_taken_for_an_unknown_kind(s3, table, monkeypatch):
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0.05)
    opened = open_table("x.scp", "", None)
    buckets._client.cache_clear()
    s3.proxy.reset(throttled=1000)
    with pytest.raises(kio.StorageError, match="answered 503"):
        opened.index().kind()


def test_no_error_quotes_a_credential(s3, site, table, monkeypatch):
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0.05)
    source = site.file(Filename("x.ark"))
    s3.proxy.reset(throttled=1000)
    with pytest.raises(kio.StorageError, match=r"^x\.ark: the object store answered 503 SlowDown$"):
        source.read(0, 9)
    s3.proxy.reset()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}-wrong")
    buckets._client.cache_clear()
    for request in (
        lambda: source.read(0, 9),
        lambda: site.glob("*.ark"),
        lambda: list(kio.read("scp,p:x.scp")),
    ):
        with pytest.raises(kio.StorageError, match=r"denies access|403") as caught:
            request()
        assert KEY not in str(caught.value) and SECRET not in str(caught.value)


def test_only_names_under_a_prefix_are_followed(s3, tmp_path):
    s3.put_all(dict.fromkeys(["open/x", "open/sub/x", "open2/x", "x"], b"data"))
    (tmp_path / "s.scp").touch()
    (tmp_path / "link").symlink_to("/old/sub")
    (tmp_path / "out").symlink_to("/old/..")
    url = s3.url
    site = ServedSite(str(tmp_path), also=[f"{url}/open/"], maps={"/old": f"{url}/open", "/all": url})
    script = site.file(Filename("s.scp"))
    for name in [f"{url}/open/x", f"{url}//open/./sub/../x", "/old/x", "/all/open/x", "link/x"]:
        assert site.file(Filename(name), script).read(0, 9) == b"data"
    s3.proxy.reset()
    outside = [f"{url}/{tail}" for tail in ("open2/x", "x", "open/../x", "open//../open2/x", "absent")]
    outside += [f"s3://{OTHER_BUCKET}/{s3.key}/open/x", f"s3://{OTHER_BUCKET}/../{BUCKET}/{s3.key}/open/x"]
    for name in [*outside, "/old/../x", "/old2/x", "/all/x", "out/x", "link/../../x", "s3:///x"]:
        with pytest.raises(kio.AccessError):
            site.file(Filename(name), script)
    with pytest.raises(kio.AccessError, match="outside the served root"):
        site.file(Filename(f"{url}/open/x"))
    for prefixes in (["."], [f"{url}/open/su"]):
        with pytest.raises(kio.AccessError, match="token"):
            site.narrowed(prefixes, False).file(Filename("/old/sub/x"), script)
    with pytest.raises(kio.UsageError, match="prefix"):
        site.narrowed([f"{url}/open2"], False)
    assert s3.proxy.requests == []
    assert site.narrowed([f"{url}/open/sub"], False).file(Filename("/old/sub/x"), script).size == 4


def test_requests_and_tokens_stay_under_a_root_in_a_store(s3):
    s3.put_all(dict.fromkeys(["root/a/x", "root/ab/x", "root2/x"], b"data"))
    site = ServedSite(f"{s3.url}/root")
    token = site.narrowed(["a"], True)
    assert token.file(Filename("a//x")).size == 4
    for who, name in [
        (site, "../root2/x"),
        (site, "/a/x"),
        (token, "ab/x"),
        (token, "a/../ab/x"),
        (token, "*/x"),
    ]:
        with pytest.raises(kio.AccessError):
            who.browse(name)
    with pytest.raises(kio.AccessError):
        token.output_path("a/y")


def test_no_program_runs_for_an_object(s3, tmp_path):
    s3.put("wav.scp", b"")
    (tmp_path / "wav.scp").touch()
    site = ServedSite(str(tmp_path), also=[s3.url], maps={"old": s3.url}, programs=["head"])
    script = site.file(Filename("wav.scp"))
    with pytest.raises(kio.AccessError, match="a program cannot read it"):
        site.open(Filename(command="head old/wav.scp"), script)
    with pytest.raises(kio.AccessError, match="no program for a script in an object store"):
        site.open(Filename(command="head wav.scp"), site.file(Filename("old/wav.scp"), script))


def test_programs_do_not_get_the_credentials(s3, tmp_path):
    (tmp_path / "wav.scp").touch()
    site = ServedSite(str(tmp_path), also=[s3.url], programs=["env"])
    stream = site.open(Filename(command="env"), site.file(Filename("wav.scp")))
    variables = b"".join(iter(lambda: stream.read(1 << 16), b"")).decode()
    assert "PATH=" in variables and SECRET not in variables


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(buckets, "find_spec", lambda name: None)
    with pytest.raises(kio.UsageError, match=r"kaldi-kio\[s3\]"):
        ServedSite("s3://corpus")


def test_a_client_says_how_to_serve_an_object(tmp_path):
    (tmp_path / "x.scp").write_text("a s3://corpus/x.ark:2\n")
    for use in (
        lambda: list(kio.read("s3://corpus/x.ark")),
        lambda: kio.open("ark:s3://corpus/*.ark"),
        lambda: kio.load("s3://corpus/x.wav"),
        lambda: kio.Dataset("s3://corpus/train"),
        lambda: list(kio.read(f"scp,p:{tmp_path}/x.scp")),
    ):
        with pytest.raises(kio.UsageError, match="kio serve s3://BUCKET/PREFIX"):
            use()
