"""Writing a new table from values in memory, until it is on the disk."""

from __future__ import annotations

import copy
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import kio_client as kio
from benchmarks.contenders.base import KIO, Job, Sample, TableContender
from benchmarks.servers import Server
from benchmarks.tables import Entries, Table


class ClassWrite(TableContender):
    """A writer class. `form` is "ark" or "ark,scp". A job gives the seconds that its writing took."""

    @property
    def _output(self) -> Table:
        return replace(self.table, folder=self.table.folder.with_name(f"written-by-{self.name}"))

    @contextmanager
    def serve(self) -> Iterator[Server]:
        try:
            yield Server()
        finally:
            shutil.rmtree(self._output.folder, ignore_errors=True)

    def prepare(self, server: Server) -> Job:
        originals = list(self._originals())

        def write() -> Entries:
            # The library's GaussPostWriter changes the lists that it is given.
            entries = copy.deepcopy(originals) if self.table.kind == "gauss_post" else originals
            self._output.clear()
            self._output.sync()
            started = time.perf_counter()
            self._write(entries)
            self._settle()
            return [("seconds", time.perf_counter() - started)]

        return write

    def sample(self, job: Job, server: Server) -> Sample:
        return dict(job())

    def delivered(self, server: Server) -> Entries:
        self.prepare(server)()
        return self._contents(self._output)

    def expected(self) -> Entries:
        return self._contents(self.table)

    def _write(self, entries: Entries) -> None:
        self._output.write(self.module, entries, self.form)

    def _originals(self) -> Entries:
        return self.table.originals(self.module)

    def _settle(self) -> None:
        if self.name != KIO:  # whose `close` syncs
            self._output.sync()

    def _contents(self, table: Table) -> Entries:
        with table.path("ark").open("rb") as archive:
            while block := archive.read(1 << 20):
                yield f"the archive up to byte {archive.tell()}", block
        if "scp" in self.form:
            yield "the script", table.path("scp").read_text().replace(str(table.folder), "")


class Create(ClassWrite):
    def _write(self, entries: Entries) -> None:
        compression = kio.CompressionMethod.kAutomaticMethod if self.table.compressed else None
        wspecifier = f"ark,scp:{self._output.path('ark')},{self._output.path('scp')}"
        with kio.create(wspecifier, "float_matrix", compression=compression) as writer:
            for key, value in entries:
                writer[key] = value


@dataclass(frozen=True, kw_only=True)
class KaldiioWrite(ClassWrite):
    name: str = "kaldiio"

    def exact(self) -> bool:
        return not self.table.compressed

    def _write(self, entries: Entries) -> None:
        import kaldiio

        method = 1 if self.table.compressed else None
        ark, scp = str(self._output.path("ark")), str(self._output.path("scp"))
        kaldiio.save_ark(ark, dict(entries), scp, compression_method=method)

    def _contents(self, table: Table) -> Entries:
        return table.read()
