"""The tables behind a dataset, each on one node. An entry is named by its position in its table.

Nothing here keeps a Python object for each key, and a pickle holds no connection.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Detail, OpenTable, Part, Rows, Segment
from kio_client.core.batch import Batch, Buffer, Indices
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted
from kio_client.core.options import Options
from kio_client.kernels import KeyIndex, Strings
from kio_client.tables.routing import fingerprint, open_table, read_batches
from kio_client.values.unpacking import SAMPLE_RATE

_CHUNK = 8192


def chunks(indices: Indices, size: int = _CHUNK) -> Iterator[Indices]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def selected(strings: Strings, indices: Indices) -> Strings:
    return Strings.join(Strings.of(strings.take(chunk)) for chunk in chunks(indices))


def locate(wanted: Strings, among: Strings, index: KeyIndex) -> Indices:
    """Where each of `wanted` first is in `among`, or -1. `index` is that of `among`."""
    everything = np.arange(len(wanted))
    # The files of a sound data dir list the same keys in the same order.
    if not index.duplicates and wanted.blob == among.blob and np.array_equal(wanted.ends, among.ends):
        return everything
    return _joined(np.array(index.find(wanted.take(chunk)), np.int64) for chunk in chunks(everything))


def aligned(values: NDArray[Any], keys: Strings, wanted: Strings) -> NDArray[Any]:
    """The `values` of `keys` in the order of `wanted`, with -1 where there is none."""
    return np.append(values, -1)[locate(wanted, keys, KeyIndex(keys))]


def gathered(kind: str, batches: Iterable[Batch]) -> Batch:
    """All their entries in one batch. Raises the error of the first that a permissive table skipped."""
    entries = Batch(kind)
    for batch in batches:
        entries.extend(batch)
    if entries.skipped:
        raise entries.skipped[0].error
    return entries


def _joined(pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, np.int64), *pieces])


class Table(ABC):
    name: str
    kind: str
    """Empty only if the table has no entry to tell it from."""
    keys: Strings
    content: bytes
    """Equal for tables of equal content, wherever they lie."""
    cuts_rows = False
    """Whether `fetch` takes `Rows`."""

    @abstractmethod
    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        """One entry for each position, in one call."""

    @abstractmethod
    def lengths(self) -> Indices:
        """The rows of each entry, or -1 for one that is found unusable and may be left out."""

    def measure(self, positions: Indices) -> Indices:
        return _joined(np.array(self.fetch(chunk, detail=Detail.SHAPES).rows) for chunk in chunks(positions))

    def sample_rate(self, position: int = 0) -> int:
        """That of an entry of a table of waves."""
        rate: int = SAMPLE_RATE.unpack_from(self.fetch(np.array([position]), [Rows(0, 1)]).data[0])[0]
        return rate

    @property
    def retries(self) -> int:
        return 0


class StoredTable(Table):
    """A table whose values stay in their files until they are asked for."""

    def __init__(self, spec: str, kind: str, options: Options | None) -> None:
        self.name, self.kind, self._options = spec, kind, options
        table = open_table([spec], kind, options)
        self._opened: OpenTable | None = table
        self._version = table.version
        self.content = fingerprint(table.version)
        self.keys = Strings.join(Strings.of(batch.keys) for batch in table.scan(Detail.KEYS))
        if not kind:
            with closing(table.scan(Detail.SHAPES)) as batches:
                self.kind = next((batch.kind for batch in batches if batch.keys), "")
        self._asked_kind = kind
        self.cuts_rows = self.kind in ("float_matrix", "double_matrix", "compressed_matrix", "wave")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}

    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        # The batches of every rank are planned on these keys, so none can be left out any more.
        return gathered(self.kind, self._open().fetch(self.keys.take(positions), parts, detail))

    def lengths(self) -> Indices:
        keys, rows = [], []
        for batch in self._open().scan(Detail.SHAPES):
            keys.append(Strings.of(batch.keys))
            rows.append(np.array(batch.rows, np.int64))
        lengths = _joined(rows)
        return lengths if len(lengths) == len(self.keys) else aligned(lengths, Strings.join(keys), self.keys)

    @property
    def retries(self) -> int:
        return self._opened.retries if self._opened is not None else 0

    def _open(self) -> OpenTable:
        if self._opened is None:
            self._opened = open_table([self.name], self._asked_kind, self._options, self._version)
        return self._opened


class HeldTable(Table):
    """A table in memory, its values packed as they are stored."""

    def __init__(self, name: str, kind: str, batches: Iterable[Batch]) -> None:
        self.name, self.kind = name, kind
        keys, shapes = [], [np.empty((3, 0), np.uint32)]

        def payloads() -> Iterator[Strings]:
            for batch in batches:
                keys.append(Strings.of(batch.keys))
                shapes.append(np.array([batch.encodings, batch.rows, batch.cols], np.uint32))
                yield Strings(b"".join(batch.data), np.cumsum(list(map(len, batch.data)), dtype=np.int64))

        self.data = Strings.join(payloads())
        self.keys = Strings.join(keys)
        self._shapes = np.concatenate(shapes, axis=1)

    @classmethod
    def read(cls, spec: str, kind: str, options: Options | None) -> HeldTable:
        table = cls(spec, kind, read_batches([spec], kind, options))
        digest = hashlib.sha256(table.keys.blob)
        digest.update(table.data.blob)
        digest.update(table.data.ends.astype("<i8").data)
        table.content = digest.digest()
        return table

    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        encodings, rows, cols = self._shapes[:, positions].tolist()
        return Batch(
            self.kind, self.keys.take(positions), encodings, rows, cols, [*self.data.take(positions)]
        )

    def lengths(self) -> Indices:
        return np.array(self._shapes[1], np.int64)


def read_numbers(spec: str, options: Options | None, wanted: Strings) -> NDArray[np.float64]:
    """What a text file of lengths says of each of `wanted`, or -1."""
    keys, numbers = [], [np.empty(0)]
    # Tokens are scanned in bulk, which scalars in text are not.
    for batch in read_batches([spec], "token", options):
        keys.append(Strings.of(batch.keys))
        numbers.append(np.fromiter(map(_number, batch.data), np.float64, len(batch)))
        if not (sound := (numbers[-1] >= 0) & (numbers[-1] < 2**32)).all():
            line = int(sound.argmin())
            raise DataError(
                f"{spec}, key {quoted(batch.keys[line])}: {quoted(bytes(batch.data[line]))} is not a length"
            )
    return aligned(np.concatenate(numbers), Strings.join(keys), wanted)


def _number(token: Buffer) -> float:
    try:
        return float(token)
    except ValueError:
        return np.nan


class SegmentTable(Table):
    """The utterances that a `segments` file cuts from the recordings of a wav.scp."""

    kind = "wave"
    _LINE = np.dtype([("recording", "<i4"), ("channel", "<i4"), ("start", "<f8"), ("end", "<f8")])

    def __init__(self, spec: str, recordings: StoredTable, options: Options | None) -> None:
        self.name, self._recordings = spec, recordings
        index = KeyIndex(recordings.keys)
        keys, lines = [], [np.empty(0, self._LINE)]
        for batch in read_batches([spec], "token_vector", options):
            names, times = [], []
            for key, line in zip(batch.keys, batch.data, strict=True):
                name, *numbers = bytes(line).split(b" ")
                names.append(name)
                times.append(self._parsed(key, numbers))
            keys.append(Strings.of(batch.keys))
            found = zip(index.find(names), times, strict=True)
            lines.append(np.array([(recording, *time) for recording, time in found], self._LINE))
        self.keys, self._lines = Strings.join(keys), np.concatenate(lines)
        self._lines["recording"][np.isin(self._lines["recording"], list(index.duplicates))] = -1
        self.content = hashlib.sha256(recordings.content + self._lines.tobytes()).digest()

    @staticmethod
    def parse(numbers: list[bytes]) -> tuple[int, float, float] | None:
        """The channel, start and end in what follows a line's recording. None if that is malformed."""
        try:
            start, end = map(float, numbers[:2])
            [channel] = map(int, numbers[2:]) if numbers[2:] else [-1]
            if 0 <= start < (np.inf if end == -1 else end) and end < np.inf and -1 <= channel < 2**16:
                return channel, start, end
        except ValueError:
            pass
        return None

    def _parsed(self, key: bytes, numbers: list[bytes]) -> tuple[int, float, float]:
        if parsed := self.parse(numbers):
            return parsed
        raise DataError(
            f"{self.name}, key {quoted(key)}: expected RECORDING START END [CHANNEL], in seconds, with END "
            f"after START or -1, but the recording is followed by {quoted(b' '.join(numbers))}"
        )

    @property
    def orphans(self) -> NDArray[np.bool_]:
        """For each segment, whether wav.scp lacks its recording, or has it twice."""
        return self._lines["recording"] < 0

    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        lines = self._lines[positions]
        segments = [
            Segment(start, None if end < 0 else end, None if channel < 0 else channel)
            for _, channel, start, end in lines.tolist()
        ]
        batch = self._recordings.fetch(lines["recording"], segments, detail)
        batch.keys = self.keys.take(positions)
        return batch

    def lengths(self) -> Indices:
        """From the times and one recording's rate, because a header behind a pipe costs a whole decode."""
        used = self._lines["recording"][~self.orphans]
        rate = self._recordings.sample_rate(used[0]) if len(used) else 0
        start, end = ((self._lines[time] * rate + 0.5).astype(np.int64) for time in ("start", "end"))
        lengths: Indices = np.maximum(end - start, 0)
        open_ended = np.flatnonzero(self._lines["end"] < 0)
        lengths[open_ended] = self.measure(open_ended)
        return lengths

    def measure(self, positions: Indices) -> Indices:
        """-1 for a segment that lies outside its recording, and 0 for an orphan."""
        lengths, known = np.zeros(len(positions), np.int64), ~self.orphans[positions]
        lengths[known] = _joined(map(self._bisect, chunks(positions[known])))
        return lengths

    def _bisect(self, positions: Indices) -> Indices:
        """One segment outside its recording fails a whole call, so the halves are tried in turn."""
        try:
            return super().measure(positions)
        except DataError:
            if len(positions) > 1:
                return _joined(map(self._bisect, np.array_split(positions, 2)))
        self._recordings.measure(self._lines["recording"][positions])  # Raises if the recording is damaged.
        return np.array([-1])

    @property
    def retries(self) -> int:
        return self._recordings.retries
