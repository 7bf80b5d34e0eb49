"""Reading a table in order, and reading a single object."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

from kio_client.core import forks
from kio_client.core.backend import Batches
from kio_client.core.batch import Batch
from kio_client.core.errors import KioError, UsageError
from kio_client.core.keys import to_texts
from kio_client.core.options import Options
from kio_client.core.specifiers import PathLike
from kio_client.tables.routing import Specifiers, load_batch, read_batches
from kio_client.values.chunks import Chunk, chunks_of
from kio_client.values.unpacking import group_size, unpack

Entry = tuple[str, Any]
Grouping = Callable[[Batch, bool], Iterator[list[Any]]]
"""`entry_groups` or `chunk_groups`."""
TOO_LATE_FOR_CHUNKS = "chunks() must be called before the reader gives its first entry"

_log = logging.getLogger("kio")


def read(rspecifier: Specifiers, kind: str | None = None, *, options: Options | None = None) -> Reader:
    """The entries of a table as (key, value), in file order. A list of rspecifiers is read as one table.

    With no `kind`, it is detected where the bytes say it, and values keep the precision they are stored in.
    Raises UsageError for a bad argument. Whatever is wrong with the files is raised by the iteration, after
    the good entries before it.
    """
    return Reader(read_batches(rspecifier, kind or "", options), cast=bool(kind))


def load(path: PathLike, kind: str | None = None, *, options: Options | None = None) -> Any:
    """A single object: a file that has no keys, or `ARCHIVE:OFFSET`, either with an optional `[RANGE]`."""
    return next(unpack(load_batch(path, kind or "", options), cast=bool(kind)))


def log_skipped(batch: Batch) -> None:
    for _, error in batch.skipped:
        _log.warning("skipped: %s", error)


def entry_groups(batch: Batch, cast: bool) -> Iterator[list[Entry]]:
    """A batch's entries, a few small ones or a large one at a time. An error follows the good entries.

    It uses the batch up: nothing else may hold its `data`.
    """
    log_skipped(batch)
    entries = zip(to_texts(batch.keys), unpack(batch, cast), strict=True)
    step = group_size(batch)
    for _ in range(0, len(batch), step):
        group: list[Entry] = []
        try:
            group += islice(entries, step)
        except KioError:
            if group:  # A reader takes an empty group for the end of the batch.
                yield group
            raise
        yield group
    batch.data.clear()  # so that the next read can have the same memory


def chunk_groups(batch: Batch, cast: bool) -> Iterator[list[Chunk]]:
    """As `entry_groups`, with one chunk in each group."""
    log_skipped(batch)
    yield from ([chunk] for chunk in chunks_of(batch, cast))
    batch.data.clear()


class Reader(AbstractContextManager["Reader"]):
    """An iterator over (key, value); `read` makes one. Threads that share it each get whole entries.

    Its end means success: once it has raised an error, it raises that again. Closing it, leaving its `with`
    block or dropping it ends the work behind it.
    """

    def __init__(self, batches: Batches, cast: bool) -> None:
        self.skipped = 0
        """How many entries the `p` option has left out so far. Each is logged as a warning."""
        self._batches = batches
        self._cast = cast
        self._grouping: Grouping | None = None
        self._groups: Iterator[list[Entry]] = iter(())
        self._ready: Iterator[Entry] = iter(())
        self._failure: KioError | None = None
        self._lock = threading.Lock()
        forks.reset_in_child(self, Reader._after_fork)

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> Entry:
        for entry in self._ready:  # a list hands each item to one thread, so this needs no lock
            return entry
        with self._lock:
            try:
                return next(self._ready, None) or self._first_of_next_group()
            except StopIteration:
                raise
            except BaseException as error:
                self._end(
                    error if isinstance(error, KioError) else KioError(f"the read was ended by {error!r}")
                )
                raise

    def chunks(self) -> Iterator[Chunk]:
        """Makes the reader give many entries at a time, each Chunk in one array, and returns the reader.

        Raises UsageError if it has given an entry already. The iteration raises that if the values are not
        arrays of numbers.
        """
        with self._lock:
            if self._grouping is entry_groups:
                raise UsageError(TOO_LATE_FOR_CHUNKS)
            self._grouping = chunk_groups
        return self  # type: ignore[return-value]

    def close(self) -> None:
        """If another thread is waiting for an entry, this waits with it."""
        with self._lock:
            self._end(UsageError("the reader is closed"))

    def __exit__(self, *_: object) -> None:
        self.close()

    def _first_of_next_group(self) -> Entry:
        if self._failure:
            raise type(self._failure)(*self._failure.args)
        self._grouping = self._grouping or entry_groups
        while not (group := next(self._groups, None)):
            batch = next(self._batches)
            self.skipped += len(batch.skipped)
            self._groups = self._grouping(batch, self._cast)
        ready = iter(group)
        first, self._ready = next(ready), ready
        return first

    def _end(self, failure: KioError) -> None:
        # A copy, since the traceback of the original would tie the reader into a cycle.
        self._failure, self._ready, self._groups = type(failure)(*failure.args), iter(()), iter(())
        self._batches.close()

    def _after_fork(self) -> None:
        """A child goes on from its parent's position, unless another thread was in the middle of a read."""
        if self._lock.locked():
            self._lock, self._ready, self._groups = threading.Lock(), iter(()), iter(())
            self._batches = (batch for batch in list[Batch]())
            self._failure = UsageError("another thread was using the reader when the process forked")
