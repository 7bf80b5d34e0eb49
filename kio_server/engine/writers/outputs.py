"""What every output does alike: gzip, gathered writes, and errors that name it."""

from __future__ import annotations

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from kio_client.core.batch import Buffer
from kio_client.core.errors import naming
from kio_server.engine.storage.streams import GZIP_FRAMING

_MOST_PIECES = 1024
"""IOV_MAX."""
_SMALL_PIECE = 1024
"""Below this mean size, joining the pieces costs less than handing them over one by one."""


class Output(ABC):
    """Bytes on their way to one wxfilename. After an error, only `close` may be called."""

    def __init__(self, name: str, gzipped: bool = False) -> None:
        self.name = name
        self._gzipped = gzipped
        self._deflater = _gzip_member() if gzipped else None

    def write(self, pieces: Sequence[Buffer]) -> None:
        if pieces and self._gzipped:
            self._deflater = self._deflater or _gzip_member()
            pieces = [self._deflater.compress(b"".join(pieces))]
        if pieces:
            with naming(self.name):
                self._write(pieces)

    def seal(self) -> None:
        """Makes what is written whole and durable, so that publishing it needs no more room."""
        with naming(self.name):
            # Gzip members may lie end to end, so the next write simply starts another.
            if self._deflater:
                self._write([self._deflater.flush()])
                self._deflater = None
            self._sync()

    def publish(self, final: bool) -> None:
        """Shows what is sealed. Nothing is written after a `final` call."""
        with naming(self.name):
            self._publish(final)

    @abstractmethod
    def close(self) -> None:
        """Drops what is not published. Never raises, and may be repeated."""

    @abstractmethod
    def _write(self, pieces: Sequence[Buffer]) -> None: ...

    def _sync(self) -> None:  # noqa: B027
        """A pipe has nothing to make durable."""

    def _publish(self, final: bool) -> None:  # noqa: B027
        """The reader of a descriptor has every byte already."""


def write_all(number: int, pieces: Sequence[Buffer], wait: Callable[[], None] | None = None) -> None:
    """`wait` returns when a descriptor that does not block has room again."""
    for first in range(0, len(pieces), _MOST_PIECES):
        group = list(pieces[first : first + _MOST_PIECES])
        left = sum(map(len, group))
        if left < _SMALL_PIECE * len(group):
            group = [b"".join(group)]
        while left:
            try:
                done = os.writev(number, group)
            except BlockingIOError:
                if wait is None:
                    raise
                wait()
                continue
            if left := left - done:
                group = _after(group, done)


def _gzip_member() -> zlib._Compress:
    return zlib.compressobj(wbits=GZIP_FRAMING)


def _after(pieces: list[Buffer], size: int) -> list[Buffer]:
    whole = 0
    while size >= len(pieces[whole]):
        size -= len(pieces[whole])
        whole += 1
    return [memoryview(pieces[whole])[size:], *pieces[whole + 1 :]]
