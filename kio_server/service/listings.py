"""Listings, which every rank of a job asks for when it starts: keys, shapes, and tables such as utt2spk.

Turning millions of entries into messages costs far more than sending those. So each batch of a listing is
serialized once, as a page. Ranks that start together wait for the one that makes a page, and later ranks
find it in the cache. A page is sent again only for the table that it was made from, which belongs to one
token scope, and only after the checks for a change that reading it again would make.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial

from xxhash import xxh3_128

from kio_client.core import cancellation
from kio_client.core.backend import Batches, Detail
from kio_client.core.batch import BATCH_BYTES, Batch
from kio_client.core.errors import KioError
from kio_client.wire import batches
from kio_server.engine.cache import Cache
from kio_server.engine.tables.pinned_table import PinnedTable
from kio_server.engine.tables.table_cache import Page

_LISTED_KINDS = ("token", "token_vector", "int32", "float")
"""Those of a data dir's text files."""
_LARGEST_SHARE = 4
"""A text table is cached only if that many of its size would fit in `max_index_bytes`."""

Listing = Generator[Batch | Page, None, None]


def scan(cache: Cache[Page], table: PinnedTable, detail: Detail, cursor: bytes) -> Listing:
    """As `table.scan`, for keys, shapes or a manifest's listing."""
    if cursor or table.ref.permissive:  # what a permissive read skips may be readable the next time
        return table.scan(detail, cursor)
    holds = partial(table.index().still_holds, detail)
    return _pages(cache, table, detail, partial(table.scan, detail), holds=holds)


def stream(cache: Cache[Page], table: PinnedTable, detail: Detail, cursor: bytes) -> Listing:
    """As `table.stream`, for values."""
    if cursor or table.ref.permissive or not (digest := _digest_of_text_table(table)):
        return table.stream(detail, cursor)
    return _pages(cache, table, detail, partial(table.stream, detail), digest=digest)


def _digest_of_text_table(table: PinnedTable) -> bytes:
    """A hash of its bytes as they are now, since a write may restore the mtime. Empty for other tables."""
    ref, files = table.ref, [file.source for file in table.files.own]
    if ref.container != "ark" or ref.kind not in _LISTED_KINDS:
        return b""
    # Parsing a small file costs less than the call does.
    if not BATCH_BYTES // 16 < table.stored_bytes <= table.site.limits.max_index_bytes // _LARGEST_SHARE:
        return b""
    digest = xxh3_128()
    with suppress(KioError):  # the stream reports the fault, after the entries before it
        for file in files:
            if file is None or not file.seekable():
                return b""
            for offset in range(0, file.size, BATCH_BYTES):
                cancellation.check()
                digest.update(file.read(offset, BATCH_BYTES))
        return digest.digest()
    return b""


def _pages(
    cache: Cache[Page],
    table: PinnedTable,
    detail: Detail,
    read_from: Callable[[bytes], Batches],
    digest: bytes = b"",
    holds: Callable[[range], bool] = lambda _: True,
) -> Generator[Page, None, None]:
    """`holds` tells whether an earlier answer for these entries is still true."""
    cursor, done = b"", 0
    reader, reader_cursor = read_from(cursor), cursor

    def make() -> Page:
        nonlocal reader, reader_cursor
        if reader_cursor != cursor:
            reader.close()
            reader = read_from(cursor)
        if (batch := next(reader, None)) is None:
            return Page(weakref.ref(table), digest, [], 0, cursor)
        reader_cursor = batch.cursor
        return Page(weakref.ref(table), digest, list(batches.serialize(batch)), len(batch), batch.cursor)

    def usable(page: Page) -> bool:
        with table.noting_changes():
            return page.table() is table and page.digest == digest and holds(range(done, done + page.entries))

    try:
        while True:
            page = cache.get((table.site.scope, table.ref, bool(table.stored), detail, done), make, usable)
            if not page.messages:
                return
            yield page
            cursor, done = page.cursor, done + page.entries
    finally:
        reader.close()
