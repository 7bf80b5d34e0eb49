"""The `p` option on compressed audio, whose damage shows only when the client decodes it."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from kio_client.core.backend import Batches, Detail, OpenTable
from kio_client.values.audio import decoded_batches


def skipping_damage(batches: Batches) -> Batches:
    """Decodes compressed audio at once, and reports a damaged file as skipped, as a backend would."""
    with closing(batches):
        for batch in batches:
            yield from decoded_batches(batch, permissive=True)


class PermissiveTable:
    """An OpenTable whose entries pass through `skipping_damage`."""

    def __init__(self, table: OpenTable) -> None:
        self._table = table

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def __len__(self) -> int:
        return len(self._table)

    def fetch(self, *arguments: Any, **options: Any) -> Batches:
        return skipping_damage(self._table.fetch(*arguments, **options))

    def scan(self, detail: Detail) -> Batches:
        return skipping_damage(self._table.scan(detail))
