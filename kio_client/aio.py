"""The client for asyncio: the same calls, awaited.

    async for key, feats in kio.aio.read(rspecifier): ...
    async with kio.aio.open(rspecifier) as table:          # or: table = await kio.aio.open(rspecifier)
        feats = await table["utt1"]

Each call runs the blocking client in a thread, so the two cannot differ, and the event loop never waits.
At most 64 calls run at a time and the others queue; each Reader has one thread of its own while it reads.
Cancelling a task ends the call behind it.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, closing
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar

from kio_client.core import threads
from kio_client.core.backend import Batches
from kio_client.core.errors import KioError, UsageError
from kio_client.core.options import Options
from kio_client.core.specifiers import PathLike
from kio_client.tables import lookup, reading, writing
from kio_client.tables.reading import Entry, Grouping
from kio_client.tables.routing import Specifiers, read_batches
from kio_client.values.chunks import Chunk
from kio_client.values.types import CompressionMethod

__all__ = ["Reader", "Table", "Writer", "create", "load", "open", "read", "save"]

_Handle = TypeVar("_Handle", "Table", "Writer")
_Unpacked = tuple[list[Entry], int]
"""A batch's entries, and how many it skipped."""


def read(rspecifier: Specifiers, kind: str | None = None, *, options: Options | None = None) -> Reader:
    """As `kio.read`, for `async for`."""
    return Reader(read_batches(rspecifier, kind or "", options), cast=bool(kind))


def open(
    rspecifier: Specifiers, kind: str | None = None, *, options: Options | None = None
) -> _Opening[Table]:
    """As `kio.open`. Await it, or use it in `async with`."""
    return _Opening(lambda: Table(lookup.open(rspecifier, kind, options=options)))


def create(
    wspecifier: PathLike,
    kind: str | None = None,
    *,
    compression: CompressionMethod | None = None,
    options: Options | None = None,
) -> _Opening[Writer]:
    """As `kio.create`. Await it, or use it in `async with`."""
    return _Opening(
        lambda: Writer(writing.create(wspecifier, kind, compression=compression, options=options))
    )


async def load(path: PathLike, kind: str | None = None, *, options: Options | None = None) -> Any:
    """As `kio.load`."""
    return await threads.run(lambda: reading.load(path, kind, options=options))


async def save(
    path: PathLike,
    value: object,
    kind: str | None = None,
    *,
    text: bool = False,
    compression: CompressionMethod | None = None,
    options: Options | None = None,
) -> None:
    """As `kio.save`."""
    await threads.run(
        lambda: writing.save(path, value, kind, text=text, compression=compression, options=options)
    )


class Reader(AbstractAsyncContextManager["Reader"]):
    """An async iterator over (key, value), with the promises of `kio.Reader`. It reads one batch ahead.

    A wait for an entry that is cancelled, as by a time-out, loses nothing: the next one gets that entry.
    """

    def __init__(self, batches: Batches, cast: bool) -> None:
        self.skipped = 0
        """How many entries the `p` option has left out so far."""
        self._unpacked_by = partial(_unpacked, batches, cast)
        self._batches = self._unpacked_by(reading.entry_groups)
        self._gives_chunks = False
        self._job = threads.Job()
        self._pending: asyncio.Future[_Unpacked | None] | None = None
        self._closed = False
        self._entries: Iterator[Entry] = iter(())

    def __aiter__(self) -> Reader:
        return self

    async def __anext__(self) -> Entry:
        while (entry := next(self._entries, None)) is None:
            if self._closed:
                raise UsageError("the reader is closed")
            pending = self._pending = self._pending or self._read_ahead()
            await asyncio.wait([pending])
            if not self._closed and pending is self._pending:  # or another task took it
                if (unpacked := pending.result()) is None:
                    raise StopAsyncIteration
                self._entries = iter(unpacked[0])
                self.skipped += unpacked[1]
                self._pending = None  # so that the batch is not taken twice if the next step cannot start
                self._pending = self._read_ahead()
        return entry

    def chunks(self) -> AsyncIterator[Chunk]:
        """As `kio.Reader.chunks`, for `async for`."""
        if not self._gives_chunks:
            if self._pending:
                raise UsageError(reading.TOO_LATE_FOR_CHUNKS)
            self._batches, self._gives_chunks = self._unpacked_by(reading.chunk_groups), True
        return self  # type: ignore[return-value]

    async def close(self) -> None:
        self._stop()

    aclose = close

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _read_ahead(self) -> asyncio.Future[_Unpacked | None]:
        return self._job.start(partial(next, self._batches, None))

    def _stop(self) -> None:
        if not self._closed and self._batches.gi_frame is not None:  # type: ignore[attr-defined]
            self._job.abandon(self._batches.close)
        self._closed, self._pending, self._entries = True, None, iter(())

    __del__ = _stop


def _unpacked(batches: Batches, cast: bool, grouping: Grouping) -> Generator[_Unpacked, None, None]:
    with closing(batches):
        for batch in batches:
            entries: list[Entry] = []
            try:
                for group in grouping(batch, cast):
                    entries += group
            except KioError:
                yield entries, len(batch.skipped)
                raise
            yield entries, len(batch.skipped)


class Table(AbstractAsyncContextManager["Table"]):
    """As `kio.Table`, with whatever may wait awaited. `async for` gives the keys."""

    def __init__(self, table: lookup.Table) -> None:
        self._table = table

    async def __getitem__(self, key: str | bytes) -> Any:
        return await threads.run(lambda: self._table[key])

    async def get(self, key: str, default: object = None) -> Any:
        return await threads.run(lambda: self._table.get(key, default))

    async def get_many(self, keys: Iterable[str | bytes]) -> list[Any]:
        return await threads.run(lambda: self._table.get_many(keys))

    async def contains(self, key: str | bytes) -> bool:
        return await threads.run(lambda: key in self._table)

    async def keys(self) -> list[str]:
        return await threads.run(lambda: list(iter(self._table)))

    async def shapes(self) -> dict[str, tuple[int, ...]]:
        return await threads.run(self._table.shapes)

    def items(self) -> Reader:
        return Reader(*lookup.stream(self._table))

    def __len__(self) -> int:
        """Known since the table was opened. With the `p` option it blocks; use `len(await table.keys())`."""
        return len(self._table)

    def __contains__(self, key: object) -> bool:
        raise TypeError("`in` cannot be awaited; use `await table.contains(key)`")

    def __iter__(self) -> NoReturn:
        """Without this, Python would iterate by `table[0]`, `table[1]` and so on, for ever."""
        raise TypeError("`for` cannot be awaited; use `async for`, or `await table.keys()`")

    async def __aiter__(self) -> AsyncIterator[str]:
        for key in await self.keys():
            yield key

    async def close(self) -> None:
        self._table.close()

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Writer(AbstractAsyncContextManager["Writer"]):
    """As `kio.Writer`, awaited. A call that is cancelled may still take effect, or may end the writer."""

    def __init__(self, writer: writing.Writer) -> None:
        self._writer = writer

    async def write(self, key: str | bytes, value: object) -> None:
        await threads.run(lambda: self._writer.write(key, value))

    async def flush(self) -> None:
        await threads.run(self._writer.flush)

    async def close(self) -> None:
        await threads.run(self._writer.close)

    async def abort(self) -> None:
        await threads.run(self._writer.abort)

    async def __aexit__(self, *error: Any) -> None:
        await threads.run(lambda: self._writer.__exit__(*error))


class _Opening(Generic[_Handle]):
    """What `open` and `create` return: it can be awaited, or entered."""

    def __init__(self, make: Callable[[], _Handle]) -> None:
        self._make: Callable[[], _Handle] = make

    def __await__(self) -> Generator[Any, None, _Handle]:
        return threads.run(self._make).__await__()

    async def __aenter__(self) -> _Handle:
        self._handle: _Handle = await self
        return self._handle

    async def __aexit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        await self._handle.__aexit__(error_type, *rest)
