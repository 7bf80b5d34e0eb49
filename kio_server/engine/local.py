"""The engine, embedded: the client's backend for local paths. It is found through an entry point."""

from __future__ import annotations

from collections.abc import Callable, Generator

from kio_client.core.backend import Batches, Detail, FileInfo, Findings, Sink, TableRef, Target
from kio_client.core.batch import Batch
from kio_server.engine import singles, writers
from kio_server.engine.limits import LOCAL_LIMITS
from kio_server.engine.recordings import Recordings
from kio_server.engine.sites.local import LocalSite
from kio_server.engine.tables import Table

_recordings = Recordings(LOCAL_LIMITS)


class LocalBackend:
    def __init__(self, load_url: Callable[[str, str], Batch]) -> None:
        """`load_url(url, kind)` gets the objects that a local script names by URL."""
        self._site = LocalSite(load_url)

    def read(self, table: TableRef, detail: Detail = Detail.VALUES) -> Batches:
        return Table(self._site, table, _recordings).stream(detail)

    def open(self, table: TableRef, version: bytes = b"") -> Table:
        opened = Table(self._site, table, _recordings)
        opened.index()
        opened.require(version)
        return opened

    def inspect(self, table: TableRef, sums: bool) -> Generator[Findings, None, None]:
        yield from Table(self._site, table._replace(permissive=True), _recordings).inspect(sums)

    def load(self, path: str, kind: str) -> Batch:
        return singles.load(self._site, path, kind)

    def browse(self, path: str) -> list[FileInfo]:
        return self._site.browse(path)

    def create(self, target: Target) -> Sink:
        return writers.create(self._site, target)
