"""Millions of keys with no Python object for each: a compact list, and a hash index over it."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kio_client.kernels import dispatch

_BLOCK = 4096
"""How many strings exist as Python objects at a time."""


class Strings:
    """A list of byte strings that lie end to end in `blob`. String i stops at `ends[i]`."""

    __slots__ = ("blob", "ends")

    def __init__(self, blob: bytes | bytearray, ends: NDArray[np.int64]) -> None:
        self.blob = blob
        self.ends = ends

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Strings:
        return cls(b"".join(strings), np.fromiter(map(len, strings), np.int64, len(strings)).cumsum())

    @classmethod
    def join(cls, pieces: Iterable[Strings]) -> Strings:
        joined = GrowingStrings()
        for piece in pieces:
            joined.extend(piece)
        return joined.finish()

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> bytes:
        stop = self.ends.item(index)
        return bytes(self.blob[self.ends.item(index - 1) if index % len(self) else 0 : stop])

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self), _BLOCK):
            yield from self.take(np.arange(start, min(start + _BLOCK, len(self))))

    def take(self, indices: NDArray[np.integer]) -> list[bytes]:
        """The strings at these indices. Raises IndexError as a list does."""
        if dispatch.compiled:
            taken = dispatch.native.take_strings(
                self.blob, self.ends, np.ascontiguousarray(indices, np.int64)
            )
            if len(taken) == len(indices):
                return taken
        return [self[index] for index in indices.tolist()]

    @property
    def nbytes(self) -> int:
        return len(self.blob) + self.ends.nbytes


class GrowingStrings:
    """Joins Strings in place, so that the pieces and the whole are never all in memory."""

    def __init__(self) -> None:
        self._blob = bytearray()
        self._ends = bytearray()

    def __len__(self) -> int:
        return len(self._ends) // 8

    def extend(self, piece: Strings) -> None:
        self._ends += (piece.ends + len(self._blob)).data
        self._blob += piece.blob

    def finish(self) -> Strings:
        return Strings(self._blob, np.frombuffer(self._ends, np.int64))


class KeyIndex:
    """Finds the row of a key. Its hash is seeded at random, so no file can be made to collide."""

    def __init__(self, strings: Strings) -> None:
        table = _hashed(strings)
        self.find = table.find
        """Takes a sequence of keys, and returns the first row of each, or -1."""
        self.nbytes = table.nbytes
        """The size of the index, without its strings."""
        self.duplicates: dict[int, int] = {}
        """For each key that is repeated, its first row and its second."""
        for row, first in table.repeats.tolist():
            self.duplicates.setdefault(first, row)


def interned(strings: Strings) -> tuple[Strings, NDArray[np.int32]]:
    """The distinct strings in order of appearance, and where each of `strings` is among them."""
    rows, firsts = _hashed(strings).repeats.T
    kept = np.ones(len(strings), np.bool_)
    kept[rows] = False
    ids = kept.cumsum(dtype=np.int32) - np.int32(1)
    ids[rows] = ids[firsts]
    if not len(rows):
        return strings, ids
    blocks = np.array_split(np.flatnonzero(kept), len(strings) // _BLOCK + 1)
    return Strings.join(Strings.of(strings.take(block)) for block in blocks), ids


def _hashed(strings: Strings) -> _Slots | _SortedHashes:
    """A hash table. Its `repeats` pairs, in order, each row that repeats a string with its first row."""
    return _Slots(strings) if dispatch.compiled else _SortedHashes(strings)


class _Slots:
    def __init__(self, strings: Strings) -> None:
        entropy = random.SystemRandom()
        self._seeded = strings.blob, strings.ends, entropy.getrandbits(64), entropy.getrandbits(64)
        self._slots, repeats = dispatch.native.index_keys(*self._seeded)
        self.nbytes = len(self._slots)
        self.repeats = np.frombuffer(repeats, np.uint32).reshape(-1, 2)

    def find(self, keys: Sequence[bytes]) -> list[int]:
        return dispatch.native.find_keys(*self._seeded, self._slots, list(keys))


class _SortedHashes:
    def __init__(self, strings: Strings) -> None:
        hashes = np.fromiter(map(hash, strings), np.int64, len(strings))
        self._strings = strings
        self._rows = hashes.argsort(kind="stable").astype(np.uint32)
        self._hashes = hashes[self._rows]
        self.nbytes = self._rows.nbytes + self._hashes.nbytes
        suspects = np.sort(self._rows[1:][self._hashes[1:] == self._hashes[:-1]])
        pairs = np.column_stack([suspects, np.array(self.find(strings.take(suspects)), np.int64)])
        self.repeats = pairs[pairs[:, 0] != pairs[:, 1]]

    def find(self, keys: Sequence[bytes]) -> list[int]:
        places = self._hashes.searchsorted(np.fromiter(map(hash, keys), np.int64, len(keys)))
        return list(map(self._row, keys, places.tolist()))

    def _row(self, key: bytes, place: int) -> int:
        while place < len(self._rows) and self._hashes.item(place) == hash(key):
            row: int = self._rows.item(place)
            if self._strings[row] == key:
                return row
            place += 1
        return -1
