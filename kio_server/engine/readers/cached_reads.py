"""Reads a few entries with none of the set-up of an EntryReader, which would cost more than they do.

On a server it uses the scan kernels alone, on bytes in the page cache, so that the event loop may run it. A
local table has no event loop to hold up, so it may wait for the disk, and takes small files too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kio_client.core.backend import Detail
from kio_client.core.batch import MESSAGE_BYTES, Batch, Buffer, Packed
from kio_server.engine.codecs.kernels import dispatch
from kio_server.engine.codecs.markers import marker_in
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.entry_blocks import ReadSize
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.readers.small_files import read_small_file
from kio_server.engine.storage.sites.base import Site

Places = Sequence[tuple[Catalog, int]]


def cached_read(
    site: Site, decoder: Decoder, size: ReadSize, keys: Sequence[bytes], places: Places, permissive: bool
) -> Batch:
    """The first entries, up to one that it cannot take or that does not fit a message.

    It waits for no lock. If it raises, an ordinary read says what is wrong.
    """
    if decoder.detail is not Detail.VALUES:
        # A permissive read must open each entry to tell whether it can be read, even for its key alone.
        lists_keys = decoder.detail is Detail.KEYS and not permissive
        return decoder.finish(Batch(keys=list(keys) if lists_keys else []))
    limits, may_wait = site.limits, not site.gives_cursors
    budget = min(MESSAGE_BYTES, limits.max_entry_bytes, limits.max_inflight_bytes)
    batch, unchecked = Batch(), set()
    for key, (catalog, row) in zip(keys, places, strict=True):
        file, offset, room = catalog.stored_at(row)
        if file and not may_wait:
            value, used = _scanned(file.read_cached, offset, file.size, min(room, budget), decoder, size)
            unchecked.add(file)
        elif file and file.seekable():
            value, used = _scanned(file.read, offset, file.size, min(room, budget), decoder, size)
        else:
            value = read_small_file(catalog, row, key, decoder, limits) if may_wait else None
            used = len(value.data) if value else 0
        if not value:
            break
        batch.append(key, value)
        budget -= used
    for file in unchecked:
        file.check()  # after the reads, so that a change during them is seen
    return decoder.finish(batch)


def _scanned(
    read: Callable[[int, int], Buffer | None],
    offset: int,
    end: int,
    room: int,
    decoder: Decoder,
    read_size: ReadSize,
) -> tuple[Packed | None, int]:
    """The value at `offset` of a file of `end` bytes, if a scan takes it, and the size of the last read."""
    size = read_size.guess(room) if room > 0 else 0
    while (view := read(offset, size)) and decoder.form_of(view):
        if value := decoder.scan_value(view, end - offset, False):
            read_size.note(len(value.data))
            return value, size
        may_be_cut = dispatch.compiled() and marker_in(memoryview(view))  # rather than of no use to a scan
        if size >= room or len(view) < size or not may_be_cut:
            break
        size = min(2 * size, room)
    return None, size
