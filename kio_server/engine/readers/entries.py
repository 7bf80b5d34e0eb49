"""Reads the entries that a catalog lists, in any order, with one read for each run of neighbours.

The scan kernels take entries in bulk. An entry that they decline goes to its codec, which also reports any
fault. A cached read uses the kernels alone, on bytes in the page cache, so that an event loop may run it.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core import cancellation
from kio_client.core.backend import Detail, Part
from kio_client.core.batch import BATCH_BYTES, MESSAGE_BYTES, Batch, Encoding, Packed, Skipped
from kio_client.core.errors import KioError, is_skippable, located
from kio_client.core.keys import quoted, to_text
from kio_client.values.audio import decoded, placed
from kio_server.engine import codecs
from kio_server.engine.codecs import kernels
from kio_server.engine.readers.catalogs import Catalog, ScriptCatalog
from kio_server.engine.readers.objects import WHOLE, Cut, Decoder
from kio_server.engine.readers.windows import HEADER_BYTES, Windows
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Source

Selection = tuple[Catalog, NDArray[np.int64], Sequence[Part]]
"""Some rows of a catalog, with either no parts or one part for each row."""

BLOCK_ROWS = 4096
"""How many entries are located at once."""
_CHEAP_BYTES = 8 << 10
"""Reading this many bytes in vain costs no more than a system call."""
_SMALL_ENTRY = 16 << 10
"""The shapes of smaller entries are cheaper to read in one run than with a seek for each."""
_PAGE = 4096
_LARGEST_BLIND_READ = 128 << 10
"""A value keeps the whole of its read alive, so a read that the catalog cannot size stays small."""
_ENTRY_OVERHEAD = 16
_MOST_SEEKS = 256
"""How many headers are read between two checks for cancellation."""


class Entry(NamedTuple):
    value: Packed
    windows: Windows | None
    """The entry's input, which still holds the object's bytes if they were read. None for a URL."""
    length: int


class ReadSize:
    """The rule for how much to read for an entry, whose length no file states. Threads may share it."""

    def __init__(self) -> None:
        self._ample = _PAGE
        """A size that would have held each of the recent entries."""

    def guess(self, room: int) -> int:
        """`room` is the distance to the next entry listed. It is too much if a script leaves entries out."""
        return room if 0 < room <= self._ample else min(self._ample, _LARGEST_BLIND_READ)

    def note(self, length: int) -> None:
        self._ample = min(max(_PAGE + length * 3 // 2, self._ample * 15 // 16), MESSAGE_BYTES)


class _EntryBlock:
    """Where some entries lie, as lists, and which of them follow each other in one file."""

    def __init__(self, catalog: Catalog, rows: NDArray[np.int64], parts: Sequence[Part]) -> None:
        columns = catalog.columns
        self.catalog = catalog
        self.rows: list[int] = rows.tolist()
        self.keys = columns.keys.take(rows)
        self.parts = parts
        self.headers: Batch | None = None
        """The entries' shapes from a stored index, if the call wants no more than those."""
        sources, offsets, ranges = columns.source_ids[rows], columns.offsets[rows], columns.range_ids[rows]
        self.sources: list[int] = sources.tolist()
        self.offsets: list[int] = offsets.tolist()
        self.ranges: list[int] = ranges.tolist()

        following = np.minimum(rows + 1, len(catalog) - 1)
        room = (columns.offsets[following] - offsets) * (columns.source_ids[following] == sources)
        self.room: list[int] = room.tolist()
        """The distance to the next entry listed. It is 0 or less if that one does not follow in the file."""

        whole = (ranges < 0) & (offsets >= 0)
        if parts:
            whole &= [part is None for part in parts]
        self.whole: list[bool] = whole.tolist()
        gaps = offsets[1:] - offsets[:-1]
        joined = whole[:-1] & whole[1:] & (gaps > 0) & (gaps <= room[:-1] + _CHEAP_BYTES)
        joined &= sources[1:] == sources[:-1]
        self._run_ends: list[int] = [*(np.flatnonzero(~joined) + 1).tolist(), len(rows)]

    def run_end(self, start: int, span: int) -> int:
        """The end of the run of neighbours from `start` on that begin within `span` bytes."""
        stop = self._run_ends[bisect_right(self._run_ends, start)]
        return bisect_right(self.offsets, self.offsets[start] + span, start + 1, stop)

    def file_end(self, start: int, most: int) -> int:
        """The end of the first `most` entries from `start` on that lie whole in one file, in any order."""
        stop, source = min(start + most, len(self.rows)), self.sources[start]
        return next((i for i in range(start, stop) if not self.whole[i] or self.sources[i] != source), stop)

    def cut(self, i: int) -> Cut:
        part = self.parts[i] if self.parts else None
        if self.ranges[i] < 0:
            return Cut(None, part)
        return Cut(codecs.Range.parse(to_text(self.catalog.columns.ranges[self.ranges[i]])), part)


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

    def cached_read(self, keys: Sequence[bytes], places: Iterable[tuple[Catalog, int]]) -> Batch:
        """Returns the first entries, up to one that needs a disk or a codec, or does not fit a message.

        It waits for no disk and no lock, and raises only if a file has changed. It makes no _EntryBlock,
        which would cost more than reading a few entries does.
        """
        if self._lists_keys:
            self._batch.keys += keys
        elif self._decoder.detail is Detail.VALUES:
            limits, sources = self._site.limits, set()
            budget = min(MESSAGE_BYTES, limits.max_entry_bytes, limits.max_inflight_bytes)
            for key, (catalog, row) in zip(keys, places, strict=True):
                source, offset, room = catalog.stored_at(row)
                if not (source and (size := self._take_cached(key, source, offset, min(room, budget)))):
                    break
                budget -= size
                sources.add(source)
            for source in sources:
                source.check()  # after the reads, so that a change during them is seen
        return self._decoder.finish(self._batch)

    def each(self, catalog: Catalog, rows: NDArray[np.int64]) -> Iterator[Entry | KioError]:
        """Yields up to BLOCK_ROWS entries one by one, with an error in place of each that cannot be read."""
        block = _EntryBlock(catalog, rows, ())
        for i, row in enumerate(rows.tolist()):
            cancellation.check()
            try:
                value, source = self._value(block, i), self._input(block, i)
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
        block = _EntryBlock(catalog, rows, parts)
        stored = None if self._lists_keys or self._decoder.reads_payloads else catalog.stored
        if stored and stored.rows[rows].min() >= 0:
            self._decoder.settle(stored.kind)
            block.headers = stored.batch(block.keys, block.rows)
        i = 0
        while i < len(rows):
            if self._lists_keys:
                taken = self._take_keys(block)
            elif block.headers:
                taken = self._take_one(block, i) if parts else self._take_headers(block.headers)
            else:
                taken = self._take_run(block, i) or self._take_shapes(block, i) or self._take_one(block, i)
            i += taken
            self.done += taken
            if self._batch_bytes >= BATCH_BYTES * 3 // 4:
                yield from self._flush()
                catalog.check()

    def _flush(self) -> Iterator[Batch]:
        batch, self._batch, self._batch_bytes = self._batch, Batch(), 0
        if batch.keys or batch.skipped:
            yield self._decoder.finish(batch)

    def _take_keys(self, block: _EntryBlock) -> int:
        self._batch.keys += block.keys
        self._batch_bytes += sum(map(len, block.keys)) + _ENTRY_OVERHEAD * len(block.keys)
        return len(block.keys)

    def _take_headers(self, headers: Batch) -> int:
        self._batch.extend(headers)
        self._batch_bytes += sum(map(len, headers.keys)) + 2 * _ENTRY_OVERHEAD * len(headers)
        return len(headers)

    def _take_run(self, block: _EntryBlock, i: int) -> int:
        """Takes what a scan accepts of a run, and returns how many. It leaves faults to `_take_one`."""
        if not (self._decoder.form and self._dense and block.whole[i]):
            return 0
        values = self._decoder.detail is Detail.VALUES
        if not values and not 0 < block.room[i] < _SMALL_ENTRY:
            return 0
        stop, first = block.run_end(i, BATCH_BYTES - self._batch_bytes), block.offsets[i]
        last = block.offsets[stop - 1] - first
        try:
            windows = self._input(block, i)
            if isinstance(windows, str):
                return 0
            windows.load(first, 1, last + self._read_size.guess(block.room[stop - 1]))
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

    def _take_cached(self, key: bytes, source: Source, offset: int, room: int) -> int:
        """Takes one entry from the page cache. Returns the size of the read that holds it, or else 0."""
        size = self._read_size.guess(room) if room > 0 else 0
        while (view := source.read_cached(offset, size)) and (form := self._decoder.form_of(view)):
            final = offset + len(view) == source.size
            encodings, rows, cols, data = kernels.scan_objects(view, (0,), form, final)
            if data:
                batch = self._batch
                batch.keys.append(key)
                batch.encodings += encodings
                batch.rows += rows
                batch.cols += cols
                batch.data += data
                self._read_size.note(len(data[0]))
                return size
            if size >= room or len(view) < size:
                break
            size = min(2 * size, room)
        return 0

    def _take_shapes(self, block: _EntryBlock, i: int) -> int:
        """As `_take_run`, for matrices that lie far apart, if only their shapes are wanted."""
        if not (block.whole[i] and self._decoder.reads_matrix_shapes):
            return 0
        cancellation.check()
        offsets = block.offsets[i : block.file_end(i, min(self._scan_limit, _MOST_SEEKS))]
        try:
            windows = self._input(block, i)
            if isinstance(windows, str):
                return 0
            file = windows.source
            heads = file.read_ranges((offset, HEADER_BYTES) for offset in offsets)
        except KioError:
            return 0
        rows, cols = [], []
        for head, offset in zip(heads, offsets, strict=True):
            if not (shape := kernels.scan_shape(head, file.size - offset)):
                break
            rows.append(shape[0])
            cols.append(shape[1])
        taken = len(rows)
        keys = block.keys[i : i + taken]
        self._batch.extend(Batch("", keys, [Encoding.NONE] * taken, rows, cols, [b""] * taken))
        self._batch_bytes += sum(map(len, keys)) + _ENTRY_OVERHEAD * taken
        self._scan_limit = 4 * taken + 1
        return taken

    def _take_one(self, block: _EntryBlock, i: int) -> int:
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

    def _value(self, block: _EntryBlock, i: int) -> Packed:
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
                wanted += block.offsets[block.run_end(i, BATCH_BYTES) - 1] - offset
        try:
            value, length = self._decoder.read(windows, None if offset < 0 else offset, cut, wanted)
        except KioError as error:
            if not isinstance(block.catalog, ScriptCatalog) or str(error).startswith(windows.name):
                raise
            raise located(error, _file_place(windows, offset)) from None
        self._note(length, block.room[i])
        if value.encoding == Encoding.AUDIO_FILE:
            file = f": {_file_place(windows, offset)}" if isinstance(block.catalog, ScriptCatalog) else ""
            return placed(value, f"{block.catalog.place(block.rows[i])}, key {quoted(block.keys[i])}{file}")
        # A view of a few rows would keep a large read alive, and the batch's size would not count it.
        return value if cut == WHOLE else value._replace(data=bytes(value.data))

    def _input(self, block: _EntryBlock, i: int) -> Windows | str:
        """Consecutive entries of a source share one input, so that a pipe runs once for all their ranges."""
        current = self._current
        if current is None or current[0] is not block.catalog or current[1] != block.sources[i]:
            is_cut = block.ranges[i] >= 0 or bool(block.parts and block.parts[i])
            source = block.catalog.source(block.rows[i], CachePolicy.ALL if is_cut else self._policy)
            windows = source if isinstance(source, str) else Windows(source, self._site.limits)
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
        self._dense = room <= 2 * length + _CHEAP_BYTES


def _file_place(windows: Windows, offset: int) -> str:
    return windows.name if offset < 0 else f"{windows.name}, byte {offset}"
