"""The short way to a few entries: those that are whole, plain and in the page cache.

It waits for no disk and no lock, so a server's event loop may take it. It reports nothing either: it stops at
whatever is slow or amiss, and leaves that to an EntryReader.
"""

from __future__ import annotations

from collections.abc import Iterable

from kio_client.core.backend import Detail
from kio_client.core.batch import MESSAGE_BYTES, Batch
from kio_server.engine.codecs import kernels
from kio_server.engine.limits import Limits
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.storage.sources import Source

_PAGE = 4096


class AtHand:
    """For one table. Threads may share it."""

    def __init__(self, kind: str, limits: Limits) -> None:
        self._kind = kind
        self._budget = min(MESSAGE_BYTES, limits.max_entry_bytes, limits.max_inflight_bytes)
        self._first_read = _PAGE
        """Follows the larger entries of late. No file says how long one is, and a script may leave gaps."""

    def read(self, keys: Iterable[bytes], places: Iterable[tuple[Catalog, int]]) -> Batch:
        """The first of these entries, as many as a message's worth of reads gives. Raises ChangedError."""
        decoder, batch = Decoder(self._kind, Detail.VALUES), Batch()
        files: set[Source] = set()
        budget = self._budget
        for key, (catalog, row) in zip(keys, places, strict=False):
            file, offset, room = catalog.stored_at(row)
            if not (file and (held := self._take(decoder, batch, file, offset, min(room, budget)))):
                break
            batch.keys.append(key)
            budget -= held
            files.add(file)
        for file in files:
            file.check()  # after the reads, so that a change during them is seen
        return decoder.finish(batch)

    def _take(self, decoder: Decoder, batch: Batch, file: Source, offset: int, room: int) -> int:
        """Returns the size of the read that holds the entry, or 0 if it is not at hand."""
        size = min(self._first_read, room)
        while (view := file.read_cached(offset, size)) and (form := decoder.form_of(view)):
            final = offset + len(view) == file.size
            encodings, rows, cols, data = kernels.scan_objects(view, (0,), form, final)
            if data:
                batch.encodings += encodings
                batch.rows += rows
                batch.cols += cols
                batch.data += data
                self._first_read = max(_PAGE + len(data[0]) * 3 // 2, self._first_read * 15 // 16)
                return size
            if size == room or len(view) < size:
                break
            size = min(2 * size, room)
        return 0
