"""The utterances of one manifest or tar, in columns, as a catalog that is read like a script's."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, islice
from operator import attrgetter, ne
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import ABSENT, MICROSECONDS, NUMBER_MARK, Part
from kio_client.core.batch import Batch, Encoding
from kio_client.core.errors import DataError, KioError
from kio_client.core.keys import to_bytes
from kio_client.kernels.strings import GrowingStrings, Strings
from kio_server.engine.codecs.kernels import ScriptColumns
from kio_server.engine.readers.catalogs import Catalog, ScriptCatalog, StoredShapes
from kio_server.engine.readers.manifests.records import Records
from kio_server.engine.readers.manifests.tars import TarMember
from kio_server.engine.readers.manifests.utterances import CorpusFile, Utterance
from kio_server.engine.readers.objects import Cut
from kio_server.engine.readers.stretches import Stretch
from kio_server.engine.storage.pinned_files import PinnedFiles
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sources import Slice, Source

_UTTERANCES_AT_ONCE = 512
_CONTROL = re.compile("[\0-\x1f]")
_LINE_BREAKS = bytes.maketrans(b"\t\n\r\v\f", b"     ")
_STRETCH = np.dtype(list(zip(Stretch._fields, ("f8", "f8", "i4", "i4", "f8", "i4", "f8"), strict=True)))
_USUAL_FIELDS = 2
"""The text and the speaker, which are never numbers."""
_FAULT_BYTES = 200
_FAULT = attrgetter("fault")


class _Gathered:
    """The columns while they grow. Consecutive utterances with the same audio share a source."""

    def __init__(self, file: CorpusFile, records: Records) -> None:
        self._file, self._records = file, records
        self.keys, self.names = GrowingStrings(), GrowingStrings()
        self.source_ids, self.stretch_ids, self.lines = array("i"), array("i"), array("i")
        self.seconds, self.rates = array("d"), array("i")
        self.stretches = bytearray()
        self.tars: dict[Source, int] = {}
        self.member_sources, self.members = array("q"), array("q")
        """The sources that are members of tars, and for each its tar, its start and its size."""
        self.faults: dict[int, str] = {}
        self.has_field = [False] * (_USUAL_FIELDS + len(file.view.fields))
        self.nbytes = 0

    def add(self, utterances: list[Utterance]) -> None:
        self._add_keys(utterances)
        self._add_sources(utterances)
        self._add_records(utterances)
        self.lines.extend([each.line for each in utterances])
        self.seconds.extend([each.seconds for each in utterances])
        self.rates.extend([each.rate for each in utterances])
        stretches = [each.stretch for each in utterances if each.stretch]
        first = len(self.stretches) // _STRETCH.itemsize
        numbers = iter(range(first, first + len(stretches)))
        self.stretch_ids.extend([next(numbers) if each.stretch else -1 for each in utterances])
        self.stretches += np.array(stretches, _STRETCH).tobytes()
        self.nbytes += 24 * len(utterances) + _STRETCH.itemsize * len(stretches)
        self._file.limits.enforce("max_index_bytes", self.nbytes, f"the index of {self._file.input.name}")

    def _add_keys(self, utterances: list[Utterance]) -> None:
        keys = [each.key for each in utterances]
        longest = self._file.limits.max_key_bytes
        encoded = [key.encode("utf-8", "surrogateescape") for key in keys]
        all_sound = all(keys) and max(map(len, encoded)) <= longest and not _CONTROL.search("".join(keys))
        for i, each in enumerate(utterances) if not all_sound or any(map(_FAULT, utterances)) else ():
            if not each.key or len(encoded[i]) > longest or _CONTROL.search(each.key):
                cause = f"its key is empty, holds a control character, or is past {longest:,} bytes"
                each.fault = each.fault or cause
                # A report needs some key for it.
                encoded[i] = to_bytes(f"{self._file.input.name}:{each.line or len(self.keys) + i + 1}")
            if each.fault:
                self.faults[len(self.keys) + i] = each.fault
                self.nbytes += _FAULT_BYTES + len(each.fault)
        self._extend(self.keys, encoded)

    def _add_sources(self, utterances: list[Utterance]) -> None:
        audio = [each.audio for each in utterances]
        is_new = [True, *map(ne, audio[1:], audio)]
        self.source_ids.frombytes((np.cumsum(is_new) + len(self.names) - 1).astype(np.int32).tobytes())
        sources = list(compress(audio, is_new))
        names = [each.encode() if isinstance(each, str) else b"" for each in sources]
        for number, each in enumerate(sources, len(self.names)) if not all(names) else ():
            if isinstance(each, TarMember):
                tar = self.tars.setdefault(each.tar, len(self.tars))
                self.member_sources.append(number)
                self.members.extend((tar, each.start, each.size or 0))
                self.nbytes += 32
        self._extend(self.names, names)

    def _add_records(self, utterances: list[Utterance]) -> None:
        nothing = [None] * len(self.has_field)
        fields = []
        for number, values in enumerate(zip(*(each.values or nothing for each in utterances), strict=True)):
            self.has_field[number] |= values.count(None) < len(values)
            cells = _cells(values)
            fields.append(cells if number < _USUAL_FIELDS else list(map(_marked, values, cells)))
        records = list(map(b"\t".join, zip(*fields, strict=True)))
        self._records.extend(records)
        self.nbytes += sum(map(len, records)) + 8 * len(records)

    def _extend(self, column: GrowingStrings, strings: list[bytes]) -> None:
        column.extend(piece := Strings.of(strings))
        self.nbytes += piece.nbytes


def _cells(values: Sequence[Any]) -> list[bytes]:
    if set(map(type, values)) == {str}:  # This is the usual case, and takes a third of the time.
        cells = to_bytes("\0".join(values)).translate(_LINE_BREAKS).split(b"\0")
        if len(cells) == len(values):
            return list(map(bytes.strip, cells))
    return [ABSENT if value is None else _on_one_line(value) for value in values]


def _marked(value: object, cell: bytes) -> bytes:
    is_number = type(value) is float or (type(value) is int and abs(value) <= 2**53)
    return NUMBER_MARK + cell if is_number else cell


def _on_one_line(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape").translate(_LINE_BREAKS).strip()
    return msgspec.json.encode(value)


class ManifestCatalog(ScriptCatalog):
    def __init__(
        self, pinned: PinnedFiles, file: CorpusFile, utterances: Iterator[Utterance], records: Records
    ) -> None:
        self._records, self._first_record = records, len(records)
        found = _Gathered(file, records)
        while some := list(islice(utterances, _UTTERANCES_AT_ONCE)):
            found.add(some)
        keys = found.keys.finish()
        columns = ScriptColumns(
            keys,
            found.names.finish(),
            np.frombuffer(found.source_ids, np.int32),
            np.broadcast_to(np.int64(-1), len(keys)),
            Strings.of([]),
            np.frombuffer(found.stretch_ids, np.int32),
            np.frombuffer(found.lines, np.int32),
            0,
        )
        super().__init__(pinned, file.input, columns)
        self.faults, self.has_field, self._nbytes = found.faults, found.has_field, found.nbytes
        self._seconds, self._rates = np.frombuffer(found.seconds), np.frombuffer(found.rates, np.int32)
        self._stretches = np.frombuffer(found.stretches, _STRETCH)
        self._tars = list(found.tars)
        self.in_object_store |= any(tar.bucket for tar in self._tars)
        self._members = np.frombuffer(found.members, np.int64).reshape(-1, 3)
        self._member_sources = found.member_sources

    @property
    def nbytes(self) -> int:
        return self._nbytes + 12 * len(self)

    def use_shapes(self, stored: StoredShapes | None) -> None:
        self._stored = stored

    def pin_files(self) -> None:
        """Pins the files that hold audio. The tars were pinned when they were read."""
        ends = self.columns.sources.ends
        names = Strings(self.columns.sources.blob, ends[np.diff(ends, prepend=0) > 0])
        self._pinned.pin(self.origin, replace(self.columns, sources=names))

    def listed_names(self) -> Iterator[str]:
        return filter(None, super().listed_names())

    def source(self, row: int, policy: CachePolicy) -> Source | str:
        if row in self.faults:
            raise DataError(self.faults[row])
        if self._name(row):
            return super().source(row, policy)
        tar, start, size = self._member(row)
        return Slice(f"the member at byte {start} of {self._tars[tar].name}", self._tars[tar], start, size)

    def cut(self, row: int, part: Part) -> Cut:
        number = self.columns.range_ids.item(row)
        return Cut(None, part, Stretch(*self._stretches.item(number)) if number >= 0 else None)

    def shapes_hold(self, rows: NDArray[np.int64]) -> bool:
        is_asked = np.isin(self._member_sources, self.columns.source_ids[rows])
        for tar in np.unique(self._members[is_asked, 0]).tolist():
            self._tars[tar].check()
        return super().shapes_hold(rows)

    def place(self, row: int) -> str:
        if self.columns.lines.item(row):
            return super().place(row)
        tar, start, _ = self._member(row)
        return f"{self._tars[tar].name}, byte {start}"

    def located(self, error: KioError, row: int) -> KioError:
        return Catalog.located(self, error, row)

    def listing(self, rows: NDArray[np.int64], absent_fields: int | None = None) -> Batch:
        """The rows as `Detail.LISTING` gives them. Places need `absent_fields`: how many none has."""
        rates = np.where(self._rates[rows] > 0, self._rates[rows], MICROSECONDS)
        lengths = (self._seconds[rows] * rates + 0.50000001).astype(np.int64)
        names = self.columns.sources.take(self.columns.source_ids[rows])
        records = [
            record + (b"\t|\t" if name[-1:] == b"|" else b"\t\t")
            for record, name in zip(self._records.take(rows + self._first_record), names, strict=True)
        ]
        if absent_fields is not None and b"".join(records).count(ABSENT) > absent_fields * len(records):
            for i, row in enumerate(rows.tolist()):
                if records[i].count(ABSENT) > absent_fields:
                    records[i] += _on_one_line(self.place(row))
        keys = self.columns.keys.take(rows)
        return Batch("wave", keys, [Encoding.BYTES] * len(keys), lengths.tolist(), rates.tolist(), [*records])

    def _member(self, row: int) -> list[int]:
        """The number of its tar, its start and its size."""
        number = bisect_left(self._member_sources, self.columns.source_ids.item(row))
        return list(self._members[number].tolist())
