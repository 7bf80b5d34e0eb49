"""Lookup in archives that cannot be sought, gzipped or piped: their bytes are copied to a temporary file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable

from kio_client.core.errors import naming
from kio_server.engine.storage.files import Descriptor
from kio_server.engine.storage.sources import Slice, Source, Stream


class Spool(Source):
    """One nameless file for all of a table's archives, so that a thousand of them cost one descriptor."""

    name = "the temporary copy that lookups need (see TMPDIR)"

    def __init__(self) -> None:
        self.size = 0
        self._descriptor: Descriptor | None = None

    def append(self, data: bytes) -> None:
        with naming(self.name):
            if self._descriptor is None:
                with tempfile.TemporaryFile() as file:
                    self._descriptor = Descriptor(os.dup(file.fileno()))
            while data:
                written = os.pwrite(self._descriptor.number, data, self.size)
                self.size += written
                data = data[written:]

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        return [self._descriptor.read(*each) if self._descriptor else b"" for each in ranges]


class Tee(Stream):
    """A stream that leaves a copy of what is read in a spool."""

    def __init__(self, stream: Stream, spool: Spool) -> None:
        self.name = stream.name
        self._stream = stream
        self._spool = spool
        self._start = spool.size

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._spool.append(data)
        return data

    def close(self) -> None:
        self._stream.close()

    def copy(self) -> Source:
        """All that was read so far."""
        return Slice(self.name, self._spool, self._start, self._spool.size - self._start)
