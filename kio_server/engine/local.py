"""The engine, embedded: the client's backend for local paths. It is found through an entry point."""

from __future__ import annotations

from collections.abc import Callable, Generator

from kio_client.core.backend import Batches, Detail, FileInfo, Findings, Sink, TableRef, Target, content_hash
from kio_client.core.batch import Batch
from kio_client.core.open_files import OpenFiles
from kio_server.engine import open_files, writers
from kio_server.engine.codecs.packed_rows import cut_rows
from kio_server.engine.limits import LOCAL_LIMITS
from kio_server.engine.readers import load_object
from kio_server.engine.storage.pipe_cache import PipeCache
from kio_server.engine.storage.sites.local import LocalSite
from kio_server.engine.tables import versions
from kio_server.engine.tables.pinned_table import PinnedTable
from kio_server.engine.tables.stored_index import find_index
from kio_server.engine.verify.inspection import inspect

_pipe_cache = PipeCache(LOCAL_LIMITS)


class LocalBackend:
    open_files: OpenFiles = open_files
    cut_rows = staticmethod(cut_rows)

    def __init__(self, load_url: Callable[[str, str], Batch]) -> None:
        """`load_url(url, kind)` gets the objects that a local script names by URL."""
        self._site = LocalSite(load_url)

    def read(self, table: TableRef, detail: Detail = Detail.VALUES) -> Batches:
        return self._pinned(table).stream(detail)

    def open(self, table: TableRef, version: bytes = b"") -> PinnedTable:
        opened = self._pinned(table, version)
        opened.index()
        opened.require(version)
        return opened

    def inspect(self, table: TableRef, sums: bool) -> Generator[Findings, None, None]:
        yield from inspect(self._pinned(table._replace(permissive=True)), sums)

    def load(self, path: str, kind: str) -> Batch:
        return load_object.load(self._site, path, kind)

    def browse(self, path: str) -> list[FileInfo]:
        return self._site.browse(path)

    def create(self, target: Target) -> Sink:
        return writers.create(self._site, target)

    def _pinned(self, ref: TableRef, version: bytes = b"") -> PinnedTable:
        # A job that began before the table had an index goes on without one.
        index_file = None if version and not content_hash(version) else find_index(self._site, ref.path)
        table = PinnedTable(self._site, ref, _pipe_cache, index_file)
        table.files.opened_at = versions.time_in(version)
        return table
