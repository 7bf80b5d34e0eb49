"""Reading the entries that a catalog lists, in any order, with one read for each run of neighbours."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core import cancellation
from kio_client.core.backend import Detail, Part
from kio_client.core.batch import BATCH_BYTES, Batch, Encoding, Packed, Skipped
from kio_client.core.errors import KioError, is_skippable, located
from kio_client.core.keys import to_text
from kio_server.engine import codecs
from kio_server.engine.codecs import kernels
from kio_server.engine.readers.catalogs import Catalog, ScriptCatalog
from kio_server.engine.readers.objects import WHOLE, Cut, Decoder
from kio_server.engine.readers.windows import HEADER_BYTES, Windows
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sites.base import Site

Rows = NDArray[np.int64]
Stretch = tuple[Catalog, Rows, Sequence[Part]]
"""Some rows of a catalog, with no parts or one for each."""

BLOCK_ROWS = 4096
"""How many entries are planned at once."""
_CHEAP_BYTES = 8 << 10
"""Reading this many bytes in vain costs no more than a system call."""
_SMALL_ENTRY = 16 << 10
_ENTRY_OVERHEAD = 16
_MOST_SEEKS = 256
"""Between two looks at whether the call was cancelled."""


class Entry(NamedTuple):
    value: Packed
    windows: Windows | None
    """Its input, which holds all of the object if all was read. None for a URL."""
    length: int


class _Plan:
    """Where some entries lie, as lists, and which of them follow each other in one file."""

    def __init__(self, catalog: Catalog, rows: Rows, parts: Sequence[Part]) -> None:
        columns = catalog.columns
        self.catalog = catalog
        self.rows: list[int] = rows.tolist()
        self.keys = columns.keys.take(rows)
        self.parts = parts
        sources, offsets, ranges = columns.source_ids[rows], columns.offsets[rows], columns.range_ids[rows]
        self.sources: list[int] = sources.tolist()
        self.offsets: list[int] = offsets.tolist()
        self.ranges: list[int] = ranges.tolist()

        # No file says how long an entry is, but as a rule it ends where the next one listed begins.
        following = np.minimum(rows + 1, len(catalog) - 1)
        room = (columns.offsets[following] - offsets) * (columns.source_ids[following] == sources)
        self.room: list[int] = room.tolist()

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

    def __init__(self, site: Site, decoder: Decoder, permissive: bool, keep: CachePolicy) -> None:
        """`keep` is for the pipes of entries that are read whole."""
        self.done = 0
        """How many entries were read or skipped."""
        self._site = site
        self._decoder = decoder
        self._permissive = permissive
        self._keep = keep
        self._batch, self._size = Batch(), 0
        self._current: tuple[Catalog, int, Windows | str] | None = None
        self._last_length = 0
        self._dense = True
        """Whether entries have filled the room up to the next one. In a subset of an archive they do not."""
        self._reach = BLOCK_ROWS
        """How many entries to offer a scan. A whole run for each that it declines would be quadratic."""

    def batches(self, stretches: Iterable[Stretch]) -> Iterator[Batch]:
        """The entries in order. An error comes after the entries before it."""
        try:
            for catalog, rows, parts in stretches:
                for start in range(0, len(rows), BLOCK_ROWS):
                    block = slice(start, start + BLOCK_ROWS)
                    yield from self._read(catalog, rows[block], parts[block])
        except KioError:
            yield from self._flush()
            raise
        yield from self._flush()

    def each(self, catalog: Catalog, rows: Rows) -> Iterator[Entry | KioError]:
        """Up to BLOCK_ROWS entries one by one, with an error in place of each that cannot be read."""
        plan = _Plan(catalog, rows, ())
        for i, row in enumerate(rows.tolist()):
            cancellation.check()
            try:
                value, source = self._value(plan, i), self._input(plan, i)
            except KioError as cause:
                yield catalog.located(cause, row)
            else:
                yield Entry(value, None if isinstance(source, str) else source, self._last_length)

    def _read(self, catalog: Catalog, rows: Rows, parts: Sequence[Part]) -> Iterator[Batch]:
        catalog.check()
        plan = _Plan(catalog, rows, parts)
        # Only opening an entry tells whether a permissive read has it.
        listing = self._decoder.detail is Detail.KEYS and not self._permissive
        i = 0
        while i < len(rows):
            if listing:
                taken = self._take_keys(plan)
            else:
                taken = self._take_run(plan, i) or self._take_shapes(plan, i) or self._take_one(plan, i)
            i += taken
            self.done += taken
            if self._size >= BATCH_BYTES * 3 // 4:
                yield from self._flush()
                catalog.check()

    def _flush(self) -> Iterator[Batch]:
        batch, self._batch, self._size = self._batch, Batch(), 0
        if batch.keys or batch.skipped:
            yield self._decoder.finish(batch)

    def _take_keys(self, plan: _Plan) -> int:
        self._batch.keys += plan.keys
        self._size += sum(map(len, plan.keys)) + _ENTRY_OVERHEAD * len(plan.keys)
        return len(plan.keys)

    def _take_run(self, plan: _Plan, i: int) -> int:
        """Takes the plain entries of a run in bulk. Whatever is amiss, it leaves to `_take_one`."""
        if not (self._decoder.form and self._dense and plan.whole[i]):
            return 0
        values = self._decoder.detail is Detail.VALUES
        if not values and not 0 < plan.room[i] < _SMALL_ENTRY:
            return 0
        stop, first = plan.run_end(i, BATCH_BYTES - self._size), plan.offsets[i]
        last = plan.offsets[stop - 1] - first
        try:
            windows = self._input(plan, i)
            if isinstance(windows, str):
                return 0
            windows.load(first, 1, last + self._guess(plan.room[stop - 1]))
        except KioError:
            return 0
        window = windows.held(first)
        starts = [offset - first for offset in plan.offsets[i : min(stop, i + self._reach)]]
        encodings, rows, cols, data = kernels.scan_objects(
            window.view, starts, self._decoder.form, window.final
        )
        self._reach = 4 * len(data) + 1
        if taken := len(data):
            keys, size = plan.keys[i : i + taken], sum(map(len, data))
            self._batch.extend(Batch("", keys, encodings, rows, cols, data))
            self._size += size + sum(map(len, keys)) + _ENTRY_OVERHEAD * taken
            self._note(size // taken, (starts[taken - 1] + plan.room[i + taken - 1]) // taken)
        return taken

    def _take_shapes(self, plan: _Plan, i: int) -> int:
        """As `_take_run`, for plain matrices that lie far apart, if only their shapes are wanted."""
        if not (plan.whole[i] and self._decoder.reads_matrix_shapes):
            return 0
        cancellation.check()
        offsets = plan.offsets[i : plan.file_end(i, min(self._reach, _MOST_SEEKS))]
        try:
            windows = self._input(plan, i)
            if isinstance(windows, str):
                return 0
            file = windows.source
            heads = file.read_ranges((offset, HEADER_BYTES) for offset in offsets)
        except KioError:
            return 0
        taken = 0
        for head, offset in zip(heads, offsets, strict=True):
            if not (shape := kernels.scan_shape(head, file.size - offset)):
                break
            key = plan.keys[i + taken]
            self._batch.append(key, Packed(Encoding.NONE, *shape))
            self._size += len(key) + _ENTRY_OVERHEAD
            taken += 1
        self._reach = 4 * taken + 1
        return taken

    def _take_one(self, plan: _Plan, i: int) -> int:
        cancellation.check()
        key = plan.keys[i]
        try:
            value = self._value(plan, i)
        except KioError as cause:
            error = plan.catalog.located(cause, plan.rows[i])
            if not (self._permissive and is_skippable(error)):
                raise error from None
            self._batch.skipped.append(Skipped(key, error))
            self._size += len(key) + len(str(error))
        else:
            self._batch.append(key, value)
            self._size += len(key) + len(value.data) + _ENTRY_OVERHEAD
        return 1

    def _value(self, plan: _Plan, i: int) -> Packed:
        cut, offset = plan.cut(i), plan.offsets[i]
        windows = self._input(plan, i)
        if isinstance(windows, str):
            return self._load_url(windows if offset < 0 else f"{windows}:{offset}", cut)
        wanted = HEADER_BYTES
        if self._decoder.reads_payloads and cut == WHOLE:
            wanted = self._guess(plan.room[i]) if offset >= 0 else BATCH_BYTES
            if self._dense and plan.whole[i]:
                wanted += plan.offsets[plan.run_end(i, BATCH_BYTES) - 1] - offset
        try:
            value, length = self._decoder.read(windows, None if offset < 0 else offset, cut, wanted)
        except KioError as error:
            if not isinstance(plan.catalog, ScriptCatalog) or str(error).startswith(windows.name):
                raise
            raise located(error, windows.name if offset < 0 else f"{windows.name}, byte {offset}") from None
        self._note(length, plan.room[i])
        # A view of a few rows would keep all of a large read alive, unseen by the batch's size.
        return value if cut == WHOLE else value._replace(data=bytes(value.data))

    def _input(self, plan: _Plan, i: int) -> Windows | str:
        """Consecutive entries of one source share it, so that a pipe runs once for all their ranges."""
        current = self._current
        if current is None or current[0] is not plan.catalog or current[1] != plan.sources[i]:
            is_cut = plan.ranges[i] >= 0 or bool(plan.parts and plan.parts[i])
            source = plan.catalog.source(plan.rows[i], CachePolicy.ALL if is_cut else self._keep)
            windows = source if isinstance(source, str) else Windows(source, self._site.limits)
            current = self._current = (plan.catalog, plan.sources[i], windows)
        return current[2]

    def _load_url(self, url: str, cut: Cut) -> Packed:
        batch = self._site.load_url(url, self._decoder.kind if self._decoder.settled else "")
        self._decoder.settle(batch.kind)
        value = next(batch.values())
        value = value if cut == WHOLE else cut.apply(batch.kind, value)
        return (
            value if self._decoder.detail is Detail.VALUES else Packed(Encoding.NONE, value.rows, value.cols)
        )

    def _guess(self, room: int) -> int:
        """How much to read for an entry of unknown length."""
        if self._dense and 0 < room <= 4 * BATCH_BYTES:
            return room
        return min(self._last_length, _CHEAP_BYTES) + HEADER_BYTES

    def _note(self, length: int, room: int) -> None:
        self._last_length = length
        self._dense = room <= 2 * length + _CHEAP_BYTES
