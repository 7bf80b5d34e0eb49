"""Reads an entry that is a file of its own with one read: all of a small file, or the header of any.

Like a scan, it takes what is plainly in order, and declines anything else without an error: a pipe, gzip, a
file that is missing, changed or cut. The general reader then reads that entry, or says what is wrong with it.
"""

from __future__ import annotations

from kio_client.core.batch import BATCH_BYTES, Encoding, Packed
from kio_client.core.errors import KioError
from kio_client.values.audio import placed
from kio_server.engine.codecs import Incomplete, Window
from kio_server.engine.limits import Limits
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.objects import BOM, Decoder
from kio_server.engine.readers.windows import HEADER_BYTES
from kio_server.engine.storage.sources import GZIP_MAGIC, Source, StoreError


def read_small_file(
    catalog: Catalog, row: int, key: bytes, decoder: Decoder, limits: Limits
) -> Packed | None:
    """The entry's value, or None if the general reader has to read it."""
    try:
        if scan := decoder.scan_header:
            file = catalog.whole_file(row)
            return scan(file.read_once(HEADER_BYTES), file.size, True) if file else None
        if not (decoder.settled and decoder.reads_payloads and (file := catalog.whole_file(row))):
            return None
        value = _value(file, decoder, limits)
    except StoreError:
        raise
    except (KioError, Incomplete):
        return None
    if value and value.encoding == Encoding.AUDIO_FILE:
        return placed(value, f"{catalog.entry_place(row, key)}: {file.name}")
    return value


def _value(file: Source, decoder: Decoder, limits: Limits) -> Packed | None:
    if not 0 < file.size <= min(BATCH_BYTES, limits.max_entry_bytes, limits.max_inflight_bytes):
        return None
    data = file.read_once(file.size)
    if bytes(data[: len(BOM)]).startswith((GZIP_MAGIC, BOM)):
        return None
    value, length = decoder.whole(Window(memoryview(data), file.size, True, limits.max_entry_bytes))
    return value if length == file.size else None
