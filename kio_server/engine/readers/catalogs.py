"""Where each entry lies. A script says so itself; an archive is walked once, unless it has a stored index."""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Part
from kio_client.core.batch import Batch, Buffer, Encoding, Skipped
from kio_client.core.errors import KioError, MissingFileError, UsageError, located
from kio_client.core.keys import quoted, to_text
from kio_client.kernels import Strings
from kio_server.engine.codecs import Range
from kio_server.engine.codecs.kernels import ScriptColumns
from kio_server.engine.limits import Limits
from kio_server.engine.readers.archives import Archive
from kio_server.engine.readers.objects import Cut, Decoder
from kio_server.engine.readers.scripts import key_only
from kio_server.engine.readers.windows import StreamWindows, Windows
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.pinned_files import PinnedFiles
from kio_server.engine.storage.pipe_cache import CachePolicy
from kio_server.engine.storage.sources import Input, Source
from kio_server.engine.storage.spools import Spool, Tee
from kio_server.engine.storage.streams import expanded

LISTED_ROWS = 512
"""How many utterances of a manifest go into one batch of its listing."""
ROW_BYTES = 32
"""What an entry takes in a catalog, besides its strings."""


class Shapes(NamedTuple):
    """The shapes of a catalog's entries, as far as they were read. -1 rows: not yet."""

    kind: str
    rows: NDArray[np.int64]
    cols: NDArray[np.int32]


class StoredShapes(NamedTuple):
    """The shapes that a stored index gives for a catalog's entries. -1 rows: it has none for this entry."""

    kind: str
    rows: NDArray[np.int64]
    cols: NDArray[np.int32]
    audio: NDArray[np.uint8]
    """A row for each entry: the AUDIO_INFO of a wave, and empty for other kinds."""

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.cols.nbytes + self.audio.nbytes

    def part(self, start: int, count: int) -> StoredShapes | None:
        """None if there are not that many."""
        some = slice(start, start + count)
        part = StoredShapes(self.kind, self.rows[some], self.cols[some], self.audio[some])
        return part if len(part.rows) == count else None

    def batch(self, keys: list[bytes], rows: list[int]) -> Batch:
        """The entries as a read of their headers would give them."""
        audio, width = self.audio[rows].tobytes(), self.audio.shape[1]
        data: list[Buffer] = [audio[i * width : (i + 1) * width] for i in range(len(rows))]
        encodings: list[int] = [Encoding.AUDIO_INFO if width else Encoding.NONE] * len(rows)
        return Batch(self.kind, keys, encodings, self.rows[rows].tolist(), self.cols[rows].tolist(), data)


class Catalog(ABC):
    """The entries of one file, in columns."""

    def __init__(self, origin: Input, columns: ScriptColumns, stored: StoredShapes | None = None) -> None:
        self.origin = origin
        self.columns = columns
        self._stored = stored
        self.in_object_store = bool(origin.bucket)
        """Whether the entries seem to lie in one. A reader sets it when it meets one that does."""
        self.shapes: Shapes | None = None
        self.skipped: list[Skipped] = []
        """Damage that hides the rest of the file from a permissive read."""
        self.faults: dict[int, str] = {}
        """By row, why a manifest's utterance cannot be used."""

    def __len__(self) -> int:
        return len(self.columns.keys)

    @property
    def nbytes(self) -> int:
        """Includes the shapes before they are read, so that a cached catalog does not grow."""
        columns = self.columns
        return columns.keys.nbytes + columns.sources.nbytes + columns.ranges.nbytes + ROW_BYTES * len(self)

    @property
    def stored(self) -> StoredShapes | None:
        return self._stored

    def check(self) -> None:
        self.origin.check()

    def shapes_hold(self, rows: NDArray[np.int64]) -> bool:
        """Whether the shapes that were read earlier are still true. Raises if a pinned file has changed."""
        self.check()
        return True

    @property
    def answers_from_memory(self) -> bool:
        """Whether `check` is sure not to wait."""
        return self.origin.answers_from_memory

    def listed_names(self) -> Iterator[str]:
        """The filenames in its lines."""
        return map(to_text, self.columns.sources)

    def listing(self, rows: NDArray[np.int64]) -> Batch:
        """What a manifest says of these rows."""
        raise UsageError(f"{self.origin.name} is no corpus, so it has no listing")

    def cut(self, row: int, part: Part) -> Cut:
        """What to keep of the object of an entry that has a range."""
        return Cut(Range.parse(to_text(self.columns.ranges[self.columns.range_ids.item(row)])), part)

    def stored_at(self, row: int) -> tuple[Source | None, int, int]:
        """The file of an entry that lies whole at an offset, that offset, and the bytes that it may take."""
        columns = self.columns
        offset, source = columns.offsets.item(row), columns.source_ids.item(row)
        if offset < 0 or columns.range_ids.item(row) >= 0 or not (file := self.pinned_file(source)):
            return None, 0, 0
        following = min(row + 1, len(columns.offsets) - 1)
        end = columns.offsets.item(following)
        if end <= offset or columns.source_ids.item(following) != source:
            end = file.size
        return file, offset, end - offset

    def whole_file(self, row: int) -> Source | None:
        """The file of an entry that is all of one file on a disk. Raises if there is no such file."""
        return None

    @abstractmethod
    def pinned_file(self, source: int) -> Source | None:
        """The pinned file of this number, if it is one."""

    @abstractmethod
    def source(self, row: int, policy: CachePolicy) -> Source | str:
        """The input that holds an entry, or its URL."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Where the entry is listed."""

    def entry_place(self, row: int, key: bytes) -> str:
        return f"{self.place(row)}, key {quoted(key)}"

    def located(self, error: KioError, row: int) -> KioError:
        return located(error, self.entry_place(row, self.columns.keys[row]))


class ScriptCatalog(Catalog):
    def __init__(
        self, pinned: PinnedFiles, script: Input, columns: ScriptColumns, stored: StoredShapes | None = None
    ) -> None:
        super().__init__(script, columns, stored)
        self._pinned = pinned
        self._files: dict[int, Source] = {}

    @property
    def stored(self) -> StoredShapes | None:
        return self._stored if self._stored and self._pinned.are_allowed else None

    def source(self, row: int, policy: CachePolicy) -> Source | str:
        name = self._name(row)
        if not name:
            raise key_only(self.place(row))
        return self._pinned.source(self.origin, name, self.columns.offsets.item(row) >= 0, policy)

    def whole_file(self, row: int) -> Source | None:
        columns = self.columns
        is_whole = columns.offsets.item(row) < 0 and columns.range_ids.item(row) < 0
        if not is_whole or self.in_object_store or row in self.faults:
            return None
        file = self._pinned.file(self.origin, self._name(row))
        return None if file is None or file.bucket else file

    def shapes_hold(self, rows: NDArray[np.int64]) -> bool:
        self.check()
        sources = np.unique(self.columns.source_ids[rows]).tolist()
        return all(overlapped(self._holds, sources) if self.in_object_store else map(self._holds, sources))

    def place(self, row: int) -> str:
        return f"{self.origin.name}, line {self.columns.lines.item(row)}"

    def located(self, error: KioError, row: int) -> KioError:
        if not self._name(row):
            return error
        named_so = "scp" in self.origin.name.rpartition("/")[2]
        if named_so or self.columns.offsets.item(row) >= 0 or self._pinned.site.quotes_any_file:
            return super().located(error, row)
        # This may be no script at all, and an error must not reveal the words of other files.
        cause = "no such file" if isinstance(error, MissingFileError) else "nothing that can be read"
        return type(error)(f"{self.place(row)} names {cause}. Is this a script?")

    def first_key_only(self) -> tuple[int, KioError] | None:
        """The row of the first line that has a key and nothing else, and the error to raise for it."""
        empty = np.flatnonzero(np.diff(self.columns.sources.ends, prepend=0) == 0)
        if not len(empty):
            return None
        row = int((self.columns.source_ids == empty[0]).argmax())
        return row, key_only(self.place(row))

    def _holds(self, source: int) -> bool:
        if file := self.pinned_file(source):
            file.check()
            return True
        return not self._pinned.is_new(self.origin, to_text(self.columns.sources[source]))

    def pinned_file(self, source: int) -> Source | None:
        if source not in self._files:
            name = to_text(self.columns.sources[source])
            if file := self._pinned.listed.get((self.origin, name)):
                self._files[source] = file
        return self._files.get(source)

    def _name(self, row: int) -> str:
        return to_text(self.columns.sources[self.columns.source_ids.item(row)])


class ArchiveCatalog(Catalog):
    def __init__(
        self,
        archive: Input,
        content: Source,
        keys: Strings,
        offsets: NDArray[np.int64],
        stored: StoredShapes | None = None,
    ) -> None:
        def every(value: int) -> NDArray[np.int32]:
            return np.broadcast_to(np.int32(value), len(offsets))

        none = Strings.of([])
        super().__init__(
            archive, ScriptColumns(keys, none, every(0), offsets, none, every(-1), every(0), 0), stored
        )
        self._source = content

    @classmethod
    def walk(
        cls, archive: Input, start: int, decoder: Decoder, permissive: bool, spool: Spool, limits: Limits
    ) -> ArchiveCatalog:
        if content := archive.seekable():
            keys, offsets, shapes, skipped = _walk(
                Windows(content.in_order(), limits), decoder, start, permissive
            )
        else:
            with closing(Tee(expanded(archive, limits), spool)) as tee:
                keys, offsets, shapes, skipped = _walk(StreamWindows(tee, limits), decoder, start, permissive)
            content = tee.copy()
        catalog = cls(archive, content, keys, offsets)
        catalog.shapes, catalog.skipped = shapes, skipped
        return catalog

    def source(self, row: int, policy: CachePolicy) -> Source:
        return self._source

    def place(self, row: int) -> str:
        return f"{self.origin.name}, byte {self.columns.offsets.item(row)}"

    def pinned_file(self, source: int) -> Source | None:
        return self._source


def _walk(
    windows: Windows, decoder: Decoder, start: int, permissive: bool
) -> tuple[Strings, NDArray[np.int64], Shapes, list[Skipped]]:
    keys, offsets, rows, cols, skipped = [], array("q"), array("q"), array("i"), []
    size = 0
    for batch, starts, _ in Archive(windows, decoder, start).runs(permissive):
        keys.append(Strings.of(batch.keys))
        offsets.extend(starts)
        rows.extend(batch.rows)
        cols.extend(batch.cols)
        skipped += batch.skipped
        size += keys[-1].nbytes + ROW_BYTES * len(starts)
        windows.limits.enforce("max_index_bytes", size, "the index")
    kind = decoder.kind if decoder.settled else ""
    shapes = Shapes(kind, np.frombuffer(rows, np.int64), np.frombuffer(cols, np.int32))
    return Strings.join(keys), np.frombuffer(offsets, np.int64), shapes, skipped
