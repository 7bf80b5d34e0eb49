"""The sequential reader classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, TypeVar

from kio_client.compat.handle import Handle
from kio_client.compat.lists import AS_LIST
from kio_client.core.errors import UsageError
from kio_client.core.forks import ForkSafeLock
from kio_client.core.specifiers import PathLike
from kio_client.tables.reading import Reader, read

_V = TypeVar("_V", covariant=True)


class SequentialReader(Handle, Generic[_V]):
    """Reads a table from a path or a URL in file order. Values are the caller's to keep.

    The end of the entries means that all were read: damage raises a KioError, again at every later call.
    Threads that loop over one reader get each entry once between them. A forked child goes on from where
    its parent was, and does not move the parent.
    """

    def __init__(self, rspecifier: PathLike) -> None:
        self._lock = ForkSafeLock()
        self._as_list = AS_LIST.get(self._kind.name)
        self._reader: Reader | None = None
        self._entry: tuple[str, _V] | None = None
        self._loop_id = 0
        """The id of the loop that was given the current entry, or 0."""
        self.open(rspecifier)

    def open(self, rspecifier: PathLike) -> None:
        """Closes any open table, and reads the first entry of another. An empty specifier opens none."""
        self.close()
        if rspecifier:
            reader = read(rspecifier, self._kind.name)
            with self._lock:
                self._advance(reader)
                self._reader = reader

    @property
    def is_open(self) -> bool:
        return self._reader is not None

    @property
    def done(self) -> bool:
        """Whether every entry has been passed."""
        return self._entry is None and self._entry_or_end() is None

    @property
    def key(self) -> str:
        """The current entry's key. Raises UsageError when `done`."""
        return (self._entry or self._current())[0]

    @property
    def value(self) -> _V:
        """The current entry's value. Raises UsageError when `done`."""
        return (self._entry or self._current())[1]

    def next(self) -> None:
        """Moves to the next entry. Raises UsageError when `done`."""
        if self._entry is None:
            self._current()
        with self._lock:
            self._advance(self._reader)

    def free_current(self) -> None:
        """Does nothing: the reader lets go of a value when it moves on."""

    def close(self) -> None:
        """Ends the work behind the reader, such as a pipe's command. May be repeated."""
        with self._lock:
            reader, self._reader, self._entry, self._loop_id = self._reader, None, None, 0
        if reader:
            reader.close()

    def __iter__(self) -> Iterator[tuple[str, _V]]:
        """The entries from the current one on. After a `break`, the last one given is still current."""
        return _Loop(self)

    def _advance(self, reader: Reader | None) -> None:
        self._entry = None
        entry = next(reader or self._not_open(), None)
        self._entry = (entry[0], self._as_list(entry[1])) if entry and self._as_list else entry  # type: ignore[assignment]

    def _entry_or_end(self) -> tuple[str, _V] | None:
        """Returns None only at the end. Waits for another thread's move, and raises a past failure again."""
        with self._lock:
            if self._entry is None:
                self._advance(self._reader)
            return self._entry

    def _current(self) -> tuple[str, _V]:
        if entry := self._entry_or_end():
            return entry
        raise UsageError("the reader has passed its last entry; check `done` first")


class _Loop(Generic[_V]):
    """Not a generator, because threads cannot share one."""

    def __init__(self, owner: SequentialReader[_V]) -> None:
        self._owner = owner
        self._id = id(self)

    def __iter__(self) -> _Loop[_V]:
        return self

    def __next__(self) -> tuple[str, _V]:
        owner = self._owner
        with owner._lock:
            if owner._loop_id or owner._entry is None:
                owner._advance(owner._reader)
            if owner._entry is None:
                raise StopIteration
            owner._loop_id = self._id
            return owner._entry

    def __del__(self) -> None:
        # No lock: the collector may run this in a thread that holds it.
        if self._owner._loop_id == self._id:
            self._owner._loop_id = 0
