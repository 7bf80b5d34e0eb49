"""Where some entries of a catalog lie, which of them can share a read, and how much to read for one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Part
from kio_client.core.batch import BATCH_BYTES, MESSAGE_BYTES, Batch
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.objects import Cut

CHEAP_BYTES = 8 << 10
"""Reading this many bytes in vain costs no more than a system call."""
_PAGE = 4096
_FIRST_TRIES = 3
_LARGEST_BLIND_READ = 128 << 10
"""A value keeps the whole of its read alive, so a read that the catalog cannot size stays small."""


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


class EntryBlock:
    """Where some entries lie, as lists, and which of them follow each other in one file."""

    def __init__(self, catalog: Catalog, rows: NDArray[np.int64], parts: Sequence[Part]) -> None:
        columns = catalog.columns
        self.catalog = catalog
        self.rows: list[int] = rows.tolist()
        self.keys = columns.keys.take(rows)
        self.parts = parts
        self.headers: Batch | None = None
        """The entries' shapes from a stored index, if the call wants no more than those."""
        self.tries = _FIRST_TRIES
        """How many more reads for a single entry's scan may be in vain. Each that is not adds one."""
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
        joined = whole[:-1] & whole[1:] & (gaps > 0) & (gaps <= room[:-1] + CHEAP_BYTES)
        joined &= sources[1:] == sources[:-1]
        self._run_ends: list[int] = [*(np.flatnonzero(~joined) + 1).tolist(), len(rows)]

    def run_end(self, start: int, span: int) -> int:
        """The end of the run of neighbours from `start` on that begin within `span` bytes."""
        stop = self._run_ends[bisect_right(self._run_ends, start)]
        return bisect_right(self.offsets, self.offsets[start] + span, start + 1, stop)

    def run_bytes(self, start: int, stop: int, size: ReadSize) -> int:
        """How much to read for a run. If the run goes on after `stop`, its last entry needs no guess."""
        room, goes_on = self.room[stop - 1], self._run_ends[bisect_right(self._run_ends, start)] > stop
        last = room if goes_on and 0 < room <= BATCH_BYTES else size.guess(room)
        return self.offsets[stop - 1] - self.offsets[start] + last

    def ends_run(self, i: int) -> bool:
        return self._run_ends[bisect_right(self._run_ends, i)] == i + 1

    def object_end(self, start: int, most: int) -> int:
        """The end of the first `most` entries from `start` on that are parts of one object."""
        stop, place = min(start + most, len(self.rows)), (self.sources[start], self.offsets[start])
        return next((i for i in range(start, stop) if (self.sources[i], self.offsets[i]) != place), stop)

    def cut(self, i: int) -> Cut:
        part = self.parts[i] if self.parts else None
        return Cut(None, part) if self.ranges[i] < 0 else self.catalog.cut(self.rows[i], part)
