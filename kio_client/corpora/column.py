"""One value for each utterance, drawn from one or more tables. An utterance is named by its row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Detail, Part
from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import DataError
from kio_client.core.threads import started
from kio_client.corpora.field_tables import FieldTable, MemoryTable
from kio_client.corpora.key_lists import chunks
from kio_client.values.unpacking import unpack

MATRICES = ("float_matrix", "double_matrix", "compressed_matrix", "htk_matrix")

_PRELOAD_KEYS = 1024


class _TableFetch(NamedTuple):
    owner: int
    table: FieldTable
    positions: Indices
    parts: Sequence[Part]


class Column:
    def __init__(self, tables: Sequence[FieldTable], size: int) -> None:
        """A row has no value until `place` gives it one."""
        self.tables = list(tables)
        self.content_hashes = [each for table in tables for each in table.content_hashes]
        self.owners = np.full(size, -1, np.min_scalar_type(-1 - len(tables)))
        """For each row, which of the tables has its value, or -1."""
        self.positions = np.zeros(size, np.int32)
        kinds = {table.kind: table.name for table in tables if table.kind}
        self.kind = next(iter(kinds), "")
        if len(kinds) > 1:
            found = " but ".join(f"{name} holds {kind}" for kind, name in kinds.items())
            raise DataError(f"the tables of a field must be of one kind: {found}. Name the kind in a Field.")

    def place(self, rows: Indices, owner: int, positions: Indices) -> None:
        self.owners[rows], self.positions[rows] = owner, positions

    def gather(self, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """For each row, its item in `values`, which has an array for each table; 0 if it has no table."""
        gathered = np.zeros(len(self.owners), values[0].dtype)
        for owner, items in enumerate(values):
            for rows in chunks(np.flatnonzero(self.owners == owner)):
                gathered[rows] = items[self.positions[rows]]
        return gathered

    @property
    def cuts_rows(self) -> bool:
        return all(table.cuts_rows for table in self.tables)

    def fetch(self, rows: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        """The entries of `rows` in that order, by one call to each table that has any."""
        return fetch_together({"": self}, rows, {"": parts}, detail)[""]

    def _calls(self, rows: Indices, parts: Sequence[Part]) -> Iterator[_TableFetch]:
        if len(self.tables) == 1:
            yield _TableFetch(0, self.tables[0], self.positions[rows], parts)
            return
        owners = self.owners[rows]
        for owner in np.unique(owners).tolist():
            mine = np.flatnonzero(owners == owner)
            my_parts = [parts[place] for place in mine.tolist()] if parts else ()
            yield _TableFetch(owner, self.tables[owner], self.positions[rows[mine]], my_parts)

    def _merged(self, rows: Indices, answers: Mapping[int, Batch]) -> Batch:
        if len(self.tables) == 1:
            return answers[0]
        entries = {owner: zip(batch.keys, batch.values(), strict=True) for owner, batch in answers.items()}
        merged = Batch(self.kind)
        for owner in self.owners[rows].tolist():
            merged.append(*next(entries[owner]))
        return merged

    def sample_rates(self, rows: Indices) -> Indices:
        rates, owners = np.zeros(len(rows), np.int64), self.owners[rows]
        for owner, table in enumerate(self.tables):
            mine = owners == owner
            rates[mine] = table.sample_rates(self.positions[rows[mine]])
        return rates

    def in_memory(self, rows: Indices) -> Column:
        """A column that has the values of `rows` in memory. Rows that share an entry go on sharing it."""
        tables, places = [], []
        for owner, table in enumerate(self.tables):
            mine = rows[self.owners[rows] == owner]
            positions, shared = np.unique(self.positions[mine], return_inverse=True)
            tables.append(
                MemoryTable(table.name, table.kind, map(table.fetch, chunks(positions, _PRELOAD_KEYS)))
            )
            places.append((mine, owner, shared))
        column = Column(tables, len(self.owners))
        column.content_hashes = self.content_hashes
        for place in places:
            column.place(*place)
        return column


def fetch_together(
    columns: Mapping[str, Column],
    rows: Indices,
    parts: Mapping[str, Sequence[Part]] | None = None,
    detail: Detail = Detail.VALUES,
) -> dict[str, Batch]:
    """As `Column.fetch` for each column. The calls to servers overlap, so they take one round trip in all.

    If several calls fail, the error is that of the first.
    """
    waits: dict[str, dict[int, Callable[[], Batch]]] = {name: {} for name in columns}
    served = 0
    for name, column in columns.items():
        for owner, table, positions, its_parts in column._calls(rows, (parts or {}).get(name, ())):
            call = partial(table.fetch, positions, its_parts, detail)
            served += table.is_served
            # This thread makes the first such call itself.
            waits[name][owner] = started(call) if table.is_served and served > 1 else call
    return {
        name: column._merged(rows, {owner: wait() for owner, wait in waits[name].items()})
        for name, column in columns.items()
    }


def values_of(batch: Batch) -> Iterator[Any]:
    """What a trainer gets for each entry. An HTK matrix comes without its header."""
    values = unpack(batch, cast=True)
    return (matrix for matrix, _ in values) if batch.kind == "htk_matrix" else values
