"""Reading a table by key."""

from __future__ import annotations

from collections import Counter
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from contextlib import AbstractContextManager
from typing import Any

from kio_client.core.backend import Batches, Detail, OpenTable
from kio_client.core.batch import Batch
from kio_client.core.errors import BadValueError, MissingKeyError, UsageError
from kio_client.core.keys import quoted, to_bytes, to_texts
from kio_client.core.kinds import kind_named
from kio_client.core.options import Options
from kio_client.core.specifiers import parse_read
from kio_client.tables.reading import Entry, Reader
from kio_client.tables.routing import Specifiers, listed, open_table
from kio_client.values.unpacking import unpack


def open(rspecifier: Specifiers, kind: str | None = None, *, options: Options | None = None) -> Table:
    """A table for lookups. An archive needs no script: it is indexed, once. `kind` is as for `read`.

    Raises MissingFileError, AccessError, or DataError if the script or the archive is damaged.
    """
    return Table(listed(rspecifier), kind or "", options)


class Table(Mapping[str, Any], AbstractContextManager["Table"]):
    """A read-only mapping from keys to values; `open` makes one.

    It is pinned to the version of its files: if they change, it raises ChangedError. Threads and forked
    children may share it, and it can be pickled. Looking up a key that it has twice is a DataError. With the
    `p` option an entry that cannot be read counts as absent, so listing the keys looks into every entry.
    """

    def __init__(self, specs: list[str], kind: str, options: Options | None, version: bytes = b"") -> None:
        self._specs = specs
        self._kind = kind
        self._options = options
        self._permissive = any(parse_read(spec).permissive for spec in specs)
        self._opened: OpenTable | None = open_table(specs, kind, options, version)

    def __getitem__(self, key: str | bytes) -> Any:
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[str | bytes]) -> list[Any]:
        """The values in the order asked, in one round trip. Raises MissingKeyError if a key is absent."""
        if isinstance(keys, str | bytes):
            raise UsageError(f"get_many takes a list of keys; for one key, use table[{keys!r}]")
        values: list[Any] = []
        for batch in self._table.fetch(list(map(to_bytes, keys))):
            for key, error in batch.skipped:
                raise MissingKeyError(f"the key {quoted(key)} was skipped: {error}")
            values += unpack(batch, bool(self._kind))
        return values

    def __contains__(self, key: object) -> bool:
        try:
            raw = to_bytes(key)  # type: ignore[arg-type]
        except BadValueError:
            return False
        detail = Detail.VALUES if self._permissive else Detail.KEYS
        return sum(map(len, self._table.fetch([raw], (), detail, skip_missing=True))) > 0

    def __len__(self) -> int:
        return sum(map(len, self._table.scan(Detail.KEYS))) if self._permissive else len(self._table)

    def __iter__(self) -> Iterator[str]:
        return (key for batch in self._table.scan(Detail.KEYS) for key in to_texts(batch.keys))

    def items(self) -> ItemsView[str, Any]:
        """Iterating streams the table, with no round trip for each key."""
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every value, from the headers alone. Ranges are honoured."""
        pairs = [pair for batch in self._table.scan(Detail.SHAPES) for pair in shapes_of(batch)]
        if len(shapes := dict(pairs)) < len(pairs):  # The lookup raises, and names both places.
            self.get_many([Counter(key for key, _ in pairs).most_common(1)[0][0]])
        return shapes

    def close(self) -> None:
        self._opened = None

    def __exit__(self, *_: object) -> None:
        self.close()

    # A Mapping would compare, and so read, every value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[type[Table], tuple[object, ...]]:
        return Table, (self._specs, self._kind, self._options, self._table.version)

    def __repr__(self) -> str:
        return (
            f"<Table of {', '.join(map(repr, self._specs))}{'' if self._opened is not None else ', closed'}>"
        )

    @property
    def _table(self) -> OpenTable:
        if self._opened is None:
            raise UsageError(f"{', '.join(self._specs)}: the table is closed")
        return self._opened


def opened(table: Table) -> OpenTable:
    """The backend's table, for kio's own modules. Raises UsageError if it is closed."""
    return table._table


def stream(table: Table) -> tuple[Batches, bool]:
    """The arguments of a Reader, sync or async, of all of the table's entries."""
    return table._table.scan(Detail.VALUES), bool(table._kind)


def shapes_of(batch: Batch) -> Iterator[tuple[str, tuple[int, ...]]]:
    shapes = map(kind_named(batch.kind).shape, batch.rows, batch.cols) if batch.keys else iter(())
    return zip(to_texts(batch.keys), shapes, strict=True)


class _Items(ItemsView[str, Any]):
    _mapping: Table

    def __iter__(self) -> Iterator[Entry]:
        return Reader(*stream(self._mapping))


class _Values(ValuesView[Any]):
    _mapping: Table

    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in Reader(*stream(self._mapping)))
