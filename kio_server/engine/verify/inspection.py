"""Reading every entry of a table in full, to say what is wrong with each. A fault never ends the reading.

Whatever takes several entries to see, such as a repeated key, is the caller's to find. So an inspection has
no state, and can go on from any entry.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack

import numpy as np

from kio_client.core.backend import Detail, Finding, Findings
from kio_client.core.batch import Buffer, Packed
from kio_client.core.errors import (
    ChangedError,
    DataError,
    KioError,
    StorageError,
    UnavailableError,
    UsageError,
)
from kio_server.engine.readers.archives import Archive
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.entries import BLOCK_ROWS, Entry, EntryReader
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.readers.windows import Windows, windows_in_order
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import StoreError, suppress_file_errors
from kio_server.engine.tables.index import FULL_KINDS, PROBED_ROWS, Index
from kio_server.engine.tables.pinned_table import PinnedTable
from kio_server.engine.tables.stored_index import find_index, load_index
from kio_server.engine.verify.checksums import summed_bytes
from kio_server.engine.verify.findings import examined
from kio_server.engine.verify.stale_offsets import Labels, own_label

Reports = Iterator[tuple[Findings, int | None]]
"""Findings, each with where in the file to go on after them; None if damage hides the rest."""

_MOST_FINDINGS = 256
"""With the longest keys and errors, this many still fit in a message."""
_MOST_SECONDS = 0.2
"""Findings are gathered for no longer than this, so that slow entries show progress."""


def inspect(table: PinnedTable, sums: bool, cursor: bytes = b"") -> Generator[Findings, None, None]:
    """What is found of every entry. The table must be permissive."""
    inspection = _Inspection(table.ref.kind, sums)
    if not (cursor or table.stored) and (index_file := find_index(table.site, table.ref.path)):
        try:
            load_index(table.site, table.ref, index_file)
        except DataError as fault:
            yield Findings("", index_file.name, [Finding(b"", error=fault)], cursor=table.cursor_at(0, 0))
    with table.noting_changes():
        for number, file, start in table.files_from(cursor):
            with ExitStack() as stack:
                if table.ref.container == "ark":
                    windows = stack.enter_context(windows_in_order(table.files.open(file), table.site.limits))
                    reports = inspection.of_archive(windows, start or file.filename.offset or 0)
                else:
                    index = table.index()
                    reports = inspection.of_script(table.site, index, index.catalogs[number], start)
                for findings, end in reports:
                    yield findings._replace(cursor=table.cursor_at(number, end))


class _Inspection:
    """Serves one call. With no kind given, the first entry that shows its kind settles it."""

    def __init__(self, kind: str, sums: bool) -> None:
        self._decoder = Decoder(FULL_KINDS.get(kind, kind), Detail.DECODED)
        self._sums = sums

    def of_archive(self, windows: Windows, offset: int) -> Reports:
        found: list[Finding] = []
        ends: list[int] = []

        def on_entry(key: bytes, blank: bytes, start: int, stored: Buffer, value: Packed) -> None:
            found.append(examined(key, start, value, (key, blank, stored) if self._sums else None))
            ends.append(start + len(stored))

        for run in Archive(windows, self._decoder, offset, on_entry).runs(permissive=True):
            for first in range(0, len(found), _MOST_FINDINGS):
                some = found[first : first + _MOST_FINDINGS]
                yield self._findings(windows.name, some), ends[first + len(some) - 1]
            found.clear()
            ends.clear()
            for key, error in run.batch.skipped:
                yield self._findings(windows.name, [Finding(key, error=error)]), None

    def of_script(self, site: Site, index: Index, catalog: Catalog, first: int) -> Reports:
        reader = EntryReader(site, self._decoder, True, CachePolicy.NOTHING)
        labels = Labels(index, self._decoder)
        last_end = None

        def finding_of(row: int, entry: Entry | KioError) -> Finding:
            nonlocal last_end
            key, line = catalog.columns.keys[row], catalog.columns.lines.item(row)
            if isinstance(entry, KioError):
                return Finding(key, line, entry)
            windows, offset = entry.windows, catalog.columns.offsets.item(row)
            try:
                label = own_label(windows, offset, key) if windows and offset > 0 else b""
                summed = summed_bytes(site, catalog, row, label, entry) if self._sums else None
                finding = examined(key, line, entry.value, summed)
            except StoreError:
                raise
            except StorageError as error:  # the label, or the rest of the file, lies in a bad block
                return Finding(key, line, catalog.located(error, row))
            # A label that begins where the last object ended is beyond doubt.
            if windows and offset > 0 and not (label and last_end == (windows, offset - len(label))):
                with suppress_file_errors():  # damage elsewhere in the archive is not this entry's fault
                    finding = finding._replace(other_key=labels.other_key(catalog, row, windows))
            last_end = windows, offset + entry.length
            return finding

        found: list[Finding] = []
        since = time.monotonic()
        for row, entry in enumerate(self._entries(reader, catalog, first), first):
            found.append(finding_of(row, entry))
            if (
                len(found) == _MOST_FINDINGS
                or row + 1 == len(catalog)
                or time.monotonic() > since + _MOST_SECONDS
            ):
                catalog.check()
                yield self._findings(catalog.origin.name, found)._replace(total=len(index)), row + 1
                found, since = [], time.monotonic()

    def _entries(self, reader: EntryReader, catalog: Catalog, first: int) -> Iterator[Entry | KioError]:
        def read(start: int, count: int) -> Iterator[Entry | KioError]:
            return reader.each(catalog, np.arange(start, min(start + count, len(catalog))))

        for start in range(first, len(catalog), BLOCK_ROWS):
            for row, entry in enumerate(read(start, BLOCK_ROWS), start):
                if isinstance(entry, UsageError) and not self._decoder.settled:
                    # Either the table's kind has to be given, or this entry is too damaged to show it.
                    if not any(self._decoder.settled for _ in read(row + 1, PROBED_ROWS)):
                        raise entry
                    entry = next(read(row, 1))
                if isinstance(entry, ChangedError | UnavailableError):
                    raise entry
                yield entry

    def _findings(self, file: str, entries: list[Finding]) -> Findings:
        return Findings(self._decoder.kind if self._decoder.settled else "", file, entries)
