"""Whether a script's offset leads to another key of that script, as it does once the archive is rewritten.

An object's label is the key that stands before it in its archive. Nothing marks where a label begins: the
object before it may end in bytes that look like letters. So the bytes before an offset only raise a
suspicion, and a walk over the archive settles it.
"""

from __future__ import annotations

import re
from array import array
from bisect import bisect_left

from kio_client.core import cancellation
from kio_client.core.backend import Detail
from kio_client.kernels import Strings
from kio_server.engine.limits import Limits
from kio_server.engine.readers.archives import Archive
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.readers.windows import HEADER_BYTES, Windows
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sources import suppress_file_errors
from kio_server.engine.tables.index import Index

_REVERSED_WORD = re.compile(rb"[ \t]?([^\x00-\x20\x7f]*)")


def own_label(windows: Windows, offset: int, key: bytes) -> bytes:
    """The key and the blank after it, if they stand before the offset; otherwise nothing."""
    before = _before(windows, offset, len(key) + 1)
    if before[:-1] == key and before[-1] in b" \t":
        return before
    return key if before.endswith(key) else b""


class Labels:
    """Finds the labels in the archives that the scripts of one table name."""

    def __init__(self, index: Index, decoder: Decoder) -> None:
        self._index = index
        self._decoder = decoder
        self._walks: dict[tuple[Catalog, int], tuple[array[int], Strings]] = {}

    def other_key(self, catalog: Catalog, row: int, windows: Windows) -> bytes:
        """The label at a line's offset, if it is another line's key and this line was not made from that."""
        key, label = catalog.columns.keys[row], self._label(catalog, row, windows)
        if label == key or not (owner := self._index.locate(label)):
            return b""
        # Augmented copies and subsegments are often listed together with their originals.
        affixed = re.search(rb"(?<![^\W_])%b(?![^\W_])" % re.escape(label), key) if label in key else None
        derived = affixed or catalog.columns.range_ids[row] >= 0
        return b"" if derived and self._leads_to_itself(*owner, windows.limits) else label

    def _label(self, catalog: Catalog, row: int, windows: Windows) -> bytes:
        """May be left empty if it is no key of the table."""
        key, offset = catalog.columns.keys[row], catalog.columns.offsets.item(row)
        word = _REVERSED_WORD.match(_before(windows, offset, len(key) + HEADER_BYTES)[::-1])
        assert word
        letters = word[1][::-1]
        suspect = self._index.first_known([letters[start:] for start in range(len(letters))])
        if suspect in (key, b""):
            return suspect
        offsets, labels = self._walk(catalog, row, windows)
        place = bisect_left(offsets, offset)
        if place < len(offsets) and offsets[place] == offset:
            return labels[place]
        return key if letters.endswith(key) else suspect

    def _walk(self, catalog: Catalog, row: int, windows: Windows) -> tuple[array[int], Strings]:
        """The offsets and the labels of a line's archive, up to any damage."""
        source = catalog, catalog.columns.source_ids.item(row)
        if source not in self._walks:
            offsets, labels = array("q"), []
            decoder = Decoder(self._decoder.kind, Detail.SHAPES)
            for run in Archive(Windows(windows.source, windows.limits), decoder).runs(permissive=True):
                cancellation.check()
                offsets.extend(run.starts)
                labels.append(Strings.of(run.batch.keys))
            self._walks[source] = offsets, Strings.join(labels)
        return self._walks[source]

    def _leads_to_itself(self, catalog: Catalog, row: int, limits: Limits) -> bool:
        with suppress_file_errors():  # the error is reported when that line is inspected
            if catalog.columns.offsets[row] > 0:
                source = catalog.source(row, CachePolicy.NOTHING)
                if not isinstance(source, str):
                    return self._label(catalog, row, Windows(source, limits)) == catalog.columns.keys[row]
        return True


def _before(windows: Windows, offset: int, size: int) -> bytes:
    size = min(size, offset)
    held = windows.held(offset - size).view[:size]
    return bytes(held if len(held) == size else windows.source.read(offset - size, size))
