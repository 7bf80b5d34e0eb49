"""The tables behind a dataset, each on one node. An entry is named by its position in its table.

Nothing here keeps a Python object for each key, and a pickle holds no connection.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from kio_client.core.backend import Detail, OpenTable, Part, Rows, content_hash
from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import CommandError, DataError, KioError, MissingFileError
from kio_client.core.keys import quoted
from kio_client.core.options import Options
from kio_client.core.packed_layouts import SAMPLE_RATE
from kio_client.core.specifiers import is_url, parse_read
from kio_client.corpora.key_lists import aligned, chunks, concatenated, joined_or_known
from kio_client.kernels import Strings
from kio_client.kernels.strings import GrowingStrings
from kio_client.tables.routing import fingerprint, open_table, read_batches

ENTRY_FAULTS = DataError, MissingFileError, CommandError
"""What one bad entry can cause. A refusal, a limit, a lost server and a changed table are not among them."""


def gathered(kind: str, batches: Iterable[Batch]) -> Batch:
    """All their entries in one batch. Raises the error of the first that a permissive table skipped."""
    entries = Batch(kind)
    for batch in batches:
        entries.extend(batch)
    if entries.skipped:
        raise entries.skipped[0].error
    return entries


def rates_in(waves: Batch) -> list[int]:
    return [SAMPLE_RATE.unpack_from(data)[0] for data in waves.data]


class FieldTable(ABC):
    name: str
    kind: str
    """It is empty only if no kind was named and the table has no entries."""
    keys: Strings
    content: bytes
    """A digest that is equal for tables of equal content, wherever they are stored."""
    content_hashes: Sequence[bytes] = ()
    """For a table with a stored index, a hash of all its files. Its `content` covers only a sample."""
    cuts_rows = False
    """Whether `fetch` takes `Rows`."""
    is_served = False
    """Whether `fetch` waits for a server."""
    left_out: Mapping[str, Strings] = {}
    """For each reason, the keys that the file lists but the table leaves out. They are faults of the join."""

    @abstractmethod
    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        """One entry for each position, in one call."""

    @abstractmethod
    def lengths(self) -> Indices:
        """The rows of each entry, or -1 for one that is found unusable and may be left out."""

    def measure(self, positions: Indices) -> Indices:
        return concatenated(
            np.array(self.fetch(chunk, detail=Detail.SHAPES).rows) for chunk in chunks(positions)
        )

    def sample_rates(self, positions: Indices) -> Indices:
        """The true rate of each entry, whose header is read once. The table must hold audio."""
        for chunk in chunks(np.unique(positions[self._rates[positions] == 0])):
            self._rates[chunk] = rates_in(self._headers(chunk))
        return self._rates[positions]

    def first_rate(self, positions: Indices) -> int:
        """The sample rate of the first of these entries, or 0 if there is none."""
        return int(self.sample_rates(positions[:1])[0]) if len(positions) else 0

    @cached_property
    def _rates(self) -> Indices:
        return np.zeros(len(self.keys), np.int64)

    def _headers(self, positions: Indices) -> Batch:
        """Entries whose data begins with their sample rate."""
        return self.fetch(positions, [Rows(0, 1)] * len(positions))

    @property
    def retries(self) -> int:
        return 0


class StoredTable(FieldTable):
    """A table whose values stay in their files until they are asked for."""

    def __init__(self, spec: str, kind: str, options: Options | None) -> None:
        self.name, self.kind, self._options = spec, kind, options
        table = open_table([spec], kind, options)
        self._opened: OpenTable | None = table
        self._version = table.version
        self.content = fingerprint(table.version)
        self.content_hashes = [hashed] if (hashed := content_hash(table.version)) else []
        self.keys = Strings.join(Strings.of(batch.keys) for batch in table.scan(Detail.KEYS))
        if not kind:
            with closing(table.scan(Detail.SHAPES)) as batches:
                self.kind = next((batch.kind for batch in batches if batch.keys), "")
        self._asked_kind = kind
        self.is_served = is_url(parse_read(spec).path)
        self.cuts_rows = self.kind in ("float_matrix", "double_matrix", "compressed_matrix", "wave")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}

    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        # Every rank has planned its batches on these keys, so even a permissive table may not skip one.
        return gathered(self.kind, self._open().fetch(self.keys.take(positions), parts, detail))

    def lengths(self) -> Indices:
        rows = array("q")

        def keys_of_batches() -> Iterator[Strings]:
            for batch in self._open().scan(Detail.SHAPES):
                rows.extend(batch.rows)
                yield Strings.of(batch.keys)

        keys = joined_or_known(keys_of_batches(), self.keys)
        return aligned(np.frombuffer(rows, np.int64), keys, self.keys)

    @property
    def retries(self) -> int:
        return self._opened.retries if self._opened is not None else 0

    def _headers(self, positions: Indices) -> Batch:
        # A stored index knows the rates. Without one, a second table would run each pipe a second time.
        if not content_hash(self._version):
            # This decodes a sample, so it fails for a file whose header is sound and whose frames are not.
            with suppress(DataError):
                return super()._headers(positions)
        table = open_table([self.name], "wave_info", self._options, self._version)
        return gathered("wave_info", table.fetch(self.keys.take(positions)))

    def _open(self) -> OpenTable:
        if self._opened is None:
            self._opened = open_table([self.name], self._asked_kind, self._options, self._version)
        return self._opened


class MemoryTable(FieldTable):
    """A table in memory, its values packed as they are stored."""

    def __init__(self, name: str, kind: str, batches: Iterable[Batch]) -> None:
        self.name, self.kind = name, kind
        keys, shapes = GrowingStrings(), [np.empty((3, 0), np.uint8)]

        def payloads() -> Iterator[Strings]:
            for batch in batches:
                keys.extend(Strings.of(batch.keys))
                shape = np.array([batch.encodings, batch.rows, batch.cols], np.uint32)
                shapes.append(shape.astype(np.min_scalar_type(shape.max(initial=0))))
                yield Strings(b"".join(batch.data), np.cumsum(list(map(len, batch.data)), dtype=np.int64))

        self.data = Strings.join(payloads())
        self.keys = keys.finish()
        self._shapes = np.concatenate(shapes, axis=1)

    @classmethod
    def read(cls, spec: str, kind: str, options: Options | None, *, is_file: bool = False) -> MemoryTable:
        """`is_file` says that the table may be read twice, which lets an error quote the faulty line."""
        table = cls(spec, kind, (_quoting_faults if is_file else read_batches)(spec, kind, options))
        digest = hashlib.sha256(table.keys.blob)
        digest.update(table.data.blob)
        digest.update(table.data.ends.astype("<i8", copy=False).data)
        table.content = digest.digest()
        return table

    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        encodings, rows, cols = self._shapes[:, positions].tolist()
        return Batch(
            self.kind, self.keys.take(positions), encodings, rows, cols, [*self.data.take(positions)]
        )

    def lengths(self) -> Indices:
        return np.array(self._shapes[1], np.int64)


def _quoting_faults(spec: str, kind: str, options: Options | None) -> Iterator[Batch]:
    """Adds the faulty line to an error about a text file, since the engine quotes no file's content."""
    count = 0
    try:
        for batch in read_batches([spec], kind, options):
            count += len(batch)
            yield batch
    except DataError as error:
        with suppress(KioError), closing(read_batches([spec], "token_vector", options)) as batches:
            lines = (line for batch in batches for line in zip(batch.keys, batch.data, strict=True))
            for key, words in islice(lines, count, count + 1):
                error = DataError(f"{error}. The key {quoted(key)} is followed by {quoted(bytes(words))}")
        raise error from None
