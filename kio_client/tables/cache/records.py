"""The two files of a cached table, which any number of processes read and write with no lock.

A writer appends records to `entries`, and only then points slots of the hash table in `slots` at them. A
reader believes nothing that it finds in either file until a checksum, seeded with the entry's name, agrees.
So a race, a kill or a power cut can lose an entry, but cannot give a wrong one.
"""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_digest, xxh3_128_digest

from kio_client.core.batch import Buffer, Packed
from kio_client.core.errors import StorageError, naming
from kio_client.tables.cache.folders import ENTRIES, SLOTS
from kio_client.values.audio_formats import FileBytes

BLOCK = 128 << 10
"""Each block of data has a checksum, so that a crop of a long recording reads little more than itself."""

_SUM = 8
_HEADER = struct.Struct("<23sBqqQ")
"""The kind, the encoding, rows, cols, and the size of the data."""
_SLOT = struct.Struct("<8sQQ")
"""The first half of the name, the offset of the record, and the size of its data."""
_BUCKET = 8 * _SLOT.size
_FREE, _DROPPED = bytes(8), b"\xff" * 8
_MOST_FIRST_BUCKETS = 1 << 16


class DamagedRecordError(StorageError):
    def __init__(self) -> None:
        super().__init__("an entry does not match its checksum")


class Record(NamedTuple):
    kind: str
    encoding: int
    rows: int
    cols: int
    data: FileBytes


def record_name(description: bytes) -> bytes:
    return xxh3_128_digest(description)


def record_size(value: Packed) -> int:
    return _data_start(len(value.data)) + len(value.data)


class RecordFiles:
    """One thread's descriptors, for one fetch. Every method may raise OSError."""

    def __init__(self, folder: int, entry_count: int) -> None:
        self._first_buckets = min(16 + entry_count // 2, _MOST_FIRST_BUCKETS)
        self._entries = os.open(ENTRIES, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW, dir_fd=folder)
        try:
            self._slots = os.open(SLOTS, os.O_RDWR | os.O_NOFOLLOW, dir_fd=folder)
        except OSError:
            os.close(self._entries)
            raise
        self._known_size = 0

    def close(self) -> None:
        os.close(self._entries)
        os.close(self._slots)

    def read(self, name: bytes, lazily: bool) -> Record | None:
        """None if it is absent. With `lazily`, the data of a long record is read only when it is sliced."""
        _, place = self._find(name)
        if place is None:
            return None
        offset, size = place
        start = _data_start(size)
        if offset + start + size > self._known_size:
            self._known_size = os.fstat(self._entries).st_size
            if offset + start + size > self._known_size:
                raise DamagedRecordError
        wanted = start + (min(size, BLOCK) if lazily else size)
        view = memoryview(os.pread(self._entries, wanted, offset))
        if len(view) < wanted or xxh3_64_digest(view[_SUM : start + BLOCK], _seed(name)) != view[:_SUM]:
            raise DamagedRecordError
        kind, encoding, rows, cols, stated_size = _HEADER.unpack_from(view, _SUM)
        if stated_size != size:
            raise DamagedRecordError
        data: FileBytes = view[start:]
        if size > BLOCK:
            sums = view[_SUM + _HEADER.size : start]
            if lazily:
                data = _LazyBlocks(self._entries, offset + start, size, view[start:], sums)
            elif _later_sums(view[start:]) != sums:
                raise DamagedRecordError
        return Record(kind.rstrip(b"\0").decode(), encoding, rows, cols, data)

    def has(self, name: bytes) -> bool:
        return self._find(name)[1] is not None

    def drop(self, name: bytes) -> None:
        """Makes a record absent. Its slot stays taken, since a search ends at the first free one."""
        position, place = self._find(name)
        if place is not None:
            os.pwrite(self._slots, _DROPPED, position)

    def append(self, kind: str, values: Sequence[tuple[bytes, Packed]]) -> None:
        records = b"".join(piece for name, value in values for piece in _pieces(name, kind, value))
        # One write to a file in append mode is not interleaved with another process's.
        if os.write(self._entries, records) < len(records):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        offset = os.lseek(self._entries, 0, os.SEEK_CUR) - len(records)
        for name, value in values:
            os.pwrite(self._slots, _SLOT.pack(name[:8], offset, len(value.data)), self._find(name)[0])
            offset += record_size(value)

    def _find(self, name: bytes) -> tuple[int, tuple[int, int] | None]:
        """The position of the name's slot and what it holds, or else the position of a free slot and None.

        The name has one bucket in each level, and each level has four times the buckets of the one before.
        """
        wanted, number = name[:8], _seed(name)
        level_start, buckets = 0, self._first_buckets
        while True:
            position = (level_start + number % buckets) * _BUCKET
            bucket = os.pread(self._slots, _BUCKET, position).ljust(_BUCKET, b"\0")
            for tag, offset, size in _SLOT.iter_unpack(bucket):
                if tag == wanted:
                    return position, (offset, size)
                if tag == _FREE:
                    return position, None
                position += _SLOT.size
            level_start, buckets = level_start + buckets, 4 * buckets


class _LazyBlocks:
    """The data of a long record. It reads and checks each block when a slice first needs it."""

    def __init__(self, file: int, offset: int, size: int, first: Buffer, later_sums: Buffer) -> None:
        self._file, self._offset, self._size, self._sums = file, offset, size, later_sums
        self._blocks = {0: first}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> Buffer:
        start, stop, _ = span.indices(self._size)
        return b"".join(
            memoryview(self._block(at // BLOCK))[max(start - at, 0) : stop - at]
            for at in range(start - start % BLOCK, stop, BLOCK)
        )

    def _block(self, number: int) -> Buffer:
        if number not in self._blocks:
            start = number * BLOCK
            with naming(ENTRIES):  # A decoder's callbacks pass on only kio's own errors.
                block = os.pread(self._file, min(BLOCK, self._size - start), self._offset + start)
            if xxh3_64_digest(block) != self._sums[(number - 1) * _SUM : number * _SUM]:
                raise DamagedRecordError
            self._blocks[number] = block
        return self._blocks[number]


def _pieces(name: bytes, kind: str, value: Packed) -> Iterator[Buffer]:
    encoding, rows, cols, data = value
    view = memoryview(data)
    first = _HEADER.pack(kind.encode(), encoding, rows, cols, len(view)) + _later_sums(view) + view[:BLOCK]
    yield from (xxh3_64_digest(first, _seed(name)), first, view[BLOCK:])


def _later_sums(data: memoryview) -> bytes:
    """Those of the blocks after the first, which the record's own checksum covers."""
    return b"".join(xxh3_64_digest(data[start : start + BLOCK]) for start in range(BLOCK, len(data), BLOCK))


def _data_start(size: int) -> int:
    return _SUM + _HEADER.size + _SUM * (max(size - 1, 0) // BLOCK)


def _seed(name: bytes) -> int:
    return int.from_bytes(name[8:], "little")
