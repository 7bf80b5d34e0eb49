"""Entries between the disk and a user's value: the one form that the engine, the wire and the client share.

    bytes on disk  <- codec ->  Packed  <- packing, unpacking ->  numpy array, str, WaveData...

tables.proto gives the bytes of each encoding, and the meaning of rows and cols for each kind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.errors import KioError

Buffer = bytes | bytearray | memoryview
"""Flat bytes: `len` is the size in bytes."""

Indices = NDArray[np.signedinteger[Any]]
"""Positions in a table, rows of a corpus, or lengths."""

BATCH_BYTES = 1 << 20
"""The size at which a batch is full. gRPC is slower both well below and well above it."""
MESSAGE_BYTES = 2 * BATCH_BYTES
"""The most payload in a message. With its keys, it stays under gRPC's default limit of 4 MiB."""
FEW_KEYS = 256
"""The most keys in a lookup that tries the page cache first, which a server does on its event loop."""

# glibc returns a freed block to the kernel unless it has seen a larger one freed before, and each batch
# would then fault in page by page. This block is never touched, so it takes no memory. Unlike `mallopt`, it
# leaves in force whatever settings the host program has chosen.
np.empty(16 * BATCH_BYTES, np.uint8)


class Encoding(IntEnum):
    NONE = 0
    FLOAT32 = 1
    FLOAT64 = 2
    INT32 = 3
    INT8 = 4
    BYTES = 5
    CM = 6
    CM2 = 7
    CM3 = 8
    TAGGED_INT32 = 9
    AUDIO_INT16 = 10
    AUDIO_FLOAT32 = 11
    AUDIO_INFO = 12
    HTK = 13
    RAGGED_INT32 = 14
    POSTERIOR = 15
    GAUSS_POST = 16
    AUDIO_FILE = 17
    FLOAT32_VECTOR = 18
    FLOAT64_VECTOR = 19
    AUDIO_UINT8 = 20


class Packed(NamedTuple):
    """One value. `data` may be a view that keeps a whole read buffer or network message alive."""

    encoding: int
    rows: int
    cols: int
    data: Buffer = b""


class Skipped(NamedTuple):
    """An entry that a permissive read left out. The key is empty where the damage hides it."""

    key: bytes
    error: KioError


@dataclass(slots=True)
class Batch:
    """Consecutive entries of one kind. They lie in columns, so that per-entry work is done in bulk."""

    kind: str = ""
    keys: list[bytes] = field(default_factory=list)
    encodings: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    cols: list[int] = field(default_factory=list)
    data: list[Buffer] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    cursor: bytes = b""

    def __len__(self) -> int:
        return len(self.keys)

    def append(self, key: bytes, value: Packed) -> None:
        encoding, rows, cols, data = value
        self.keys.append(key)
        self.encodings.append(encoding)
        self.rows.append(rows)
        self.cols.append(cols)
        self.data.append(data)

    def extend(self, other: Batch) -> None:
        self.keys += other.keys
        self.encodings += other.encodings
        self.rows += other.rows
        self.cols += other.cols
        self.data += other.data
        self.skipped += other.skipped

    def slice(self, start: int, stop: int) -> Batch:
        """Some of the entries, and none that were skipped."""
        some = slice(start, stop)
        return Batch(
            self.kind,
            self.keys[some],
            self.encodings[some],
            self.rows[some],
            self.cols[some],
            self.data[some],
        )

    def values(self) -> Iterator[Packed]:
        return map(Packed, self.encodings, self.rows, self.cols, self.data)

    def mapped(self, change: Callable[[Packed], Packed]) -> Batch:
        changed = Batch(self.kind, skipped=self.skipped, cursor=self.cursor)
        for key, value in zip(self.keys, self.values(), strict=True):
            changed.append(key, change(value))
        return changed
