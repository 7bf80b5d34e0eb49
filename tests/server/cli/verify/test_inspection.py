"""What `kio verify` asks of a server: findings that resume, and hold no value."""

import gzip
import hashlib
from pathlib import Path

import pytest

import kio_client as kio
from kio_client.core.backend import TableRef
from kio_client.tables.routing import route_tables
from kio_client.wire.channels import Channel, Lost
from kio_server.engine.storage.checked_source import BLOCK_BYTES
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.table_cache import TableCache
from kio_server.engine.verify.inspection import inspect
from tests.support.archives import matrices, matrix_header, write_table
from tests.support.calls import in_a_call
from tests.support.indexes import flip_bit, index, offset_in


@pytest.mark.parametrize("name", ["x.*.ark", "x.*.scp", "x.*.gz"])
def test_an_inspection_goes_on_from_any_cursor(name):
    for job in (1, 2):
        write_table(f"x.{job}.ark", matrices(600, prefix=f"job{job}-"), f"x.{job}.scp")
        Path(f"x.{job}.ark").write_bytes(cut := Path(f"x.{job}.ark").read_bytes()[:-1])
        Path(f"x.{job}.gz").write_bytes(gzip.compress(cut))
    site = ServedSite(".")
    table = in_a_call(
        TableCache(site.limits).table, site, TableRef("scp" if "scp" in name else "ark", name, "", True)
    )

    def flat(stages):
        return [entry._replace(error=str(entry.error)) for findings in stages for entry in findings.entries]

    stages = list(inspect(table, True))
    assert len(flat(stages)) == 1200 and len(stages) >= 6
    for done, findings in enumerate(stages, 1):
        assert flat(inspect(table, True, findings.cursor)) == flat(stages[done:])


def test_a_rotten_block_does_not_end_the_inspection():
    lines = write_table("x.ark", matrices(600), "x.scp")
    index("x.scp")
    flip_bit("x.ark", BLOCK_BYTES + 100)
    [(backend, ref)] = route_tables("x.scp", "", None)
    found = [entry for findings in backend.inspect(ref, True) for entry in findings.entries]
    for line, entry in zip(lines, found, strict=True):
        if BLOCK_BYTES <= offset_in(line) < 2 * BLOCK_BYTES:
            assert isinstance(entry.error, kio.StorageError)
        elif not BLOCK_BYTES - 100 < offset_in(line) < 2 * BLOCK_BYTES + 100:
            assert entry.error is None


@pytest.mark.parametrize("place", ["remote"], indirect=True)
def test_no_value_crosses_the_wire_and_a_broken_stream_is_resumed(place, monkeypatch):
    table = matrices(700, rows=200)
    write_table("x.ark", table)
    call, sizes = Channel.call, []

    def breaking(*arguments):
        for answer in call(*arguments):
            sizes.append(len(answer))
            yield answer
            if len(sizes) == 1:
                raise Lost("cut")

    monkeypatch.setattr(Channel, "call", breaking)
    [(backend, ref)] = route_tables(place.path("x.ark"), "", None)
    found = [
        (entry.key, entry.sha256) for findings in backend.inspect(ref, True) for entry in findings.entries
    ]
    stored = {key.encode(): matrix_header(*value.shape) + value.tobytes() for key, value in table.items()}
    assert found == [(key, hashlib.sha256(key + b" " + data).digest()) for key, data in stored.items()]
    assert len(sizes) > 1 and sum(sizes) < 100 * len(table)
