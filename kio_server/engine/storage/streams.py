"""Inputs that can be read only once and in order: stdin, FIFOs, gzip. `commands` adds pipes."""

from __future__ import annotations

import os
import select
import zlib

from kio_client.core import cancellation
from kio_client.core.errors import DataError, UsageError, naming
from kio_server.engine.limits import Limits
from kio_server.engine.storage.files import Descriptor
from kio_server.engine.storage.sources import GZIP_MAGIC, Input, Stream

GZIP_FRAMING = 16 + zlib.MAX_WBITS
_COMPRESSED_READ = 1 << 18


class DescriptorStream(Stream):
    """Reads stdin, a FIFO or a device, and owns the descriptor."""

    def __init__(self, name: str, number: int) -> None:
        self.name = name
        self._descriptor: Descriptor | None = Descriptor(number)
        self._pid = os.getpid()

    def read(self, size: int) -> bytes:
        if os.getpid() != self._pid or self._descriptor is None:
            raise UsageError(f"{self.name} can be read only once, and only by the process that opened it")
        with naming(self.name):
            wait_for(self._descriptor.number, select.POLLIN)
            return os.read(self._descriptor.number, size)

    def close(self) -> None:
        self._descriptor = None


def wait_for(number: int, event: int) -> None:
    """Returns once the descriptor is ready for the `select.POLL*` event. The wait can be abandoned."""
    poll = select.poll()
    poll.register(number, event)
    while not poll.poll(100):
        cancellation.check()


def expanded(source: Input, limits: Limits) -> Stream:
    """The input's bytes in order, expanded if they are gzipped. No key or object starts with gzip's magic.

    Its DataErrors and LimitErrors give the cause alone. The caller adds the place.
    """
    return _Expanded(source.stream(), limits)


class _Expanded(Stream):
    def __init__(self, stream: Stream, limits: Limits) -> None:
        self.name = stream.name
        self._stream = stream
        self._limits = limits
        self._pending = b""
        self._gzipped: bool | None = None
        self._inflater = zlib.decompressobj(GZIP_FRAMING)
        self._total = 0

    def read(self, size: int) -> bytes:
        if self._gzipped is None:
            self._pending = self._stream.read(_COMPRESSED_READ)
            if self._pending == GZIP_MAGIC[:1]:
                self._pending += self._stream.read(_COMPRESSED_READ)
            self._gzipped = self._pending.startswith(GZIP_MAGIC)
            if not self._pending:
                return b""
        if self._gzipped:
            return self._inflate(size)
        data, self._pending = self._pending[:size], self._pending[size:]
        return data or self._stream.read(size)

    def close(self) -> None:
        self._stream.close()

    def _inflate(self, size: int) -> bytes:
        while True:
            compressed = self._pending or self._stream.read(_COMPRESSED_READ)
            if self._inflater.eof:
                if not compressed:
                    return b""
                # Gzip files may be joined end to end, and padded with zeros.
                self._pending = compressed.lstrip(b"\0")
                if self._pending:
                    self._inflater = zlib.decompressobj(GZIP_FRAMING)
                continue
            try:
                data = self._inflater.decompress(compressed, size)
            except zlib.error as error:
                raise DataError(f"the gzip data is damaged ({error})") from None
            inflater = self._inflater
            self._pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if data:
                self._total += len(data)
                self._limits.enforce("max_expanded_bytes", self._total, "the expanded size")
                return data
            if not compressed and not inflater.eof:
                raise DataError("the gzip data ends too soon. Was the copy interrupted?")
