"""Reads the entries that a catalog lists, in any order, with one read for each run of neighbours.

The scan kernels take entries in bulk. An entry that they decline goes to its codec, which also reports any
fault. In an object store, each run gets a reader of its own in a thread, so that the waits overlap.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from kio_client.core import cancellation
from kio_client.core.backend import Detail, Part
from kio_client.core.batch import BATCH_BYTES, Batch, Encoding, Packed, Skipped
from kio_client.core.errors import KioError, is_skippable, located
from kio_client.values.audio import decoded, placed
from kio_server.engine import memory
from kio_server.engine.codecs import kernels
from kio_server.engine.readers.catalogs import Catalog, ScriptCatalog
from kio_server.engine.readers.entry_blocks import CHEAP_BYTES, EntryBlock, ReadSize
from kio_server.engine.readers.objects import WHOLE, Cut, Decoder
from kio_server.engine.readers.scattered import Span, read_scattered
from kio_server.engine.readers.small_files import read_small_file
from kio_server.engine.readers.windows import HEADER_BYTES, Windows
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Source, StoreError

Selection = tuple[Catalog, NDArray[np.int64], Sequence[Part]]
"""Some rows of a catalog, with either no parts or one part for each row."""

BLOCK_ROWS = 4096
"""How many entries are located at once."""
_SMALL_ENTRY = 16 << 10
"""The shapes of smaller entries are cheaper to read in one run than with a seek for each."""
_MOST_PARTS = 4
"""How many parts of one object in an object store are read together, with one read of its header."""
_ENTRY_OVERHEAD = 16
_FULL_BATCH = BATCH_BYTES * 3 // 4
_MOST_SEEKS = 256
"""How many scattered entries or small files are read between two checks for cancellation."""


class Entry(NamedTuple):
    value: Packed
    windows: Windows | None
    """The entry's input, which still holds the object's bytes if they were read. None for a URL."""
    length: int


class _TooLarge(BaseException):
    """An entry needs memory that must be reserved, and only the call's own thread can reserve any."""


def _refuse_memory(size: int) -> NoReturn:
    raise _TooLarge


class EntryReader:
    """Gathers the entries of one call into batches."""

    def __init__(
        self,
        site: Site,
        decoder: Decoder,
        permissive: bool,
        policy: CachePolicy,
        size: ReadSize | None = None,
    ) -> None:
        """`policy` applies to the pipes of entries that are read whole. A table's calls share `size`."""
        self.done = 0
        """How many entries were read or skipped."""
        self._site = site
        self._decoder = decoder
        self._permissive = permissive
        self._policy = policy
        self._read_size = size or ReadSize()
        self._batch, self._batch_bytes = Batch(), 0
        self._current: tuple[Catalog, int, Windows | str] | None = None
        self._last_length = 0
        self._dense = True
        """Whether the last entries filled their room. If not, reading a run would read the gaps too."""
        self._scan_limit = BLOCK_ROWS
        """How many entries to offer a scan. To offer a whole run after each refusal would be quadratic."""

    def batches(self, selections: Iterable[Selection]) -> Iterator[Batch]:
        """Yields the entries in order. An error is raised after the entries before it were yielded."""
        try:
            for catalog, rows, parts in selections:
                for start in range(0, len(rows), BLOCK_ROWS):
                    some = slice(start, start + BLOCK_ROWS)
                    yield from self._read(catalog, rows[some], parts[some])
        except KioError:
            yield from self._flush()
            raise
        yield from self._flush()

    def each(self, catalog: Catalog, rows: NDArray[np.int64]) -> Iterator[Entry | KioError]:
        """Yields up to BLOCK_ROWS entries one by one, with an error in place of each that cannot be read."""
        block = EntryBlock(catalog, rows, ())
        for i, row in enumerate(rows.tolist()):
            cancellation.check()
            try:
                value, source = self._value(block, i), self._input(block, i)
            except StoreError:
                raise
            except KioError as cause:
                yield catalog.located(cause, row)
            else:
                yield Entry(value, None if isinstance(source, str) else source, self._last_length)

    @property
    def _lists_keys(self) -> bool:
        """A permissive read must open each entry to tell whether it can be read, even for its key alone."""
        return self._decoder.detail is Detail.KEYS and not self._permissive

    def _read(self, catalog: Catalog, rows: NDArray[np.int64], parts: Sequence[Part]) -> Iterator[Batch]:
        catalog.check()
        block = EntryBlock(catalog, rows, parts)
        stored = None if self._lists_keys or self._decoder.reads_payloads else catalog.stored
        if stored and stored.rows[rows].min() >= 0:
            self._decoder.settle(stored.kind)
            block.headers = stored.batch(block.keys, block.rows)
        i = yield from self._read_here(block, until_object=True)
        if i < len(rows):
            yield from self._read_overlapped(block, i)

    def _read_here(self, block: EntryBlock, until_object: bool = False) -> Generator[Batch, None, int]:
        """Reads entries one run after another, and returns the number of the first that it left."""
        catalog, i = block.catalog, 0
        until_object &= not (self._lists_keys or block.headers)
        while i < len(block.rows) and not (until_object and catalog.in_object_store):
            if self._lists_keys:
                taken = self._take_keys(block)
            elif block.headers:
                taken = self._take_one(block, i) if block.parts else self._add(block.headers)
            else:
                taken = (
                    self._take_run(block, i)
                    or self._take_scattered(block, i)
                    or self._take_files(block, i)
                    or self._take_one(block, i)
                )
            i += taken
            self.done += taken
            if self._batch_bytes >= _FULL_BATCH:
                yield from self._flush()
                catalog.check()
        return i

    def _read_overlapped(self, block: EntryBlock, start: int) -> Iterator[Batch]:
        """A run that its own reader cannot deliver is read again here, which also reports any fault."""
        with closing(overlapped(self._read_apart, self._runs(block, start))) as outcomes:
            for run, reader, batches in outcomes:
                if reader and reader._decoder.settled:
                    self._decoder.settle(reader._decoder.kind)
                if not (reader and reader._decoder.settled and reader._decoder.kind == self._decoder.kind):
                    yield from self._read_here(run)
                    continue
                self._dense = reader._dense
                for batch in batches:
                    self.done += self._add(batch) + len(batch.skipped)
                    self._batch_bytes += sum(len(key) + len(str(error)) for key, error in batch.skipped)
                    if self._batch_bytes >= _FULL_BATCH:
                        yield from self._flush()
                        block.catalog.check()

    def _runs(self, block: EntryBlock, i: int) -> Iterator[EntryBlock]:
        while i < len(block.rows):
            stop = (
                block.run_end(i, BATCH_BYTES * self._dense)
                if block.whole[i]
                else block.object_end(i, _MOST_PARTS)
            )
            yield EntryBlock(block.catalog, np.array(block.rows[i:stop]), block.parts[i:stop])
            i = stop

    def _read_apart(self, run: EntryBlock) -> tuple[EntryBlock, EntryReader | None, list[Batch]]:
        """Reads a run with a new reader, in any thread. The reader is None if it failed."""
        memory.reserver.set(_refuse_memory)
        reader = EntryReader(self._site, copy(self._decoder), self._permissive, self._policy, self._read_size)
        try:
            return run, reader, [*reader._read_here(run), *reader._flush()]
        except StoreError:
            raise
        except (KioError, _TooLarge):
            return run, None, []

    def _flush(self) -> Iterator[Batch]:
        batch, self._batch, self._batch_bytes = self._batch, Batch(), 0
        if batch.keys or batch.skipped:
            yield self._decoder.finish(batch)

    def _add(self, batch: Batch) -> int:
        """Returns how many entries that was."""
        self._batch.extend(batch)
        self._batch_bytes += (
            sum(map(len, batch.keys)) + sum(map(len, batch.data)) + _ENTRY_OVERHEAD * len(batch)
        )
        return len(batch)

    def _take_keys(self, block: EntryBlock) -> int:
        self._batch.keys += block.keys
        self._batch_bytes += sum(map(len, block.keys)) + _ENTRY_OVERHEAD * len(block.keys)
        return len(block.keys)

    def _take_run(self, block: EntryBlock, i: int) -> int:
        """Takes what a scan accepts of a run, and returns how many. It leaves faults to `_take_one`."""
        if not (self._decoder.form and self._dense and block.whole[i]):
            return 0
        if block.ends_run(i) and block.tries > 0 and not block.catalog.in_object_store:
            return 0
        values = self._decoder.detail is Detail.VALUES
        if not values and not 0 < block.room[i] < _SMALL_ENTRY:
            return 0
        stop, first = block.run_end(i, BATCH_BYTES - self._batch_bytes), block.offsets[i]
        try:
            windows = self._input(block, i)
            if isinstance(windows, str):
                return 0
            windows.load(first, 1, block.run_bytes(i, stop, self._read_size))
        except StoreError:
            raise
        except KioError:
            return 0
        window = windows.held(first)
        starts = [offset - first for offset in block.offsets[i : min(stop, i + self._scan_limit)]]
        encodings, rows, cols, data = kernels.scan_objects(
            window.view, starts, self._decoder.form, window.final
        )
        self._scan_limit = 4 * len(data) + 1
        if taken := len(data):
            keys, size = block.keys[i : i + taken], sum(map(len, data))
            self._batch.extend(Batch("", keys, encodings, rows, cols, data))
            self._batch_bytes += size + sum(map(len, keys)) + _ENTRY_OVERHEAD * taken
            self._note(size // taken, (starts[taken - 1] + block.room[i + taken - 1]) // taken)
        return taken

    def _take_files(self, block: EntryBlock, i: int) -> int:
        """As `_take_run`, for entries that are files of their own."""
        if block.offsets[i] >= 0 or block.parts or block.tries <= 0 or not self._decoder.settled:
            return 0
        cancellation.check()
        batch, before, limits = self._batch, len(self._batch), self._site.limits
        for row, key in zip(block.rows[i : i + _MOST_SEEKS], block.keys[i : i + _MOST_SEEKS], strict=True):
            if not (value := read_small_file(block.catalog, row, key, self._decoder, limits)):
                block.tries -= 1
                break
            batch.append(key, value)
            self._batch_bytes += len(key) + len(value.data) + _ENTRY_OVERHEAD
            if self._batch_bytes >= _FULL_BATCH:
                break
        block.tries += len(batch) - before
        return len(batch) - before

    def _take_scattered(self, block: EntryBlock, i: int) -> int:
        """As `_take_run`, for entries that are read one by one, or whose headers alone are wanted."""
        decoder = self._decoder
        scan = decoder.scan_header or (
            decoder.scan_value if decoder.reads_payloads and decoder.form else None
        )
        if not (scan and block.whole[i] and block.tries > 0):
            return 0
        cancellation.check()
        try:
            if not (spans := self._spans(block, i)):
                return 0
            batch = read_scattered(block.keys[i : i + len(spans)], spans, scan)
        except StoreError:
            raise
        except KioError:
            batch = Batch()
        taken = len(batch)
        block.tries += taken or -1
        self._scan_limit = 4 * taken + 1
        if decoder.reads_payloads:
            for data, room in zip(batch.data, block.room[i : i + taken], strict=True):
                self._note(len(data), room)
        return self._add(batch)

    def _spans(self, block: EntryBlock, start: int) -> list[Span]:
        """What `_take_scattered` reads. It goes on into another file only if that one is pinned already."""
        windows, values = self._input(block, start), self._decoder.reads_payloads
        if isinstance(windows, str) or (values and windows.source.bucket):
            return []
        files: dict[int, Source | None] = {block.sources[start]: windows.source}
        limits, spans = self._site.limits, list[Span]()
        budget = min(_FULL_BATCH - self._batch_bytes, limits.max_inflight_bytes)
        for i in range(start, min(start + min(self._scan_limit, _MOST_SEEKS), len(block.rows))):
            if not block.whole[i] or budget <= 0 or (values and self._dense and not block.ends_run(i)):
                break
            if (source := block.sources[i]) not in files:
                pinned = block.catalog.pinned_file(source)
                files[source] = pinned.seekable() if pinned and not pinned.bucket else None
            if not (file := files[source]):
                break
            size = self._read_size.guess(block.room[i]) if values else HEADER_BYTES
            size = min(size, limits.max_entry_bytes, limits.max_inflight_bytes)
            spans.append((file, block.offsets[i], size))
            budget -= size
        # One header is no cheaper here, and an object store would be asked twice if it were declined.
        return [] if len(spans) == 1 and windows.source.bucket else spans

    def _take_one(self, block: EntryBlock, i: int) -> int:
        cancellation.check()
        key = block.keys[i]
        try:
            value = self._value(block, i)
        except KioError as cause:
            error = block.catalog.located(cause, block.rows[i])
            if not (self._permissive and is_skippable(error)):
                raise error from None
            self._batch.skipped.append(Skipped(key, error))
            self._batch_bytes += len(key) + len(str(error))
        else:
            self._batch.append(key, value)
            self._batch_bytes += len(key) + len(value.data) + _ENTRY_OVERHEAD
        return 1

    def _value(self, block: EntryBlock, i: int) -> Packed:
        cut, offset = block.cut(i), block.offsets[i]
        if block.headers:  # a stored shape is that of the script's range already
            return Cut(None, cut.part).apply(self._decoder.kind, next(block.headers.slice(i, i + 1).values()))
        windows = self._input(block, i)
        if isinstance(windows, str):
            return self._load_url(windows if offset < 0 else f"{windows}:{offset}", cut)
        wanted = HEADER_BYTES
        if self._decoder.reads_payloads and cut == WHOLE:
            wanted = self._read_size.guess(block.room[i]) if offset >= 0 else BATCH_BYTES
            if self._dense and block.whole[i]:
                wanted = block.run_bytes(i, block.run_end(i, BATCH_BYTES), self._read_size)
        try:
            value, length = self._decoder.read(windows, None if offset < 0 else offset, cut, wanted)
        except KioError as error:
            if not isinstance(block.catalog, ScriptCatalog) or str(error).startswith(windows.name):
                raise
            raise located(error, _file_place(windows, offset)) from None
        self._note(length, block.room[i])
        if value.encoding == Encoding.AUDIO_FILE:
            file = f": {_file_place(windows, offset)}" if isinstance(block.catalog, ScriptCatalog) else ""
            return placed(value, block.catalog.entry_place(block.rows[i], block.keys[i]) + file)
        # A view of a few rows would keep a large read alive, and the batch's size would not count it.
        return value if cut == WHOLE else value._replace(data=bytes(value.data))

    def _input(self, block: EntryBlock, i: int) -> Windows | str:
        """Consecutive entries of a source share one input, so that a pipe runs once for all their ranges."""
        current = self._current
        if current is None or current[0] is not block.catalog or current[1] != block.sources[i]:
            is_cut = block.ranges[i] >= 0 or bool(block.parts and block.parts[i])
            source = block.catalog.source(block.rows[i], CachePolicy.ALL if is_cut else self._policy)
            windows = source if isinstance(source, str) else Windows(source, self._site.limits)
            if not isinstance(source, str) and source.bucket:
                block.catalog.in_object_store = True
            current = self._current = (block.catalog, block.sources[i], windows)
        return current[2]

    def _load_url(self, url: str, cut: Cut) -> Packed:
        batch = self._site.load_url(url, self._decoder.kind if self._decoder.settled else "")
        self._decoder.settle(batch.kind)
        value = decoded(next(batch.values()))
        value = value if cut == WHOLE else cut.apply(batch.kind, value)
        return (
            value if self._decoder.detail is Detail.VALUES else Packed(Encoding.NONE, value.rows, value.cols)
        )

    def _note(self, length: int, room: int) -> None:
        self._read_size.note(length)
        self._last_length = length
        self._dense = room <= 2 * length + CHEAP_BYTES


def _file_place(windows: Windows, offset: int) -> str:
    return windows.name if offset < 0 else f"{windows.name}, byte {offset}"
