"""The engine, embedded: the client's backend for local paths. It is found through an entry point."""

from __future__ import annotations

from collections.abc import Callable, Generator

from kio_client.core.backend import Batches, Detail, FileInfo, Findings, Sink, TableRef, Target
from kio_client.core.batch import Batch
from kio_server.engine import writers
from kio_server.engine.limits import LOCAL_LIMITS
from kio_server.engine.readers import load_object
from kio_server.engine.storage.pipe_cache import PipeCache
from kio_server.engine.storage.sites.local import LocalSite
from kio_server.engine.tables.pinned_table import PinnedTable
from kio_server.engine.verify.inspection import inspect

_pipe_cache = PipeCache(LOCAL_LIMITS)


class LocalBackend:
    def __init__(self, load_url: Callable[[str, str], Batch]) -> None:
        """`load_url(url, kind)` gets the objects that a local script names by URL."""
        self._site = LocalSite(load_url)

    def read(self, table: TableRef, detail: Detail = Detail.VALUES) -> Batches:
        return PinnedTable(self._site, table, _pipe_cache).stream(detail)

    def open(self, table: TableRef, version: bytes = b"") -> PinnedTable:
        opened = PinnedTable(self._site, table, _pipe_cache)
        opened.index()
        opened.require(version)
        return opened

    def inspect(self, table: TableRef, sums: bool) -> Generator[Findings, None, None]:
        yield from inspect(PinnedTable(self._site, table._replace(permissive=True), _pipe_cache), sums)

    def load(self, path: str, kind: str) -> Batch:
        return load_object.load(self._site, path, kind)

    def browse(self, path: str) -> list[FileInfo]:
        return self._site.browse(path)

    def create(self, target: Target) -> Sink:
        return writers.create(self._site, target)
