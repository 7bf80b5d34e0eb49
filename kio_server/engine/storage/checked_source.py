"""A source that compares every block it reads with the checksum that a stored index has for it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from xxhash import xxh3_64_digest, xxh3_128_digest

from kio_client.core.batch import Buffer
from kio_client.core.errors import ChangedError, MissingFileError, StorageError
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.sources import Source

BLOCK_BYTES = 16 << 10
"""A read grows to whole blocks, so they are small. Smaller ones would cost more to hash and to store."""
SUM_BYTES = 8
_MOST_REOPENINGS = 8

faults: Counter[str] = Counter()
"""How many reads in this process met a "block" or a whole "file" that differs from its index."""

_log = logging.getLogger("kio")


class FileSums(NamedTuple):
    """What an index records of one file."""

    size: int
    gzipped: bool
    sums: bytes

    @classmethod
    def of(cls, file: Source, on_read: Callable[[int], object] = lambda _: None) -> FileSums:
        """Reads the whole file, and tells `on_read` the size of each piece."""
        sums = []
        for piece in file.pieces():
            sums.append(_block_sums(memoryview(piece)))
            on_read(len(piece))
        return cls(file.size, file.seekable() is None, b"".join(sums))


def mismatch(part: str, cause: str) -> StorageError:
    """Logs and counts a fault. Every client takes a StorageError to another replica, and `p` skips none."""
    faults[part] += 1
    error = StorageError(
        f"{cause}. Restore the data. If the change was meant, run `kio index` again on the data node, for "
        "this table or its data dir, or remove the table's index from the folder .kio"
    )
    _log.warning("%s", error)
    return error


class CheckedSource(Source):
    """Its version is its content. The file may be touched, or replaced by a faithful copy, at any time."""

    def __init__(self, file: Source, recorded: FileSums, find: Callable[[], Source | None]) -> None:
        """`find` returns the file that has the same name now."""
        self.name, self.path, self.bucket = file.name, file.path, file.bucket
        self.size, self._gzipped, self._sums = recorded
        self.stamp = xxh3_128_digest(self._sums)
        self._find = find
        self._file = file
        self._is_open = False
        self._require_size(file)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[Buffer]:
        def read(span: tuple[int, int]) -> Buffer:
            return self.read_ahead(span[0], span[1], span[1])

        return list(overlapped(read, ranges) if self.bucket else map(read, ranges))

    def read_ahead(self, offset: int, needed: int, wanted: int) -> Buffer:
        """A bad block after the needed bytes only shortens the result, so it fails no other entry."""
        if wanted <= 0 or offset >= self.size:
            return b""
        start, size = _whole_blocks(offset, wanted)
        good = self._good_part(start, self._read(start, size))
        if (end := start + len(good)) < min(offset + needed, self.size):
            last = min(end + BLOCK_BYTES, self.size) - 1
            raise mismatch("block", f"{self.name}: bytes {end} to {last} do not match the index's checksum")
        return good[offset - start :][:wanted]

    def read_cached(self, offset: int, size: int) -> memoryview | None:
        start, whole = _whole_blocks(offset, size)
        view = self._file.read_cached(start, whole) if size > 0 else None
        return view and self._good_part(start, view)[offset - start :][:size]

    def check_all(self) -> None:
        """For a file that another program is about to read."""
        for _ in self.pieces():
            pass

    def _good_part(self, start: int, data: memoryview) -> memoryview:
        """The blocks of `data`, which lies at `start`, up to the first that does not match."""
        found = _block_sums(data)
        first = start // BLOCK_BYTES * SUM_BYTES
        if self._sums.startswith(found, first):
            return data
        same = 0
        while self._sums.startswith(found[same : same + SUM_BYTES], first + same):
            same += SUM_BYTES
        return data[: same // SUM_BYTES * BLOCK_BYTES]

    def _read(self, start: int, size: int) -> memoryview:
        for _ in range(_MOST_REOPENINGS):
            try:
                if not (self._is_open or self.bucket):
                    self._file.seekable()  # a file gives cached reads only after this
                    self._is_open = True
                return memoryview(self._file.read(start, size))
            except ChangedError:
                self._reopen()
        raise mismatch("file", f"{self.name} keeps changing while it is read")

    def _reopen(self) -> None:
        try:
            file = self._find()
        except MissingFileError:
            file = None
        if file is None:
            raise missing(self.name)
        self._require_size(file)
        self._file, self._is_open = file, False

    def _require_size(self, file: Source) -> None:
        if file.size != self.size:
            raise mismatch("file", f"{self.name} has {file.size:,} bytes, but the index has {self.size:,}")


def missing(name: str) -> StorageError:
    return mismatch("file", f"{name} is in the index, but there is no such file")


def _whole_blocks(offset: int, size: int) -> tuple[int, int]:
    """The start and the size of the blocks that hold a range."""
    start = offset - offset % BLOCK_BYTES
    return start, -((start - offset - size) // BLOCK_BYTES) * BLOCK_BYTES


def _block_sums(data: memoryview) -> bytes:
    return b"".join([xxh3_64_digest(data[i : i + BLOCK_BYTES]) for i in range(0, len(data), BLOCK_BYTES)])
