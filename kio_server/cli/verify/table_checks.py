"""The checks of one table. The engine checks each entry alone, and this module compares the entries."""

from __future__ import annotations

import posixpath
import re
from array import array
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Finding, Findings
from kio_client.core.errors import ChangedError, KioError, UnavailableError, UsageError
from kio_client.core.keys import quoted, to_text
from kio_client.core.specifiers import parse_read
from kio_client.corpora.key_lists import locate
from kio_client.kernels import KeyIndex, Strings
from kio_client.tables.routing import route_tables
from kio_server.cli import terminal
from kio_server.cli.verify.problems import Defect, Defects, DefectType
from kio_server.cli.verify.sums import RecordedSums, SumsWriter
from kio_server.engine.tables.stored_index import is_index

CHANNELS = "a channel count of {:,}"

_FALSE_BLANK = re.compile("[^\\S\0-\x7f]|[\u200b\u2060\ufeff]|(?<![^\0-\x7f])\udca0(?![^\0-\x7f])")
"""Spaces outside ASCII, those of no width, and Latin-1's no-break space."""
_ENTRY = np.dtype([(name, np.int64) for name in ("file", "position", "rows", "cols", "sample_rate")])


class KeyList:
    """The keys that a file has, or those that it refers to."""

    def __init__(self, name: str, keys: Sequence[bytes] = (), whole: bool = True) -> None:
        self.name = name
        self.whole = whole
        """False if damage may hide some."""
        self._pieces = [Strings.of(keys)]

    @cached_property
    def keys(self) -> Strings:
        pieces, self._pieces = self._pieces, []
        return Strings.join(pieces)

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def rows_of(self, keys: Strings) -> NDArray[np.int64]:
        """Where each key is first listed, or -1."""
        return locate(keys, self.keys, self.index)


class TableCheck(KeyList):
    """Checks a table. After `run` it holds the table's keys, and the place and shape of each entry."""

    def __init__(self, name: str, spec: str, kind: str, *, has_segments: bool = False) -> None:
        """With `has_segments`, recordings may differ in channels, since a segment can choose one."""
        super().__init__(name)
        self._has_segments = has_segments
        self.spec = spec
        self.kind = kind
        self._is_script = parse_read(spec).container == "scp"
        self._files: dict[str, int] = {}
        self._numbers = array("q")

    @cached_property
    def entries(self) -> NDArray[np.void]:
        """A record for each key. Its rows are -1 if the entry cannot be read."""
        return np.frombuffer(self._numbers, _ENTRY)

    def run(self, recorded: RecordedSums | None, writer: SumsWriter | None) -> Defects:
        """Yields the faults of the files. Other errors are raised, as UsageError is if the kind is needed."""
        [(backend, table)] = route_tables(self.spec, self.kind or (recorded.kind if recorded else ""), None)
        inspection = backend.inspect(table, sums=bool(recorded or writer))
        try:
            with closing(inspection), terminal.progress(self.name) as bar:
                for findings in inspection:
                    if writer:
                        writer.add(findings)
                    yield from self._take(findings, recorded)
                    bar.total = findings.total
                    bar.update(len(findings.entries))
        except (UsageError, ChangedError, UnavailableError):
            raise
        except KioError as error:
            self.whole = False
            yield Defect.of_error(self.name, b"", error)
        yield from self._duplicates()
        yield from self._dimensions()
        if self.kind == "wave" and not self._has_segments:
            yield from self.outliers(np.where(self.entries["rows"] > 0, self.entries["cols"], -1), CHANNELS)
        for key in recorded.left if recorded else ():
            cause = "the table lacks it" if self.whole else "damage hides it"
            yield Defect.at("checksum", self.name, self.name, key, f"the key has a recorded sum, but {cause}")

    def problem(self, fault: DefectType, row: int, cause: str) -> Defect:
        return Defect.at(fault, self.name, self._place_of(row), self.keys[row], cause)

    def _take(self, findings: Findings, recorded: RecordedSums | None) -> Defects:
        if is_index(findings.file):
            yield from (Defect("index", self.name, None, str(entry.error)) for entry in findings.entries)
            return
        self.kind = findings.kind or self.kind
        file = self._files.setdefault(findings.file, len(self._files))
        self._pieces.append(Strings.of([entry.key for entry in findings.entries if entry.key]))
        for entry in findings.entries:
            if entry.error:
                self.whole &= self._is_script
                yield Defect.of_error(self.name, entry.key, entry.error)
            if entry.key:
                rows = -1 if entry.error else entry.rows
                self._numbers.extend((file, entry.position, rows, entry.cols, entry.sample_rate))
                for fault, cause in _faults(entry, recorded):
                    yield Defect.at(
                        fault, self.name, self._place(findings.file, entry.position), entry.key, cause
                    )

    def _duplicates(self) -> Defects:
        firsts = self.rows_of(self.keys)
        for row in np.flatnonzero(firsts != np.arange(len(firsts))).tolist():
            yield self.problem(
                "duplicate", row, f"the key is also at {self._place_of(firsts[row])}. Remove one"
            )

    def _dimensions(self) -> Defects:
        # Embeddings all have one length, but vectors with an item for each frame, such as VAD, do not.
        vectors = self.kind in ("float_vector", "double_vector")
        if vectors and not posixpath.basename(parse_read(self.spec).path).startswith("vad"):
            field, wording = "rows", "{:,} items"
        elif self.kind == "wave":
            field, wording = "sample_rate", "a sample rate of {:,} Hz"
        else:
            field, wording = "cols", "{:,} columns"
        sizes = np.where(self.entries["rows"] > 0, self.entries[field], -1)
        return self.outliers(sizes, wording, need_majority=vectors)

    def outliers(self, sizes: NDArray[np.int64], wording: str, *, need_majority: bool = False) -> Defects:
        """The entries whose size is not the commonest, and so cannot share a batch. -1 is an unknown size."""
        rows = np.flatnonzero(sizes >= 0)
        sizes = sizes[rows]
        if not len(rows) or np.ptp(sizes) == 0:
            return
        _, firsts, counts = np.unique(sizes, return_index=True, return_counts=True)
        usual, most = sizes[firsts[counts == counts.max()].min()], counts.max()
        if need_majority and 2 * most <= len(rows):
            return
        for row, size in zip(rows[sizes != usual].tolist(), sizes[sizes != usual].tolist(), strict=True):
            cause = (
                f"it has {wording.format(size)}, against {usual:,} in {most:,} of the {len(rows):,} entries"
            )
            yield self.problem("dimension", row, cause)

    def _place_of(self, row: int) -> str:
        entry = self.entries[row]
        return self._place(list(self._files)[entry["file"]], entry["position"])

    def _place(self, file: str, position: int) -> str:
        return f"{file}, {'line' if self._is_script else 'byte'} {position}" if position else file


def _faults(entry: Finding, recorded: RecordedSums | None) -> list[tuple[DefectType, str]]:
    faults: list[tuple[DefectType, str]] = []
    if not entry.key.isascii() and (blank := _FALSE_BLANK.search(to_text(entry.key))):
        cause = f"the key holds a no-break or other non-ASCII space, {blank[0]!a}, which separates nothing"
        faults.append(("odd-key", f"{cause}. Put a plain space there, or remove it"))
    if entry.other_key:
        cause = f"the offset leads to the entry of {quoted(entry.other_key)}"
        faults.append(("stale-offset", f"{cause}. Was the archive written again after the script?"))
    if entry.not_finite:
        faults.append(("not-finite", f"NaN or infinity in {entry.not_finite:,} of its numbers"))
    if recorded and (expected := recorded.take(entry.key)) != entry.sha256 and not entry.error:
        faults.append(
            ("checksum", "its SHA-256 is not the recorded one" if expected else "it has no recorded sum")
        )
    return faults
