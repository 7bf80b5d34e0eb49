"""Reads entries that lie far apart, with one read for each entry and one check for each file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from kio_client.core.batch import Batch
from kio_server.engine.readers.objects import ObjectScan
from kio_server.engine.storage.sources import Source

Span = tuple[Source, int, int]
"""A file, the offset of an object in it, and how much to read there."""


def read_scattered(keys: Sequence[bytes], spans: Sequence[Span], scan: ObjectScan) -> Batch:
    """The first entries, up to one that `scan` declines. Raises as a read of the files does."""
    ranges: defaultdict[Source, list[tuple[int, int]]] = defaultdict(list)
    for file, offset, size in spans:
        ranges[file].append((offset, size))
    pieces = {file: iter(file.read_ranges(some)) for file, some in ranges.items()}
    batch = Batch()
    for key, (file, offset, _) in zip(keys, spans, strict=True):
        if not (value := scan(next(pieces[file]), file.size - offset, False)):
            break
        batch.append(key, value)
    return batch
