"""The random-access reader classes."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from kio_client.compat.handle import Handle
from kio_client.compat.lists import AS_LIST
from kio_client.compat.preload import copier, lookups_before_preload, preload
from kio_client.core.specifiers import PathLike
from kio_client.tables.lookup import Table, opened
from kio_client.tables.lookup import open as open_table

_V = TypeVar("_V", covariant=True)


class RandomAccessReader(Handle, Generic[_V]):
    """Looks up keys, in any order, in a table at a path or a URL. Threads and forks may share it."""

    def __init__(self, rspecifier: PathLike) -> None:
        self._copy = copier(self._kind)
        self.open(rspecifier)

    def open(self, rspecifier: PathLike) -> None:
        """Closes any table that is open, and opens another. An empty specifier opens none."""
        self.close()
        if rspecifier:
            table = open_table(rspecifier, self._kind.name)
            self._lookups_left = lookups_before_preload(opened(table), self._kind)
            self._table: Table | None = table

    @property
    def is_open(self) -> bool:
        return self._table is not None

    def close(self) -> None:
        """May be repeated."""
        self._table = None
        self._preloaded: dict[str | bytes, Any] = {}

    def __contains__(self, key: str | bytes) -> bool:
        if self._preloaded.get(key) is not None:
            return True
        # Bytes, and text outside ASCII, may be another spelling of a preloaded key.
        if self._preloaded and key not in self._preloaded and isinstance(key, str) and key.isascii():
            return False
        return key in self._for_lookup()

    def __getitem__(self, key: str | bytes) -> _V:
        """Returns a value that the caller owns. Raises MissingKeyError if the table lacks the key."""
        value: _V
        if (preloaded := self._preloaded.get(key)) is not None:
            value = self._copy(preloaded)
        elif as_list := AS_LIST.get(self._kind.name):
            value = as_list(self._for_lookup()[key])  # type: ignore[assignment]
        else:
            value = self._for_lookup()[key]
        return value

    def _for_lookup(self) -> Table:
        table, preloaded = self._table, self._preloaded
        if table is None:
            self._not_open()
        self._lookups_left -= 1
        if self._lookups_left < 0:
            self._lookups_left = float("inf")
            preloaded.update(preload(opened(table), self._kind))
        return table
