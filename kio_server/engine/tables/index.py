"""A table made ready for lookups: its catalogs, and a hash index over their keys."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Detail, Part
from kio_client.core.batch import Batch, Encoding
from kio_client.core.errors import DataError, KioError, MissingKeyError
from kio_client.core.keys import quoted
from kio_client.kernels import KeyIndex, Strings
from kio_server.engine.readers.cached_reads import cached_read
from kio_server.engine.readers.catalogs import LISTED_ROWS, Catalog, Shapes
from kio_server.engine.readers.entries import BLOCK_ROWS, EntryReader, Selection
from kio_server.engine.readers.entry_blocks import ReadSize
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import suppress_file_errors

BatchesWithProgress = Iterator[tuple[Batch, int]]
"""Each batch comes with the number of the call's entries that were read or skipped up to its end."""

PROBED_ROWS = 256
"""How many entries are read in search of one that shows the table's kind."""
FULL_KINDS = {"matrix_shape": "float_matrix", "wave_info": "wave"}
"""For each kind that reads only headers, the kind that reads the same entries in full."""
_KEYS_AT_ONCE = 4 * BLOCK_ROWS
"""A listing of keys costs a server more for each message than for the bytes in it."""


class Index:
    """Rows number the entries of all catalogs in order."""

    def __init__(self, site: Site, name: str, catalogs: list[Catalog], kind: str, permissive: bool) -> None:
        self._site = site
        self._name = name
        self.catalogs = catalogs
        self._kind = kind
        self._permissive = permissive
        self._read_size = ReadSize()
        self._answers_from_memory = all(catalog.answers_from_memory for catalog in catalogs)
        self._starts = list(accumulate(map(len, catalogs), initial=0))
        keys = [catalog.columns.keys for catalog in catalogs]
        joined = keys[0] if len(keys) == 1 else Strings.join(keys)
        self._keys = KeyIndex(joined)
        self.nbytes = self._keys.nbytes + sum(catalog.nbytes for catalog in catalogs)
        self.nbytes += joined.nbytes if len(keys) > 1 else 0

    def __len__(self) -> int:
        return self._starts[-1]

    def fetch(
        self, keys: Sequence[bytes], parts: Sequence[Part], detail: Detail, skip_missing: bool, done: int = 0
    ) -> BatchesWithProgress:
        rows = self._find(keys, skip_missing)
        if skip_missing:
            parts = [part for part, row in zip(parts, rows, strict=False) if row >= 0]
            rows = [row for row in rows if row >= 0]
        rows, parts = rows[done:], parts[done:]
        if len(self.catalogs) == 1:
            return self._read([(self.catalogs[0], np.array(rows, np.int64), parts)], detail, done)
        selections: list[Selection] = []
        start = 0
        for number, group in groupby(rows, self._catalog_number):
            within = np.array(list(group), np.int64) - self._starts[number]
            selections.append((self.catalogs[number], within, parts[start : start + len(within)]))
            start += len(within)
        return self._read(selections, detail, done)

    def cached_read(
        self, keys: Sequence[bytes], detail: Detail, skip_missing: bool
    ) -> tuple[Batch, bool] | None:
        """Returns as much of `fetch` as a cached read takes, and whether that is all. None for nothing."""
        if self._site.gives_cursors and not self._answers_from_memory:
            return None
        rows = self._find(keys, skip_missing)
        if -1 in rows:
            keys = [key for key, row in zip(keys, rows, strict=True) if row >= 0]
        places = [self._catalog_and_row(row) for row in rows if row >= 0]
        for catalog in {catalog for catalog, _ in places}:
            catalog.check()
        decoder = Decoder(self._kind, detail)
        batch = cached_read(self._site, decoder, self._read_size, keys, places, self._permissive)
        return (batch, len(batch) == len(keys)) if batch.keys or not keys else None

    def scan(self, detail: Detail, done: int = 0) -> BatchesWithProgress:
        step = _KEYS_AT_ONCE if detail is Detail.KEYS else BLOCK_ROWS
        for catalog, first in zip(self.catalogs, self._starts, strict=False):
            for start in range(max(done - first, 0), len(catalog), step):
                rows = np.arange(start, min(start + step, len(catalog)))
                if detail is Detail.SHAPES and not catalog.stored:
                    yield from self._shapes(catalog, rows, first + start)
                else:
                    yield from self._read([(catalog, rows, ())], detail, first + start)
        if done <= len(self) and (skipped := [each for catalog in self.catalogs for each in catalog.skipped]):
            yield Batch(self._kind, skipped=skipped), len(self) + 1

    def still_holds(self, detail: Detail, rows: range) -> bool:
        """Whether a batch of keys or shapes that `scan` gave is still true. Raises if a file has changed."""
        if not rows:
            return True
        catalog, first = self._catalog_and_row(rows.start)
        if detail is Detail.SHAPES and not catalog.stored:
            return catalog.shapes_hold(np.arange(first, first + len(rows)))
        catalog.check()
        return True

    def kind(self) -> str:
        """Empty if none was given, and the first entries do not show one."""
        return self._kind or self._probed_kind("")

    def first_known(self, keys: Sequence[bytes]) -> bytes:
        """The first of these keys that the table has; empty if it has none."""
        return next((key for key, row in zip(keys, self._keys.find(keys), strict=True) if row >= 0), b"")

    def locate(self, key: bytes) -> tuple[Catalog, int] | None:
        """The catalog and the row in which a key is first listed."""
        [row] = self._keys.find([key])
        return None if row < 0 else self._catalog_and_row(row)

    def repeats(self) -> dict[int, KioError]:
        """For each key that is there more than once, its second row and the error for it."""
        errors: dict[int, KioError] = {}
        for first, second in self._keys.duplicates.items():
            catalog, row = self._catalog_and_row(first)
            errors[second] = self._repeated(catalog.columns.keys[row], first)
        return errors

    def _repeated(self, key: bytes, row: int) -> DataError:
        places = f"{self._place(row)} and at {self._place(self._keys.duplicates[row])}"
        return DataError(f"the key {quoted(key)} is there twice, at {places}. Remove one of them")

    def _find(self, keys: Sequence[bytes], skip_missing: bool) -> list[int]:
        """Returns the row of each key, or -1 for one to skip. Raises for a missing or duplicate key."""
        rows = self._keys.find(keys)
        if -1 in rows:
            for catalog in self.catalogs:  # "no such key" is an answer too, and must be of this version
                catalog.check()
            if not skip_missing:
                raise MissingKeyError(f"{self._name} has no key {quoted(keys[rows.index(-1)])}")
        if duplicates := self._keys.duplicates:
            for key, row in zip(keys, rows, strict=True):
                if row in duplicates:
                    raise self._repeated(key, row)
        return rows

    def _reader(self, decoder: Decoder) -> EntryReader:
        return EntryReader(self._site, decoder, self._permissive, CachePolicy.AUDIO, self._read_size)

    def _read(self, selections: list[Selection], detail: Detail, done: int) -> BatchesWithProgress:
        if detail is Detail.LISTING:
            for catalog, rows, _ in selections:
                catalog.check()
                for start in range(0, len(rows), LISTED_ROWS):
                    done += len(some := rows[start : start + LISTED_ROWS])
                    yield catalog.listing(some), done
            return
        decoder = Decoder(self._kind, detail)
        reader = self._reader(decoder)
        for batch in reader.batches(selections):
            if batch.keys and not decoder.settled and detail is not Detail.KEYS:
                decoder.settle(self._probed_kind(decoder.kind))
                decoder.finish(batch)
            yield batch, done + reader.done

    def _shapes(self, catalog: Catalog, rows: NDArray[np.int64], done: int) -> BatchesWithProgress:
        """Reads each entry's header the first time, and answers from memory after that."""
        shapes = catalog.shapes
        if shapes and shapes.rows[rows].min() >= 0 and catalog.shapes_hold(rows):
            count, keys = len(rows), catalog.columns.keys.take(rows)
            heights, widths = shapes.rows[rows].tolist(), shapes.cols[rows].tolist()
            kind = self._kind or shapes.kind or "float_matrix"
            yield Batch(kind, keys, [Encoding.NONE] * count, heights, widths, [b""] * count), done + count
            return
        for batch, count in self._read([(catalog, rows, ())], Detail.SHAPES, 0):
            if not batch.skipped:
                if catalog.shapes is None:
                    unknown = np.full(len(catalog), -1)
                    catalog.shapes = Shapes(batch.kind, unknown, np.zeros(len(catalog), np.int32))
                read = rows[count - len(batch) : count]
                catalog.shapes.cols[read] = batch.cols
                catalog.shapes.rows[read] = batch.rows  # last, since it tells other threads that both are set
            yield batch, done + count

    def _probed_kind(self, default: str) -> str:
        """`[ ]` is an empty matrix or an empty vector. The entries at the table's start say which."""
        decoder = Decoder("", Detail.SHAPES)
        reader = EntryReader(self._site, decoder, permissive=True, policy=CachePolicy.AUDIO)
        with suppress_file_errors():
            for catalog, row in map(self._catalog_and_row, range(min(len(self), PROBED_ROWS))):
                list(reader.batches([(catalog, np.array([row]), ())]))
                if decoder.settled:
                    break
        return decoder.kind if decoder.settled else default

    def _catalog_number(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _catalog_and_row(self, row: int) -> tuple[Catalog, int]:
        number = self._catalog_number(row)
        return self.catalogs[number], row - self._starts[number]

    def _place(self, row: int) -> str:
        catalog, within = self._catalog_and_row(row)
        return catalog.place(within)
