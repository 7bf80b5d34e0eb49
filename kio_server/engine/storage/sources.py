"""All that the rest of the engine knows about where bytes come from.

An Input is a Source, which reads ranges at one version, or a Stream, which reads once and in order. A new
kind of storage is a Source with `read_ranges` and `check`; the other methods have defaults.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from kio_client.core.batch import BATCH_BYTES, Buffer
from kio_client.core.errors import ChangedError, KioError, StorageError
from kio_server.engine.storage.parallel import Started

GZIP_MAGIC = b"\x1f\x8b"
_MOST_BLOCKS_AHEAD = 8


class StoreError(StorageError):
    """An object store failed. That says nothing about the file, so it never counts as a missing one."""


@contextmanager
def suppress_file_errors() -> Iterator[None]:
    """Suppresses any KioError but a StoreError."""
    try:
        yield
    except StoreError:
        raise
    except KioError:
        pass


class Status(NamedTuple):
    """What a path leads to, found without opening it."""

    is_folder: bool
    size: int
    stamp: Hashable


class Input(ABC):
    """What a filename opens."""

    name: str
    """As the user or the script wrote it."""
    path: bytes = b""
    """Where the site found it. Empty if it is not stored under a name."""
    bucket = ""
    """Set if it lies in an object store. Reads should then overlap, and stamps hold on every machine."""
    answers_from_memory = True
    """Whether `check` is sure not to wait for another machine."""

    def check(self) -> None:  # noqa: B027 (what nobody else can reach cannot change)
        """Raises ChangedError if the input is no longer the version that was opened."""

    def seekable(self) -> Source | None:
        """The content for reading at any offset. None for a stream or gzip, which must be read in order."""
        return None

    @abstractmethod
    def stream(self) -> Stream:
        """The stored bytes in order. `streams.expanded` also undoes gzip."""


class Stream(Input):
    """Bytes that can be read only once, and in order."""

    @abstractmethod
    def read(self, size: int) -> bytes:
        """From one byte to `size`. Empty means that the input ended well; any other end raises."""

    def close(self) -> None:
        """Never raises, and may be repeated."""

    def stream(self) -> Stream:
        return self


class Source(Input):
    """One version of some bytes. It has no position, so threads and forked children may share it."""

    size: int
    stamp: Hashable = None
    """Tells stored files apart, and the versions of each. Its repr goes into the version of a table."""
    _gzipped: bool | None = None

    @abstractmethod
    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> Sequence[Buffer]:
        """The bytes of each (offset, size), cut at the end of the source.

        Raises ChangedError rather than return bytes of another version. A store may merge the ranges, or
        fetch them in parallel.
        """

    def read(self, offset: int, size: int) -> Buffer:
        return self.read_ranges(((offset, size),))[0] if size > 0 and offset < self.size else b""

    def read_ahead(self, offset: int, needed: int, wanted: int) -> Buffer:
        """As `read` of `wanted` bytes, but the result may end anywhere after the first `needed`."""
        return self.read(offset, wanted)

    def read_once(self, size: int) -> Buffer:
        """As `read` from the start, if no other read is likely to follow."""
        return self.read(0, size)

    def read_cached(self, offset: int, size: int) -> memoryview | None:
        """The start of the range, as far as it is in memory. It is valid only if `check` then passes."""
        return None

    def seekable(self) -> Source | None:
        if self._gzipped is None:
            self._gzipped = self.read(0, len(GZIP_MAGIC)) == GZIP_MAGIC
        return None if self._gzipped else self

    def stream(self) -> Stream:
        return _SourceStream(self.in_order())

    def in_order(self) -> Source:
        """The same bytes, for one thread that reads them from front to back."""
        return _ReadingAhead(self) if self.bucket else self

    def pieces(self, start: int = 0) -> Iterator[Buffer]:
        """The bytes from `start` to the end, BATCH_BYTES at a time."""
        source = self.in_order()
        return (source.read(offset, BATCH_BYTES) for offset in range(start, self.size, BATCH_BYTES))

    def written_after(self, time_ns: int) -> bool:
        """Whether this version came to be under its name after this time of day."""
        return False

    def changed(self) -> ChangedError:
        return ChangedError(f"{self.name} changed after the table was opened. Open the table again")


class Slice(Source):
    """A range of a source, as a source of its own."""

    def __init__(self, name: str, whole: Source, start: int, size: int) -> None:
        self.name = name
        self.size = size
        self.answers_from_memory = whole.answers_from_memory
        self.bucket = whole.bucket
        self._whole = whole
        self._start = start

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> Sequence[Buffer]:
        return self._whole.read_ranges(
            (self._start + offset, max(min(size, self.size - offset), 0)) for offset, size in ranges
        )

    def check(self) -> None:
        self._whole.check()


class _ReadingAhead(Slice):
    """Fetches the blocks that follow a read. It fetches more of them the longer the reads stay in order."""

    def __init__(self, whole: Source) -> None:
        super().__init__(whole.name, whole, 0, whole.size)
        self._blocks: dict[int, Started[Buffer] | Buffer] = {}
        self._in_order = 0
        """How many blocks were used since the last jump."""

    def read(self, offset: int, size: int) -> Buffer:
        return self.read_ahead(offset, size, size)

    def read_ahead(self, offset: int, needed: int, wanted: int) -> Buffer:
        stop = min(offset + wanted, self.size)
        numbers = range(offset // BATCH_BYTES, -(-stop // BATCH_BYTES))
        if offset < stop and len(numbers) <= _MOST_BLOCKS_AHEAD:
            self._start_blocks(numbers)
            with suppress_file_errors():  # the fault may lie outside the bytes that are needed
                return b"".join([self._part(number, offset, stop) for number in numbers])
            self._blocks.clear()
        return self._whole.read_ahead(offset, needed, wanted)

    def _start_blocks(self, numbers: range) -> None:
        if numbers.start not in self._blocks:
            self._in_order = 0
        stop = min(
            numbers.stop + min(2 * self._in_order + 1, _MOST_BLOCKS_AHEAD), -(-self.size // BATCH_BYTES)
        )
        self._blocks = {
            number: self._blocks.get(number)
            or Started(partial(self._whole.read, number * BATCH_BYTES, BATCH_BYTES))
            for number in range(numbers.start, stop)
        }

    def _part(self, number: int, offset: int, stop: int) -> memoryview:
        block, start = self._blocks[number], number * BATCH_BYTES
        if isinstance(block, Started):
            block = self._blocks[number] = block.result()
            self._in_order += 1
        return memoryview(block)[max(offset - start, 0) : stop - start]


class _SourceStream(Stream):
    def __init__(self, source: Source) -> None:
        self.name = source.name
        self._source = source
        self._offset = 0

    def read(self, size: int) -> bytes:
        data = bytes(self._source.read(self._offset, size))
        self._offset += len(data)
        return data
