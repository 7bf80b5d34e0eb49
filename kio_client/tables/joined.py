"""Several open tables, on any nodes, as one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from kio_client.core.backend import Batches, Detail, OpenTable, Part
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, MissingKeyError
from kio_client.core.keys import quoted

_JOINED = b"\0"
"""Starts the version of a joined table. That of a single one starts with its format's number."""


def split_versions(version: bytes) -> list[bytes]:
    if not version.startswith(_JOINED):
        return [version]
    return [bytes.fromhex(each.decode()) for each in version[1:].split()]


class JoinedTable:
    """Keeps no keys of its own: a lookup asks every table, which also finds a key that two of them have."""

    def __init__(self, tables: list[OpenTable], names: list[str]) -> None:
        self._tables = tables
        self._names = names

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
        for number, table in enumerate(self._tables):
            for batch in table.fetch(keys, parts, detail, skip_missing=True):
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


def _entries(batch: Batch) -> list[tuple[bytes, Batch]]:
    """Each entry, read or skipped, as a batch of its own."""
    skipped = [(each.key, Batch(batch.kind, skipped=[each])) for each in batch.skipped]
    return skipped + [(key, batch.slice(place, place + 1)) for place, key in enumerate(batch.keys)]
