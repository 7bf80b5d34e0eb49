"""Reads a few entries with none of the set-up of an EntryReader, which would cost more than they do.

It uses the scan kernels alone, on bytes in the page cache, so that an event loop may run it. A local table
has no event loop to hold up, so it also takes small files, which may mean a wait for the disk.
"""

from __future__ import annotations

from collections.abc import Sequence

from kio_client.core.backend import Detail
from kio_client.core.batch import MESSAGE_BYTES, Batch
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.entry_blocks import ReadSize
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.readers.small_files import read_small_file
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Source

Places = Sequence[tuple[Catalog, int]]


def cached_read(
    site: Site, decoder: Decoder, size: ReadSize, keys: Sequence[bytes], places: Places, permissive: bool
) -> Batch:
    """The first entries, up to one that needs a disk or a codec, or does not fit a message.

    It waits for no lock, and raises only if a file has changed.
    """
    if decoder.detail is not Detail.VALUES:
        # A permissive read must open each entry to tell whether it can be read, even for its key alone.
        return decoder.finish(
            Batch(keys=list(keys) if decoder.detail is Detail.KEYS and not permissive else [])
        )
    limits, may_wait = site.limits, decoder.settled and not site.gives_cursors
    budget = min(MESSAGE_BYTES, limits.max_entry_bytes, limits.max_inflight_bytes)
    batch, sources = Batch(), set()
    for key, (catalog, row) in zip(keys, places, strict=True):
        source, offset, room = catalog.stored_at(row)
        if source:
            taken = _take(batch, key, source, offset, min(room, budget), decoder, size)
            sources.add(source)
        elif may_wait and (value := read_small_file(catalog, row, key, decoder, limits)):
            batch.append(key, value)
            taken = len(value.data)
        else:
            break
        if not taken:
            break
        budget -= taken
    for source in sources:
        source.check()  # after the reads, so that a change during them is seen
    return decoder.finish(batch)


def _take(
    batch: Batch, key: bytes, source: Source, offset: int, room: int, decoder: Decoder, read_size: ReadSize
) -> int:
    """Adds one entry from the page cache. Returns the size of the read that holds it, or else 0."""
    size = read_size.guess(room) if room > 0 else 0
    while (view := source.read_cached(offset, size)) and decoder.form_of(view):
        if value := decoder.scan_value(view, source.size - offset, False):
            batch.append(key, value)
            read_size.note(len(value.data))
            return size
        if size >= room or len(view) < size:
            break
        size = min(2 * size, room)
    return 0
