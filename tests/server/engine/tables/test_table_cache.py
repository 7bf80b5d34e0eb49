"""A table's version depends on its files alone, and not on the calls that came before."""

import pytest

import kio_client as kio
from kio_client.core.backend import CONTENT, Detail, TableRef
from kio_server.engine.storage import pinned_files
from kio_server.engine.storage.sites import buckets
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.table_cache import TableCache
from tests.support.archives import matrices, write_table
from tests.support.calls import in_a_call


def version_of(tables, site, ref):
    return in_a_call(lambda: tables.table(site, ref).version)


def test_an_opening_that_failed_halfway_leaves_no_trace(s3, monkeypatch):
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(pinned_files, "_MOST_WHOLE_FILES", 6)
    names = [f"{number}.wav" for number in range(5)]
    s3.put_all(dict.fromkeys(names, b"data") | {"wav.scp": "".join(f"k{n} {n}\n" for n in names).encode()})
    site, ref = ServedSite(s3.url), TableRef("scp", "wav.scp")
    tables = TableCache(site.limits)
    s3.proxy.reset(throttled=1000, only="3.wav")
    with pytest.raises(kio.StorageError):
        version_of(tables, site, ref)
    s3.proxy.reset()
    assert version_of(tables, site, ref) == version_of(TableCache(site.limits), site, ref)


def test_a_stream_gives_the_version_that_an_opening_does(tmp_path):
    lines = write_table(tmp_path / "x.ark", matrices(2))
    (tmp_path / "x.scp").write_text("".join(["lost gone.ark:5\n", *lines]))
    site, ref = ServedSite(str(tmp_path)), TableRef("scp", "x.scp", permissive=True)
    [batch] = in_a_call(lambda: list(TableCache(site.limits).table(site, ref).stream(Detail.VALUES)))
    assert batch.cursor[CONTENT] == version_of(TableCache(site.limits), site, ref)[CONTENT]
