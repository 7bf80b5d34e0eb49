"""A table made ready for lookups: its catalogs, and a hash index over their keys."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby

import numpy as np

from kio_client.core.backend import Detail, Part
from kio_client.core.batch import Batch, Encoding
from kio_client.core.errors import DataError, KioError, MissingKeyError
from kio_client.core.keys import quoted
from kio_client.kernels import KeyIndex, Strings
from kio_server.engine.readers.cached_read import AtHand
from kio_server.engine.readers.catalogs import Catalog, Shapes
from kio_server.engine.readers.entries import BLOCK_ROWS, EntryReader, Rows, Stretch
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sites.base import Site

Counted = Iterator[tuple[Batch, int]]
"""Batches, each with how many of the call's entries are dealt with once it is delivered."""

PROBED_ROWS = 256
"""How many entries are looked into for one that shows the table's kind."""


class Index:
    """Rows number the entries of all catalogs in order."""

    def __init__(self, site: Site, name: str, catalogs: list[Catalog], kind: str, permissive: bool) -> None:
        self._site = site
        self._name = name
        self.catalogs = catalogs
        self._kind = kind
        self._permissive = permissive
        self._at_hand = AtHand(kind, site.limits)
        self._in_memory = all(catalog.answers_from_memory for catalog in catalogs)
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
    ) -> Counted:
        rows = self._find(keys, skip_missing)
        if skip_missing:
            parts = [part for part, row in zip(parts, rows, strict=False) if row >= 0]
            rows = [row for row in rows if row >= 0]
        rows, parts = rows[done:], parts[done:]
        if len(self.catalogs) == 1:
            return self._read([(self.catalogs[0], np.array(rows, np.int64), parts)], detail, done)
        stretches: list[Stretch] = []
        start = 0
        for number, group in groupby(rows, self._catalog_number):
            within = np.array(list(group), np.int64) - self._starts[number]
            stretches.append((self.catalogs[number], within, parts[start : start + len(within)]))
            start += len(within)
        return self._read(stretches, detail, done)

    def at_hand(self, keys: Sequence[bytes], detail: Detail, skip_missing: bool) -> tuple[Batch, bool] | None:
        """The start of what `fetch` gives, and whether that is all of it, if it can be had with no wait."""
        rows = self._keys.find(keys)
        if not self._in_memory or (-1 in rows and not skip_missing) or self._keys.duplicates.keys() & rows:
            return None
        if -1 in rows:
            for catalog in self.catalogs:
                catalog.check()
            keys = [key for key, row in zip(keys, rows, strict=True) if row >= 0]
            rows = [row for row in rows if row >= 0]
        places = list(map(self._placed, rows))
        for catalog in {catalog for catalog, _ in places}:
            catalog.check()
        if detail is Detail.VALUES:
            batch = self._at_hand.read(keys, places)
        elif detail is Detail.KEYS and not self._permissive:
            batch = Decoder(self._kind, detail).finish(Batch(keys=list(keys)))
        else:
            return None
        return (batch, len(batch) == len(rows)) if batch.keys or not rows else None

    def scan(self, detail: Detail, done: int = 0) -> Counted:
        for catalog, first in zip(self.catalogs, self._starts, strict=False):
            for start in range(max(done - first, 0), len(catalog), BLOCK_ROWS):
                rows = np.arange(start, min(start + BLOCK_ROWS, len(catalog)))
                if detail is Detail.SHAPES:
                    yield from self._shapes(catalog, rows, first + start)
                else:
                    yield from self._read([(catalog, rows, ())], detail, first + start)
        if done <= len(self) and (skipped := [each for catalog in self.catalogs for each in catalog.skipped]):
            yield Batch(self._kind, skipped=skipped), len(self) + 1

    def first_known(self, keys: Sequence[bytes]) -> bytes:
        """The first of these keys that the table has; empty if it has none."""
        return next((key for key, row in zip(keys, self._keys.find(keys), strict=True) if row >= 0), b"")

    def locate(self, key: bytes) -> tuple[Catalog, int] | None:
        """The catalog and the row in which a key is first listed."""
        [row] = self._keys.find([key])
        return None if row < 0 else self._placed(row)

    def _find(self, keys: Sequence[bytes], skip_missing: bool) -> list[int]:
        rows = self._keys.find(keys)
        if -1 in rows:
            for catalog in self.catalogs:  # "no such key" is an answer too, and must be of this version
                catalog.check()
            if not skip_missing:
                raise MissingKeyError(f"{self._name} has no key {quoted(keys[rows.index(-1)])}")
        if duplicates := self._keys.duplicates:
            for key, row in zip(keys, rows, strict=True):
                if row in duplicates:
                    places = f"{self._place(row)} and at {self._place(duplicates[row])}"
                    raise DataError(f"the key {quoted(key)} is there twice, at {places}. Remove one of them")
        return rows

    def _read(self, stretches: list[Stretch], detail: Detail, done: int) -> Counted:
        decoder = Decoder(self._kind, detail)
        reader = EntryReader(self._site, decoder, self._permissive, CachePolicy.AUDIO)
        for batch in reader.batches(stretches):
            if batch.keys and not decoder.settled and detail is not Detail.KEYS:
                decoder.settle(self._probed_kind())
                decoder.finish(batch)
            yield batch, done + reader.done

    def _shapes(self, catalog: Catalog, rows: Rows, done: int) -> Counted:
        """A seek for each entry the first time, and from memory after that."""
        shapes = catalog.shapes
        if shapes and shapes.rows[rows].min() >= 0:
            catalog.check_sources(rows)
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

    def _probed_kind(self) -> str:
        """`[ ]` is an empty matrix or an empty vector. The entries at the table's start say which."""
        decoder = Decoder("", Detail.SHAPES)
        reader = EntryReader(self._site, decoder, permissive=True, keep=CachePolicy.AUDIO)
        with suppress(KioError):
            for row in range(min(len(self.catalogs[0]), PROBED_ROWS)):
                if not decoder.settled:
                    list(reader.batches([(self.catalogs[0], np.array([row]), ())]))
        return decoder.kind

    def _catalog_number(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def _placed(self, row: int) -> tuple[Catalog, int]:
        number = self._catalog_number(row)
        return self.catalogs[number], row - self._starts[number]

    def _place(self, row: int) -> str:
        catalog, within = self._placed(row)
        return catalog.place(within)
