"""Tables joined by key. A corpus has a row for every key that any table has; a Dataset selects rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Detail
from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import quoted
from kio_client.core.kinds import KINDS
from kio_client.core.options import Options
from kio_client.core.rng import key_hashes
from kio_client.corpora.column import MATRICES, Column, values_of
from kio_client.corpora.field_tables import FieldTable, MemoryTable, rates_in
from kio_client.corpora.fields import USUAL_FRAME_RATE, DataDir, Field, Specs, open_field
from kio_client.corpora.frames import LABELS, VECTORS, follows_frames, may_be_timed
from kio_client.corpora.key_lists import are_equal, chunks, locate, selected
from kio_client.corpora.lengths import LengthFile, find_lengths
from kio_client.corpora.schema import INT16_SCALE, FieldDescription, Schema
from kio_client.corpora.screened_audio import UNREADABLE
from kio_client.corpora.segments import NO_RECORDING, SegmentTable
from kio_client.corpora.transcripts import in_utf8
from kio_client.kernels import KeyIndex, Strings


class _KeySharing:
    """Lets tables that list the same keys, as the files of a data dir do, hold one copy of them."""

    def __init__(self) -> None:
        self._seen: dict[int, Strings] = {}

    def __call__(self, table: FieldTable) -> FieldTable:
        if are_equal(known := self._seen.setdefault(len(table.keys.blob), table.keys), table.keys):
            table.keys = known
        return table


class Corpus:
    def __init__(
        self,
        folders: Sequence[DataDir],
        folder_fields: Sequence[str],
        fields: Mapping[str, Field],
        options: Options | None,
        exact_lengths: bool,
        encoding: str | None,
    ) -> None:
        self.folders, self.options = folders, options
        shared = _KeySharing()
        tables = {name: [shared(folder.open(name)) for folder in folders] for name in folder_fields}
        tables |= {name: [*map(shared, open_field(name, field, options))] for name, field in fields.items()}
        tables = {name: [in_utf8(table, encoding) for table in each] for name, each in tables.items()}

        self.columns: dict[str, Column] = {}
        self.faults: dict[str, NDArray[np.bool_]] = {}
        self.rows = self._join(tables)
        """One row for each distinct key. Dataset takes these and `faults`, and then deletes both."""
        vars(self).pop("index", None)  # a trainer needs it again only to look a key up
        self._folder_of_row = next(iter(self.columns.values())).owners
        self.content = b"".join(table.content for each in tables.values() for table in each)
        self.table_hashes = {
            f"{table.name} (the field {name!r})": [*map(bytes.hex, (table.content, *table.content_hashes))]
            for name, each in tables.items()
            for table in each
        }
        """For each table, its content, and then the hashes from its stored index if it has one."""

        self.main = self._choose_main()
        self.lengths: Indices = np.broadcast_to(np.int64(1), len(self.keys))
        self._length_files: Sequence[LengthFile | None] = ()
        self._listed_rates = np.zeros(0)
        self._main_folders = folders if self.main in folder_fields else ()
        if self.main:
            self._measure(self._main_folders, exact_lengths)
        described = {}
        for name, column in self.columns.items():
            declared = fields[name].per_frame if name in fields else None
            per_frame = name == self.main or self._match_frames(name, declared)
            scale = INT16_SCALE if column.kind == "wave" else None
            described[name] = FieldDescription(column.kind, per_frame, scale=scale)
        self.schema = Schema(described, self.main)

    def __getstate__(self) -> dict[str, Any]:
        # The hash of an index is seeded for one process, and only a planner needs the keys' hashes.
        return {name: value for name, value in vars(self).items() if name not in ("index", "key_hashes")}

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    @cached_property
    def key_hashes(self) -> NDArray[np.uint64]:
        pieces = (key_hashes(self.keys.take(chunk)) for chunk in chunks(np.arange(len(self.keys))))
        return np.concatenate([key_hashes([]), *pieces])

    def rates(self, rows: Indices) -> NDArray[np.float64]:
        """For each row, how many of its `lengths` make a second.

        For audio whose time is listed, this is the rate at which that became samples, and not always its own.
        """
        column = self.columns.get(self.main)
        if not column or column.kind not in (*MATRICES, "wave", ""):
            raise UsageError("seconds can be counted only in a dataset of audio or features")
        if column.kind != "wave":
            rates = [1 / folder.frame_shift for folder in self._main_folders]
            return np.take(rates or [USUAL_FRAME_RATE] * len(column.tables), column.owners[rows])
        listed = self._listed_rates[column.owners[rows]]
        measured = self._margins[rows] == 0
        listed[measured] = column.sample_rates(rows[measured])
        return listed

    def margins(self, rows: Indices) -> Indices:
        """For each row, how far its true length may exceed `lengths`, because a listed time is rounded."""
        if not self._listed_rates.any():
            return np.zeros(len(rows), np.int64)
        rates = self._listed_rates[self.columns[self.main].owners[rows]]
        margins: Indices = np.ceil(self._margins[rows] * rates / 1000).astype(np.int64)
        return margins

    def check_lengths(self, rows: Indices, found: Batch) -> None:
        """Raises DataError if utt2num_frames or utt2dur disagrees with the values or shapes of `rows`."""
        if not any(self._length_files):
            return
        column, actual = self.columns[self.main], np.array(found.rows)
        if len(differing := np.flatnonzero(self.lengths[rows] != actual)) and column.kind == "wave":
            rates = rates_in(found) if found.data[0] else column.sample_rates(rows)
            actual = np.rint(actual * self.rates(rows) / rates).astype(np.int64)
        for row, length in zip(rows[differing].tolist(), actual[differing].tolist(), strict=True):
            if length_file := self._length_files[column.owners[row]]:
                length_file.check(self.keys[row], int(self.lengths[row]), length)

    def true_lengths(self, rows: Indices) -> list[int]:
        if not any(self._length_files) and not self._listed_rates.any():
            return list(self.lengths[rows].tolist())
        shapes = self.columns[self.main].fetch(rows, detail=Detail.SHAPES)
        self.check_lengths(rows, shapes)
        return shapes.rows

    def lookup(self, field: str, spec: Specs | None, kind: str, rows: Indices, keys: Strings) -> Column:
        """A column from `spec`, or from each data dir's own `field`. `keys` is what to look up for `rows`."""
        if spec is not None:
            tables = open_field(field, Field(spec, kind), self.options)
        elif self.folders:
            tables = [folder.open(field) for folder in self.folders]
        else:
            raise UsageError(f"this dataset is not a data dir, so pass the rspecifier of its {field!r} table")
        column = Column(tables, len(self.keys))
        for owner, table in enumerate(tables):
            index = KeyIndex(table.keys)
            positions = locate(keys, table.keys, index)
            if spec is None:
                # Two data dirs may have the same speaker, each with statistics of its own.
                positions[self._folder_of_row[rows] != owner] = -1
            found = positions >= 0
            twice = found & ((column.owners[rows] >= 0) | np.isin(positions, list(index.duplicates)))
            if twice.any():
                raise DataError(f"{table.name}: key {quoted(keys[int(twice.argmax())])} is listed twice")
            column.place(rows[found], owner, positions[found])
        return column

    def speakers(self, rows: Indices, utt2spk: Specs | None, *, required: bool = True) -> Strings:
        """The stored speaker of each of `rows`. One that is not `required` may be an empty string."""
        column = self.columns.get("utt2spk") if utt2spk is None else None
        column = column or self.lookup("utt2spk", utt2spk, "token", rows, selected(self.keys, rows))

        def of(chunk: Indices) -> Strings:
            known = column.owners[chunk] >= 0
            batch = column.fetch(chunk[known])
            found = (b"%d" % each for each in values_of(batch)) if batch.kind == "int32" else iter(batch.data)
            speakers = [bytes(next(found)) if has else b"" for has in known.tolist()]
            if required and b"" in speakers:
                raise DataError(f"utt2spk has no speaker for {quoted(self.keys[chunk[speakers.index(b'')]])}")
            return Strings.of(speakers)

        return Strings.join(map(of, chunks(rows)))

    def preload(self, rows: Indices) -> None:
        for name, column in self.columns.items():
            if not all(isinstance(table, MemoryTable) for table in column.tables):
                self.columns[name] = column.in_memory(rows)

    def _join(self, tables: Mapping[str, Sequence[FieldTable]]) -> Indices:
        first = next(iter(tables.values()))
        self.keys = first[0].keys if len(first) == 1 else Strings.join(table.keys for table in first)
        found = {name: [self._rows_of(table.keys) for table in each] for name, each in tables.items()}
        left_out = [
            (name, reason, self._rows_of(keys))
            for name, each in tables.items()
            for table in each
            for reason, keys in table.left_out.items()
            if len(keys)
        ]
        listed = np.zeros(len(self.keys), np.bool_)
        for name, each in tables.items():
            column = self.columns[name] = Column(each, len(self.keys))
            for owner, rows in enumerate(found[name]):
                column.place(rows, owner, np.arange(len(rows), dtype=np.int32))
            counts = np.bincount(np.concatenate(found.pop(name)), minlength=len(self.keys))
            listed |= counts > 0
            self.faults[f"without {name!r}"] = counts == 0
            self.faults[f"more than once in {name!r}"] = counts > 1
        for name, reason, rows in left_out:
            self.faults.setdefault(reason, np.zeros(len(self.keys), np.bool_))[rows] = listed[rows] = True
            self.faults[f"without {name!r}"][rows] = False
        return np.flatnonzero(listed)

    def _rows_of(self, keys: Strings) -> Indices:
        """The row of each key. New keys get new rows."""
        rows = locate(keys, self.keys, self.index).astype(np.int32)
        if len(new := np.flatnonzero(rows < 0)):
            self.keys = Strings.join([self.keys, new_keys := selected(keys, new)])
            del self.index
            rows[new] = locate(new_keys, self.keys, self.index)
        return rows

    def _choose_main(self) -> str:
        kinds = {name: column.kind for name, column in self.columns.items()}
        if kinds.get("feats") in MATRICES:
            return "feats"
        ranked = (MATRICES, ("wave",), LABELS, ("token_vector",), VECTORS)
        return next((name for group in ranked for name, kind in kinds.items() if kind in group), "")

    def _measure(self, folders: Sequence[DataDir], exact: bool) -> None:
        column = self.columns[self.main]
        found = [
            find_lengths(self.main, table, folders[owner] if folders else None, self.options, exact)
            for owner, table in enumerate(column.tables)
        ]
        self.lengths = column.gather([each.lengths for each in found])
        self._margins = column.gather([each.margins for each in found])
        self._listed_rates = np.array([each.rate for each in found], np.float64)
        self._length_files = [each.file for each in found]
        cut = any(isinstance(table, SegmentTable) for table in column.tables)
        fault = "whose segment lies outside its recording" if cut else f"whose {self.main!r} cannot be read"
        self.faults[fault] = self.lengths < 0
        if (lost := self.lengths == NO_RECORDING).any():
            self.faults[fault] &= ~lost
            self.faults[UNREADABLE] = lost | self.faults.get(UNREADABLE, False)

    def lengths_of(self, field: str) -> Indices:
        """For each row, the length of `field`; -1 if it has none."""
        column = self.columns[field]
        return np.where(column.owners < 0, -1, column.gather([table.lengths() for table in column.tables]))

    def _match_frames(self, name: str, declared: bool | None) -> bool | None:
        """The field's `per_frame`. If it is true, rows whose lengths differ are recorded as faults."""
        kind = self.columns[name].kind
        if declared and kind and not KINDS[kind].rank:
            raise UsageError(f"{name!r} cannot be per_frame: a {kind} is a single value")
        main_kind = self.columns[self.main].kind if self.main else ""
        if not (may_be_timed(name, kind, main_kind) if declared is None else declared and self.main):
            return False
        lengths = self.lengths_of(name)
        both = (lengths >= 0) & (self.columns[self.main].owners >= 0)
        if declared is None and both.any():
            follows = follows_frames(name, kind, lengths[both], main_kind, self.lengths[both])
            if not follows:
                return follows
        unequal = both & (lengths != self.lengths)
        doubtful = unequal & ~np.any(list(self.faults.values()), axis=0) & any(self._length_files)
        for chunk in chunks(np.flatnonzero(doubtful)):
            # The labels may be right, and utt2num_frames wrong.
            unequal[chunk] = lengths[chunk] != self.true_lengths(chunk)
        self.faults[f"whose {name!r} and {self.main!r} differ in length"] = unequal
        return True
