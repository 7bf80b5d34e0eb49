"""A cached read gives the same entries as a fetch, or leaves them to the fetch."""

import math
import os

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import Detail
from kio_client.core.batch import MESSAGE_BYTES
from kio_client.tables.routing import open_table
from kio_client.wire.channels import Channel
from kio_server.engine.storage.sites.local import LocalSite
from tests.support.archives import assert_same, matrices, write_table

pytestmark = pytest.mark.usefixtures("compiled")  # a cached read takes only what a scan does


@pytest.fixture(autouse=True)
def in_a_cached_folder(page_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[False, True], ids=["waiting", "as a server"])
def either_way(request, monkeypatch):
    """A local table may wait for the disk, and a server's may not."""
    monkeypatch.setattr(LocalSite, "gives_cursors", request.param)


def warmed(spec):
    """Opens a table in the engine, and fetches once so that its files are open."""
    table = open_table([spec], "", None)
    list(table.fetch([b"utt00000"] * 2))
    return table


@pytest.mark.parametrize("name", ["x.ark", "x.scp"])
@pytest.mark.parametrize("rows", [1, 300, 5000])
def test_it_gives_what_a_fetch_does(either_way, tmp_path, name, rows):
    write_table(tmp_path / "x.ark", matrices(9, rows), tmp_path / "x.scp")
    table, keys = warmed(str(tmp_path / name)), [b"utt00008", b"utt00000", b"utt00004", b"utt00008"]
    [fetched] = table.fetch(keys)
    fetched.cursor = b""
    assert table.cached_read(keys, Detail.VALUES, skip_missing=False) == fetched


@pytest.mark.parametrize("count", [2, 30, 256])
def test_an_answer_of_any_length_is_completed(place, count):
    table = matrices(count, rows=400, cols=80)
    lines = write_table("x.ark", table)
    lines[1] = lines[1].replace("\n", "[0:9]\n")  # a cached read takes no range
    table["utt00001"] = table["utt00001"][:10]
    (place.folder / "x.scp").write_text("".join(lines))
    opened = place.open(place.path("x.scp"))
    for keys in [list(table), list(table)[::-1]] * 3:
        assert_same(zip(keys, opened.get_many(keys), strict=True), {key: table[key] for key in keys})


def test_reads_stay_small_after_a_large_entry(either_way, tmp_path):
    table = matrices(256, rows=400) | {"large": np.ones((4000, 80), np.float32)}
    (tmp_path / "x.scp").write_text("".join(write_table(tmp_path / "x.ark", table)[::-1]))
    opened, keys = warmed(str(tmp_path / "x.scp")), [key.encode() for key in table]
    assert opened.cached_read([b"large"], Detail.VALUES, False).keys == [b"large"]
    for _ in range(60):
        batch = opened.cached_read(keys[:100], Detail.VALUES, False)
        assert sum(len(view.obj) for view in batch.data) <= MESSAGE_BYTES
    assert len(batch) == 100


def test_an_object_that_only_begins_like_the_kind(place):
    # As an alignment it would end with the second read, which hides the tag that follows.
    with kio.create("ark,scp:x.ark,x.scp", "posterior") as writer:
        writer.write("utt", [[(1, 0.5)]] * 1637)
    opened = place.open(place.path("x.scp"), "int32_vector")
    for _ in range(4):
        with pytest.raises(kio.DataError):
            opened["utt"]


@pytest.mark.parametrize("name", ["x.ark", "x.scp"])
def test_a_change_is_seen(place, name):
    write_table("x.ark", table := matrices(3), "x.scp")
    opened = place.open(place.path("x.scp"))
    assert_same([(key, opened[key]) for key in table], table)
    with open(name, "ab") as file:
        file.write(b"\n")
    with pytest.raises(kio.ChangedError):
        opened["utt00001"]


def test_evicted_entries_are_read_from_the_disk(place):
    write_table("x.ark", table := matrices(40, rows=400), "x.scp")
    opened = place.open(place.path("x.scp"))
    with open("x.ark", "rb") as file:
        os.fsync(file.fileno())
        for _ in range(3):
            os.posix_fadvise(file.fileno(), 20_000, 0, os.POSIX_FADV_DONTNEED)
            assert_same(zip(table, opened.get_many(table), strict=True), table)


def test_a_client_may_wait_for_ever(serve, tmp_path):
    write_table(tmp_path / "x.ark", table := matrices(3))
    options = kio.Options(silence_timeout=math.inf, retry_timeout=0)
    opened = kio.open(f"{serve(tmp_path).url}/x.ark", options=options)
    assert_same([(key, opened[key]) for key in table], table)


def test_a_client_sends_few_gets_while_they_miss(serve, tmp_path, monkeypatch):
    lines = write_table("x.ark", matrices(2, rows=20))
    lines[1] = lines[1].replace("\n", "[0:9]\n")
    (tmp_path / "x.scp").write_text("".join(lines))
    server = serve(tmp_path, env={"KIO_KERNELS": ""})
    opened = kio.open(f"{server.url}/x.scp")
    methods, ask = [], Channel.ask
    monkeypatch.setattr(Channel, "ask", lambda *arguments: methods.append(arguments[1]) or ask(*arguments))

    def gets(key, lookups):
        methods.clear()
        for _ in range(lookups):
            opened[key]
        return methods.count("Get")

    assert gets("utt00001", 30) == 3
    assert gets("utt00000", 12) == 10
