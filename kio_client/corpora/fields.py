"""Opens the tables of a field, which a user names by a file of a data dir or by a specifier."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kio_client.core.backend import KINDS_FILE, FileInfo
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, MissingFileError, UsageError
from kio_client.core.keys import to_text
from kio_client.core.kinds import kind_named
from kio_client.core.options import Options
from kio_client.core.specifiers import PathLike, as_text
from kio_client.corpora.field_tables import FieldTable, MemoryTable, StoredTable, gathered
from kio_client.corpora.screened_audio import ScreenedAudio
from kio_client.corpora.segments import SegmentTable
from kio_client.tables.routing import browse, read_batches

Specs = PathLike | Sequence[PathLike]

_KINDS = {
    "text": "token_vector",
    "utt2spk": "token",
    "utt2num_frames": "int32",
    "utt2dur": "float",
}
SCRIPT_KINDS = {"feats": "float_matrix", "wav": "wave", "vad": "float_vector", "cmvn": "double_matrix"}
_HELD_TEXT_BYTES = 64 << 20
USUAL_FRAME_RATE = 100.0
KINDS_HEADER = b"@version", b"1"
"""The first line of KINDS_FILE."""


@dataclass(frozen=True, slots=True)
class Field:
    """A table that is a field of a Dataset, for when its specifier does not say enough."""

    spec: Specs
    """An rspecifier, or a list of them on any nodes."""
    kind: str | None = None
    """None: detect it, as `kio.open` does."""
    per_frame: bool | None = None
    """Whether it has an item for each frame of the features. None: guess it from the lengths."""


def names(given: Specs, role: str) -> list[str]:
    """One name or several, as a list that is not empty."""
    several: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not several or not all(isinstance(name, str | os.PathLike) for name in several):
        raise UsageError(f"expected {role} or a list of them, but got {given!r}")
    return list(map(as_text, several))


def open_field(name: str, field: Field, options: Options | None) -> list[FieldTable]:
    kind = field.kind or _KINDS.get(name, "")
    # A scalar takes no more room than the key that would be kept to fetch it.
    in_memory = bool(kind) and kind_named(kind).rank == 0
    open_one = MemoryTable.read if in_memory else StoredTable
    return [open_one(spec, kind, options) for spec in names(field.spec, f"an rspecifier for {name!r}")]


def kinds_in(folder: str, tokens: Iterable[Batch]) -> dict[str, str]:
    """What the folder's KINDS_FILE says, once it is read as a table of tokens."""
    table = gathered("", tokens)
    lines = list(zip(table.keys, map(bytes, table.data), strict=True))
    if lines[:1] != [KINDS_HEADER]:
        raise DataError(f"{folder}/{KINDS_FILE} is damaged, or was written by a newer kio")
    return {to_text(file): to_text(kind) for file, kind in lines[1:]}


class DataDir:
    """A Kaldi data dir, on a path or a URL."""

    def __init__(
        self, path: str, options: Options | None, drop: bool = False, files: list[FileInfo] | None = None
    ) -> None:
        """With `drop`, its audio leaves out what cannot be used. `files` spares it a look at the folder."""
        self.path, self._options, self._drop = path.rstrip("/"), options, drop
        files = browse(path, options) if files is None else files
        self._sizes = {os.path.basename(file.name): file.size for file in files if not file.folder}

    def __contains__(self, file: str) -> bool:
        return file in self._sizes

    def spec(self, file: str) -> str:
        return f"{'scp' if file.endswith('.scp') else 'ark'}:{self.path}/{file}"

    @cached_property
    def frame_shift(self) -> float:
        """The seconds between its frames, by the file `frame_shift` that Kaldi's scripts write."""
        if "frame_shift" not in self:
            return 1 / USUAL_FRAME_RATE
        # The number is read as the key of a table with no values.
        lines = gathered("", read_batches([self.spec("frame_shift")], "token_vector", self._options))
        with suppress(ValueError):
            [shift] = map(float, lines.keys)
            if 0 < shift <= 1 and not any(lines.rows):
                return shift
        raise DataError(f"{self.path}/frame_shift must hold one number of seconds, such as 0.01")

    @cached_property
    def kinds(self) -> dict[str, str]:
        """By file name, the kinds that KINDS_FILE gives."""
        if KINDS_FILE not in self:
            return {}
        return kinds_in(self.path, read_batches([self.spec(KINDS_FILE)], "token", self._options))

    def usual_fields(self) -> list[str]:
        main = "wav" if "feats.scp" not in self and "wav.scp" in self else "feats"
        return [main, *(name for name in ("text", "utt2spk") if name in self)]

    def open(self, field: str) -> FieldTable:
        """The table of FIELD.scp, or else of the text file FIELD."""
        if field.endswith(".scp"):
            raise UsageError(f"the field of {field} is named {field.removesuffix('.scp')!r}")
        if field == "wav" and "wav.scp" in self:
            return self._open_audio()
        if field not in _KINDS and f"{field}.scp" in self:
            kind = SCRIPT_KINDS.get(field) or self.kinds.get(f"{field}.scp", "")
            return StoredTable(self.spec(f"{field}.scp"), kind, self._options)
        if field in SCRIPT_KINDS or field not in self:
            files = [field] if field in _KINDS else [f"{field}.scp", *[field] * (field not in SCRIPT_KINDS)]
            raise MissingFileError(
                f"{self.path} has no {' or '.join(files)}. Its files are: {', '.join(self._sizes) or 'none'}"
            )
        kind = _KINDS.get(field) or self.kinds.get(
            field, "token" if field.startswith("utt2") else "token_vector"
        )
        if kind == "token_vector" and self._sizes[field] > _HELD_TEXT_BYTES:
            return StoredTable(self.spec(field), kind, self._options)
        return MemoryTable.read(self.spec(field), kind, self._options, is_file=True)

    def _open_audio(self) -> FieldTable:
        if self._drop:
            path, is_cut = f"{self.path}/wav.scp", "segments" in self
            table: StoredTable = ScreenedAudio(path, self._options, keep_positions=is_cut)
        else:
            table = StoredTable(self.spec("wav.scp"), "wave", self._options)
        if "segments" in self:
            return SegmentTable(self.spec("segments"), table, self._options, self._drop)
        return table
