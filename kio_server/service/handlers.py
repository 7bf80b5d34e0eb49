"""One function for each reading RPC. They yield batches, pages or serialized messages, and run in threads."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

from kio_client.core.backend import Batches, Detail
from kio_client.core.batch import FEW_KEYS, Batch
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_bytes, to_text
from kio_client.wire import messages
from kio_client.wire import tables_pb2 as pb
from kio_server.engine import codecs, memory
from kio_server.engine.readers import load_object
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.tables.pinned_table import PinnedTable, version_in
from kio_server.engine.tables.table_cache import Page, TableCache
from kio_server.engine.verify import inspection
from kio_server.service import listings

Messages = Generator[Batch | Page | bytes, None, None]

_FILES_IN_A_MESSAGE = 4096
_DETAILS = {detail.value: detail for detail in (Detail.VALUES, Detail.SHAPES, Detail.KEYS, Detail.LISTING)}


def read(site: Site, tables: TableCache, request: pb.ReadRequest) -> Messages:
    table = _table(site, tables, request.table, request.cursor)
    if request.indexed or request.plain:
        entries = table.scan if request.indexed else table.stream
        yield from _as_asked(entries(_values_for(request), request.cursor), request.plain)
    else:
        yield from listings.stream(tables.pages, table, _values_for(request), request.cursor)


def list_keys(site: Site, tables: TableCache, request: pb.ListRequest) -> Messages:
    table = _table(site, tables, request.table, request.cursor)
    detail = Detail.SHAPES if request.shapes else Detail.KEYS
    if request.listing or request.indexed:
        yield from listings.scan(
            tables.pages, table, Detail.LISTING if request.listing else detail, request.cursor
        )
    else:
        yield from table.stream(detail, request.cursor)


def fetch(site: Site, tables: TableCache, request: pb.FetchRequest) -> Messages:
    if request.detail not in _DETAILS:
        raise UsageError(f"detail number {request.detail} is unknown to this version of kio")
    count = max(len(request.keys), len(request.parts))
    site.limits.enforce("max_request_keys", count, f"a request for {count:,} keys")
    table = _table(site, tables, request.table, request.cursor)
    parts = [messages.part_from_wire(part) for part in request.parts]
    detail = _values_for(request) if request.detail == pb.DETAIL_VALUES else _DETAILS[request.detail]
    entries = table.fetch(request.keys[:], parts, detail, request.skip_missing, request.cursor)
    yield from _as_asked(entries, request.plain)


def get(site: Site, tables: TableCache, request: pb.FetchRequest) -> Batch | None:
    """Runs on the event loop, so it must not block. Returns None if the client has to use Fetch."""
    keys, detail = request.keys, _DETAILS.get(request.detail)
    if request.parts or request.plain or request.cursor or detail is None:
        return None
    if len(keys) > min(FEW_KEYS, site.limits.max_request_keys):
        return None
    table = tables.ready(site, messages.table_from_wire(request.table), request.table.version)
    return None if table is None else table.cached_read(keys[:], detail, request.skip_missing)


def describe(site: Site, tables: TableCache, request: pb.DescribeRequest) -> Messages:
    table = tables.table(site, messages.table_from_wire(request.table), request.table.version, opening=True)
    entries = len(table) if request.index else None
    yield pb.Description(
        version=table.version, entries=entries, stored_bytes=table.stored_bytes
    ).SerializeToString()


def inspect(site: Site, tables: TableCache, request: pb.InspectRequest) -> Messages:
    request.table.permissive = True
    table = _table(site, tables, request.table, request.cursor)
    with closing(inspection.inspect(table, request.sums, request.cursor)) as found:
        for findings in found:
            yield messages.findings_to_wire(findings).SerializeToString()


def load(site: Site, tables: TableCache, request: pb.LoadRequest) -> Messages:
    batch = load_object.load(
        site, to_text(request.path), messages.kind_from_wire(request.kind), _values_for(request)
    )
    yield _plain(batch) if request.plain else batch


def browse(site: Site, tables: TableCache, request: pb.BrowseRequest) -> Messages:
    found = site.browse(to_text(request.path))
    files = [pb.FileInfo(name=to_bytes(name), folder=folder, size=size) for name, folder, size in found]
    for start in range(0, len(files), _FILES_IN_A_MESSAGE):
        yield pb.Listing(files=files[start : start + _FILES_IN_A_MESSAGE]).SerializeToString()


def _table(site: Site, tables: TableCache, table: pb.Table, cursor: bytes) -> PinnedTable:
    return tables.table(site, messages.table_from_wire(table), table.version or version_in(cursor))


def _values_for(request: pb.ReadRequest | pb.FetchRequest | pb.LoadRequest) -> Detail:
    return Detail.VALUES if request.audio_files and not request.plain else Detail.DECODED


def _as_asked(entries: Batches, plain: bool) -> Messages:
    with closing(entries):
        for batch in entries:
            yield _plain(batch) if plain else batch


def _plain(batch: Batch) -> Batch:
    memory.reserve(sum(len(value.data) + codecs.plain_size(value) for value in batch.values()))
    return batch.mapped(codecs.plain)
