"""A server's tables, shared among its clients so that each is indexed once."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from functools import partial

from kio_client.core.backend import TableRef, content_hash
from kio_client.core.errors import ChangedError, MissingFileError
from kio_server.engine.cache import Cache, lookups
from kio_server.engine.limits import Limits
from kio_server.engine.storage.pinned_files import caller_opened_at, stamp_or_none
from kio_server.engine.storage.pipe_cache import PipeCache
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Source
from kio_server.engine.tables import versions
from kio_server.engine.tables.pinned_table import PinnedTable
from kio_server.engine.tables.stored_index import find_index

_PAGE_OVERHEAD = 1024


@dataclass(frozen=True, slots=True)
class Page:
    """One serialized batch of a listing (service/listings.py). A page with no messages ends its listing."""

    table: weakref.ref[PinnedTable]
    digest: bytes
    """Of the text table that it was parsed from. Empty for a page that was made from an index."""
    messages: list[bytes]
    entries: int
    cursor: bytes

    @property
    def nbytes(self) -> int:
        return _PAGE_OVERHEAD + sum(map(len, self.messages))


class TableCache:
    def __init__(self, limits: Limits) -> None:
        self.pages = Cache[Page]("pages", limits.max_index_bytes)
        """They get only the room that the tables leave, since a table costs more to make again."""
        self._tables = Cache[PinnedTable]("tables", limits.max_index_bytes, self.pages.set_budget)
        self._pipe_cache = PipeCache(limits)

    def table(self, site: Site, ref: TableRef, version: bytes = b"", opening: bool = False) -> PinnedTable:
        """The table as it is now, or at `version`. Raises ChangedError if the files are another version."""
        caller_opened_at.set(versions.time_in(version))
        try:
            indexed = bool(content_hash(version) if version else find_index(site, ref.path))
            table = self._get(site, ref, version, opening, indexed)
            if indexed and not (table.stored or version):  # its index is ignored
                table = self._get(site, ref, version, opening, indexed=False)
        except MissingFileError as error:
            raise (ChangedError(f"{error}, but the table was opened with it") if version else error) from None
        table.require(version)
        return table

    def ready(self, site: Site, ref: TableRef, version: bytes) -> PinnedTable | None:
        """The table, if it is open at this version. It waits for nothing."""
        table = self._tables.peek((site.scope, ref, bool(content_hash(version))))
        if table is None or not table.is_ready_at(version):
            return None
        lookups["tables", "hit"] += 1
        return table

    def _get(self, site: Site, ref: TableRef, version: bytes, opening: bool, indexed: bool) -> PinnedTable:
        """A table is cached with its index and without, since jobs that began without one go on so."""

        def index_file() -> Source | None:
            return find_index(site, ref.path) if indexed else None

        def usable(table: PinnedTable) -> bool:
            # Once a table is open, a call needs no look at every file: each read checks the one it touches.
            trusted = bool(version) and not opening and not table.stale
            if trusted and table.has_version(version):
                return True
            if stamp_or_none(index_file()) != stamp_or_none(table.index_file):
                return False
            # The index is what such a version stands for, and every read is checked against it.
            return bool(version and table.stored) or table.is_current()

        def make() -> PinnedTable:
            table = PinnedTable(site, ref, self._pipe_cache, index_file(), partial(self._tables.weigh, key))
            if not indexed:
                # Files pinned by a read, or by an attempt that failed halfway, would give another version.
                _ = table.version
            return table

        key = (site.scope, ref, indexed)
        return self._tables.get(key, make, usable)
