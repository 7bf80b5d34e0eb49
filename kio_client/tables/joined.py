"""Several open tables, on any nodes, as one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from math import inf
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Batches, Detail, OpenTable, Part
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, KioError, MissingKeyError
from kio_client.core.keys import quoted
from kio_client.tables.permissive import PermissiveTable

_JOINED = b"\0"
"""Starts the version of a joined table. That of a single one starts with its format's number."""
_KEYS_FOR_A_CALL = 1000
"""One call to a table costs about as much as listing so many keys, or asking for them."""


def split_versions(version: bytes) -> list[bytes]:
    if not version.startswith(_JOINED):
        return [version]
    return [bytes.fromhex(each.decode()) for each in version[1:].split()]


class JoinedTable:
    """Asks each table for the keys that it may have, which also finds a key that two of them have."""

    def __init__(self, tables: list[OpenTable], names: list[str]) -> None:
        self._tables = tables
        self._names = names
        self._filters = list(map(_KeyFilter, tables))

    @property
    def version(self) -> bytes:
        return _JOINED + " ".join(table.version.hex() for table in self._tables).encode()

    @property
    def stored_bytes(self) -> int:
        return sum(table.stored_bytes for table in self._tables)

    @property
    def retries(self) -> int:
        return sum(table.retries for table in self._tables)

    def __len__(self) -> int:
        return sum(map(len, self._tables))

    def scan(self, detail: Detail) -> Batches:
        for table in self._tables:
            with closing(table.scan(detail)) as batches:
                yield from batches

    def fetch(
        self,
        keys: Sequence[bytes],
        parts: Sequence[Part] = (),
        detail: Detail = Detail.VALUES,
        skip_missing: bool = False,
    ) -> Batches:
        owners: dict[bytes, int] = {}
        found: dict[bytes, list[Batch]] = {}
        hashes = _hashes(keys)
        for number, table in enumerate(self._tables):
            if not (asked := self._filters[number].candidates(hashes)):
                continue
            its_parts = [parts[place] for place in asked] if parts else ()
            for batch in table.fetch([keys[place] for place in asked], its_parts, detail, skip_missing=True):
                for key, entry in _entries(batch):
                    if (owner := owners.setdefault(key, number)) != number:
                        places = f"{self._names[owner]} and in {self._names[number]}"
                        raise DataError(
                            f"the key {quoted(key)} is there twice, in {places}. Remove one of them"
                        )
                    found.setdefault(key, []).append(entry)
        if not skip_missing and (missing := [key for key in keys if key not in found]):
            raise MissingKeyError(f"none of {', '.join(self._names)} has the key {quoted(missing[0])}")

        merged = Batch()
        for entry in (found[key].pop(0) for key in keys if key in found):
            if merged.kind not in ("", entry.kind):
                yield merged
                merged = Batch()
            merged.kind = entry.kind
            merged.extend(entry)
        if merged.kind:
            yield merged


class _KeyFilter:
    """Tells which keys a table may have, from four bytes for each of its own.

    It lists the table as soon as the lookups, the current one included, cost more than that, and passes every
    key until then. It never lists a table with the `p` option, since that would open every entry.
    """

    def __init__(self, table: OpenTable) -> None:
        self._table = table
        self._keys_until_listing = inf if isinstance(table, PermissiveTable) else len(table)
        self._hashes: NDArray[np.uint32] | None = None

    def candidates(self, hashes: NDArray[np.uint32]) -> list[int]:
        """The places in `hashes` of the keys to ask the table for."""
        self._keys_until_listing -= _KEYS_FOR_A_CALL + len(hashes)
        if self._keys_until_listing < 0:
            self._keys_until_listing = inf
            with suppress(KioError):  # If the fault lasts, the lookup reports it.
                keys = (key for batch in self._table.scan(Detail.KEYS) for key in batch.keys)
                self._hashes = np.sort(_hashes(keys))
        if (known := self._hashes) is None:
            return list(range(len(hashes)))
        is_known = known.searchsorted(hashes) < known.searchsorted(hashes, "right")
        places: list[int] = np.flatnonzero(is_known).tolist()
        return places


def _hashes(keys: Iterable[bytes]) -> NDArray[np.uint32]:
    return np.fromiter(map(crc32, keys), np.uint32)


def _entries(batch: Batch) -> list[tuple[bytes, Batch]]:
    """Each entry, read or skipped, as a batch of its own."""
    skipped = [(each.key, Batch(batch.kind, skipped=[each])) for each in batch.skipped]
    return skipped + [(key, batch.slice(place, place + 1)) for place, key in enumerate(batch.keys)]
