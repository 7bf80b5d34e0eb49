"""Tables joined by key. A corpus has a row for every key that any table has; a Dataset selects rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Detail
from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import quoted
from kio_client.core.kinds import KINDS
from kio_client.core.options import Options
from kio_client.corpora.column import MATRICES, Column
from kio_client.corpora.field_tables import FieldTable, MemoryTable
from kio_client.corpora.fields import DataDir, Field, Specs, open_field
from kio_client.corpora.frames import LABELS, VECTORS, follows_frames, may_be_timed
from kio_client.corpora.key_lists import chunks, locate, selected
from kio_client.corpora.lengths import LengthFile, find_lengths
from kio_client.corpora.schema import INT16_SCALE, FieldDescription, Schema
from kio_client.corpora.segments import SegmentTable
from kio_client.kernels import KeyIndex, Strings


class Corpus:
    def __init__(
        self,
        folders: Sequence[DataDir],
        folder_fields: Sequence[str],
        fields: Mapping[str, Field],
        options: Options | None,
        exact_lengths: bool,
    ) -> None:
        self.folders, self.options = folders, options
        tables = {name: [folder.open(name) for folder in folders] for name in folder_fields}
        tables |= {name: open_field(name, field, options) for name, field in fields.items()}

        self.columns: dict[str, Column] = {}
        self.faults: dict[str, NDArray[np.bool_]] = {}
        self.rows = self._join(tables)
        """One row for each distinct key. Dataset takes these and `faults`, and then deletes both."""
        self._folder_of_row = next(iter(self.columns.values())).owners
        self.content = b"".join(table.content for each in tables.values() for table in each)

        self.main = self._choose_main()
        self.lengths = np.ones(len(self.keys), np.int64)
        self._length_files: Sequence[LengthFile | None] = ()
        if self.main:
            self._measure(folders if self.main in folder_fields else (), exact_lengths)
        described = {}
        for name, column in self.columns.items():
            declared = fields[name].per_frame if name in fields else None
            per_frame = name == self.main or self._match_frames(name, declared)
            scale = INT16_SCALE if column.kind == "wave" else None
            described[name] = FieldDescription(column.kind, per_frame, scale=scale)
        self.schema = Schema(described, self.main)

    def __getstate__(self) -> dict[str, Any]:
        # The hash of an index is seeded for one process.
        return {name: value for name, value in vars(self).items() if name != "index"}

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def check_lengths(self, rows: Indices, actual: Sequence[int]) -> None:
        """Raises DataError if utt2num_frames or utt2dur disagrees with the `actual` length of a row."""
        if not any(self._length_files):
            return
        for place in np.flatnonzero(self.lengths[rows] != actual).tolist():
            row = rows[place]
            if length_file := self._length_files[self.columns[self.main].owners[row]]:
                length_file.check(self.keys[row], int(self.lengths[row]), actual[place])

    def true_lengths(self, rows: Indices) -> list[int]:
        if not any(self._length_files):
            return list(self.lengths[rows].tolist())
        actual = self.columns[self.main].fetch(rows, detail=Detail.SHAPES).rows
        self.check_lengths(rows, actual)
        return actual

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

    def speakers(self, rows: Indices, utt2spk: Specs | None) -> Strings:
        """The speaker of each of `rows`, or an empty string."""
        column = self.columns.get("utt2spk") if utt2spk is None else None
        column = column or self.lookup("utt2spk", utt2spk, "token", rows, selected(self.keys, rows))

        def of(chunk: Indices) -> Strings:
            known = column.owners[chunk] >= 0
            found = iter(column.fetch(chunk[known]).data)
            return Strings.of([bytes(next(found)) if has else b"" for has in known.tolist()])

        return Strings.join(map(of, chunks(rows)))

    def preload(self, rows: Indices) -> None:
        for name, column in self.columns.items():
            if not all(isinstance(table, MemoryTable) for table in column.tables):
                self.columns[name] = column.in_memory(rows)

    def _join(self, tables: Mapping[str, Sequence[FieldTable]]) -> Indices:
        first = next(iter(tables.values()))
        self.keys = first[0].keys if len(first) == 1 else Strings.join(table.keys for table in first)
        found = {name: [self._rows_of(table) for table in each] for name, each in tables.items()}
        listed = np.zeros(len(self.keys), np.bool_)
        for name, each in tables.items():
            column = self.columns[name] = Column(each, len(self.keys))
            for owner, rows in enumerate(found[name]):
                column.place(rows, owner, np.arange(len(rows)))
            counts = np.bincount(np.concatenate(found[name]), minlength=len(self.keys))
            listed |= counts > 0
            self.faults[f"without {name!r}"] = counts == 0
            self.faults[f"more than once in {name!r}"] = counts > 1
            if any(isinstance(table, SegmentTable) for table in each):
                orphans = [
                    t.orphans if isinstance(t, SegmentTable) else np.zeros(len(t.keys), np.bool_)
                    for t in each
                ]
                self.faults["whose recording is not in wav.scp exactly once"] = column.gather(orphans)
        return np.flatnonzero(listed)

    def _rows_of(self, table: FieldTable) -> Indices:
        """The row of each key of `table`. New keys get new rows."""
        rows = locate(table.keys, self.keys, self.index)
        if len(new := np.flatnonzero(rows < 0)):
            self.keys = Strings.join([self.keys, new_keys := selected(table.keys, new)])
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
        self.lengths = column.gather([lengths for lengths, _ in found])
        self._length_files = [length_file for _, length_file in found]
        cut = any(isinstance(table, SegmentTable) for table in column.tables)
        fault = "whose segment lies outside its recording" if cut else f"whose {self.main!r} cannot be read"
        self.faults[fault] = self.lengths < 0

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
        for chunk in chunks(np.flatnonzero(unequal & ~np.any(list(self.faults.values()), axis=0))):
            # The labels may be right, and utt2num_frames wrong.
            unequal[chunk] = lengths[chunk] != self.true_lengths(chunk)
        self.faults[f"whose {name!r} and {self.main!r} differ in length"] = unequal
        return True
