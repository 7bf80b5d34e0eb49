"""One version of one table: streamed from its files, or looked up through its index."""

from __future__ import annotations

import logging
import struct
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np

from kio_client.core.backend import Batches, Detail, Part, TableRef, content_hash
from kio_client.core.batch import Batch
from kio_client.core.errors import ChangedError, DataError, KioError, LimitError, UsageError
from kio_client.core.forks import ForkSafeLock
from kio_client.core.kinds import kind_named
from kio_server.engine.cache import lookups
from kio_server.engine.codecs.kernels import ScriptColumns
from kio_server.engine.readers.archives import Archive
from kio_server.engine.readers.catalogs import ROW_BYTES, ArchiveCatalog, Catalog, ScriptCatalog, StoredShapes
from kio_server.engine.readers.entries import EntryReader
from kio_server.engine.readers.manifests.corpus_reader import CorpusReader
from kio_server.engine.readers.manifests.formats import corpus_paths
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.readers.scripts import numbered, read_script
from kio_server.engine.readers.windows import windows_in_order
from kio_server.engine.storage.checked_files import CheckedFiles
from kio_server.engine.storage.pinned_files import PinnedFiles, TableFile, caller_opened_at
from kio_server.engine.storage.pipe_cache import CachePolicy, PipeCache
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input, Source
from kio_server.engine.storage.spools import Spool
from kio_server.engine.tables import versions
from kio_server.engine.tables.index import BatchesWithProgress, Index
from kio_server.engine.tables.index_format import StoredIndex
from kio_server.engine.tables.stored_index import has_entries_of, load_index

_log = logging.getLogger("kio")
_POSITION = struct.Struct("<IQ")
"""A cursor is a version and then this: a file's number, and a byte of an archive or a count of entries."""


def version_in(cursor: bytes) -> bytes:
    if cursor and len(cursor) != versions.VERSION_BYTES + _POSITION.size:
        raise UsageError("the cursor is not one that a server gave out")
    return cursor[: versions.VERSION_BYTES]


class PinnedTable:
    """Threads may share it. Its version and its index are each worked out once, on first use."""

    retries = 0

    def __init__(
        self,
        site: Site,
        ref: TableRef,
        pipe_cache: PipeCache,
        index_file: Source | None = None,
        on_growth: Callable[[], None] = lambda: None,
    ) -> None:
        """`index_file` is the table's stored index, if that is to be used."""
        if ref.kind:
            kind_named(ref.kind)
        self.stale = False
        """A read has found that the files changed."""
        self.site = site
        self.ref = ref
        self.index_file = index_file
        self.stored: StoredIndex | None = None
        try:
            self.stored = load_index(site, ref, index_file) if index_file else None
        except DataError as fault:
            _log.warning("%s", fault)
        expand = corpus_paths if ref.corpus else None
        if self.stored:
            self.files: PinnedFiles = CheckedFiles(site, ref.path, pipe_cache, self.stored.files, expand)
        else:
            self.files = PinnedFiles(site, ref.path, pipe_cache, expand)
        recorded = self.stored.corpus if self.stored else None
        self.corpus = CorpusReader(self.files, ref.corpus, recorded) if ref.corpus else None
        self._on_growth = on_growth
        self._version = versions.indexed_version(site, self.stored) if self.stored else b""
        self._pinned = ref.container == "ark"
        self._index: Index | None = None
        self._version_lock, self._index_lock = ForkSafeLock(), ForkSafeLock()

    def __len__(self) -> int:
        return len(self.index())

    @property
    def nbytes(self) -> int:
        catalogs = self.corpus if self._index is None else self._index
        return sum(part.nbytes for part in (self.files, catalogs, self.stored) if part is not None)

    @property
    def stored_bytes(self) -> int:
        return self.files.stored_bytes

    @property
    def version(self) -> bytes:
        if not self._version:
            with self._version_lock, self.noting_changes():
                self._version = self._version or self._make_version()
            self._on_growth()
        if self.files.has_unpinned:
            return versions.with_time(self._version, caller_opened_at.get(self.files.opened_at))
        return self._version

    def is_current(self) -> bool:
        return not self.stale and self.files.is_current()

    def has_version(self, version: bytes) -> bool:
        try:
            return versions.agree(version, self.version)
        except ChangedError:
            return False

    def is_ready_at(self, version: bytes) -> bool:
        """As `has_version`, but false rather than work it out."""
        return bool(self._version) and not self.stale and versions.agree(version, self._version)

    def require(self, version: bytes) -> None:
        """Raises ChangedError unless the files are this version, if one is given."""
        if version and not self.has_version(version):
            cause = "its files have changed, or this replica's differ"
            if content_hash(version) and not self.stored:
                cause = "it had a stored index then, and has no usable one here"
            raise ChangedError(
                f"{self.ref.path} is not the data that the table was opened on: {cause}. Open the table again"
            )

    def index(self) -> Index:
        if self._index is None:
            # Making the version pins the files, which two threads must not do.
            if self.site.gives_cursors or self.corpus:
                _ = self.version
            with self._index_lock, self.noting_changes():
                if self._index is None:
                    lookups["indexes", "miss"] += 1
                    self._index = self._make_index()
                    self._on_growth()
                    return self._index
        lookups["indexes", "hit"] += 1
        return self._index

    def fetch(
        self,
        keys: Sequence[bytes],
        parts: Sequence[Part] = (),
        detail: Detail = Detail.VALUES,
        skip_missing: bool = False,
        cursor: bytes = b"",
    ) -> Batches:
        if parts and len(parts) != len(keys):
            raise UsageError(f"{len(keys)} keys came with {len(parts)} parts; give none, or one for each")
        if len(keys) == 1 and not (parts or cursor or self.site.gives_cursors):
            batch = self.cached_read(keys, detail, skip_missing)
            if batch is not None and batch.keys:
                yield batch
                return
        with self.noting_changes():
            yield from self._marked(
                self.index().fetch(keys, parts, detail, skip_missing, _position(cursor)[1])
            )

    def cached_read(self, keys: Sequence[bytes], detail: Detail, skip_missing: bool) -> Batch | None:
        """What of `fetch` can be had with no wait. If there is more, the batch has a cursor. Never raises."""
        try:
            found = self._index.cached_read(keys, detail, skip_missing) if self._index is not None else None
        except KioError:
            return None
        if found is None:
            return None
        batch, whole = found
        return batch if whole else self._with_cursor(batch, 0, len(batch))

    def scan(self, detail: Detail, cursor: bytes = b"") -> Batches:
        """Every entry, by way of the index."""
        with self.noting_changes():
            index, done = self.index(), _position(cursor)[1]
            if detail is not Detail.LISTING:
                yield from self._marked(index.scan(detail, done))
            elif self.corpus:
                yield from self._marked(self.corpus.listing(index.repeats(), done))
            else:
                raise UsageError(f"{self.ref.path} is no corpus, so it has no listing")

    def stream(self, detail: Detail, cursor: bytes = b"") -> Batches:
        """Every entry, with no index unless the table is a corpus."""
        if self.corpus:
            # Keys alone would not show a bad line, whose row has a made-up key.
            if detail is Detail.KEYS and not self.ref.permissive:
                for catalog in self.index().catalogs:
                    for row, fault in catalog.faults.items():
                        raise catalog.located(DataError(fault), row)
            yield from self.scan(detail, cursor)
            return
        decoder = Decoder(self.ref.kind, detail)
        read = self._stream_archive if self.ref.container == "ark" else self._stream_script
        with self.noting_changes():
            for number, file, position in self.files_from(cursor):
                with closing(read(number, file, decoder, position)) as batches:
                    for batch, end in batches:
                        yield self._with_cursor(batch, number, end)

    def files_from(self, cursor: bytes) -> Iterator[tuple[int, TableFile, int]]:
        """The files that are left to read, each with its number and the position to start at."""
        first, position = _position(cursor)
        for number, file in enumerate(self.files.own[first:], first):
            yield number, file, position if number == first else 0

    def cursor_at(self, number: int, position: int | None) -> bytes:
        """A position of None is past damage that a permissive read skips, and leads to the next file."""
        place = (number + 1, 0) if position is None else (number, position)
        return (
            self.version[: versions.VERSION_BYTES] + _POSITION.pack(*place)
            if self.site.gives_cursors
            else b""
        )

    @contextmanager
    def noting_changes(self) -> Iterator[None]:
        """Marks the table as stale if the block raises ChangedError."""
        try:
            yield
        except ChangedError:
            self.stale = True
            raise

    def _stream_archive(
        self, number: int, file: TableFile, decoder: Decoder, offset: int
    ) -> Generator[tuple[Batch, int | None], None, None]:
        with windows_in_order(self.files.open(file), self.site.limits) as windows:
            archive = Archive(windows, decoder, offset or file.filename.offset or 0)
            for batch, _, end in archive.runs(self.ref.permissive):
                yield decoder.finish(batch), end

    def _stream_script(
        self, number: int, file: TableFile, decoder: Decoder, done: int
    ) -> Generator[tuple[Batch, int | None], None, None]:
        script = self._open_script(file)
        reader = EntryReader(self.site, decoder, self.ref.permissive, CachePolicy.NOTHING)
        behind, first = done, 0
        with closing(read_script(script, self.site.limits)) as pieces:
            for columns in numbered(pieces):  # no batch waits for the next piece, since a pipe may stall
                stored = self._stored_shapes(number, first, len(columns.keys))
                catalog = ScriptCatalog(self.files, script, columns, stored)
                first += len(catalog)
                malformed = None if self.ref.permissive else catalog.first_key_only()
                rows = np.arange(behind, malformed[0] if malformed else len(catalog))
                for batch in reader.batches([(catalog, rows, ())]):
                    yield batch, done + reader.done
                if malformed:
                    raise malformed[1]
                behind = max(behind - len(catalog), 0)

    def _open_script(self, file: TableFile) -> Input:
        if file.filename.offset is not None:
            raise UsageError(f"{self.ref.path}: a script cannot have an offset")
        return self.files.open(file)

    def _make_index(self) -> Index:
        ref, files, limits = self.ref, self.files, self.site.limits
        decoder, spool = Decoder(ref.kind, Detail.SHAPES), Spool()
        catalogs: list[Catalog] = []
        size = 0
        for number, file in enumerate(files.own):
            if self.corpus:
                catalogs.append(self._manifest_catalog(self.corpus, number))
            elif ref.container == "ark":
                catalogs.append(self._archive_catalog(number, file, decoder, spool))
            else:
                catalogs.append(self._script_catalog(number, file))
            size += catalogs[-1].nbytes
            limits.enforce("max_index_bytes", size, f"the index of {ref.path}")
        self._pinned = True
        index = Index(self.site, ref.path, catalogs, decoder.kind if decoder.settled else "", ref.permissive)
        size = index.nbytes + files.nbytes
        limits.enforce("max_index_bytes", size, f"the index of {ref.path}, {size:,} bytes,")
        return index

    def _stored_shapes(self, number: int, first: int, count: int) -> StoredShapes | None:
        """Those of some entries of the table's own file `number`."""
        if not (self.stored and has_entries_of(self.stored, self.ref.kind)):
            return None
        return self.stored.shapes.part(self.stored.rows_of(number).start + first, count)

    def _archive_catalog(self, number: int, file: TableFile, decoder: Decoder, spool: Spool) -> Catalog:
        archive, stored = self.files.open(file), self.stored
        # A gzipped archive has to be expanded for lookups in any case.
        if stored and has_entries_of(stored, self.ref.kind) and (content := archive.seekable()):
            decoder.settle(stored.shapes.kind)
            keys, offsets = stored.places_of(number)
            return ArchiveCatalog(archive, content, keys, offsets, self._stored_shapes(number, 0, len(keys)))
        start = file.filename.offset or 0
        return ArchiveCatalog.walk(archive, start, decoder, self.ref.permissive, spool, self.site.limits)

    def _manifest_catalog(self, corpus: CorpusReader, number: int) -> Catalog:
        catalog = corpus.catalogs()[number]
        if corpus.is_as_stored:
            catalog.use_shapes(self._stored_shapes(number, 0, len(catalog)))
        return catalog

    def _script_catalog(self, number: int, file: TableFile) -> Catalog:
        script, limits = self._open_script(file), self.site.limits

        def pieces() -> Iterator[ScriptColumns]:
            size = 0
            for piece in read_script(script, limits):
                size += piece.keys.nbytes + piece.sources.nbytes + piece.ranges.nbytes
                size += ROW_BYTES * len(piece.keys)
                limits.enforce("max_index_bytes", size, f"the index of {script.name}")
                if not self._pinned:
                    self.files.pin(script, piece)
                yield piece

        columns = ScriptColumns.join(pieces())
        catalog = ScriptCatalog(
            self.files, script, columns, self._stored_shapes(number, 0, len(columns.keys))
        )
        if not self.ref.permissive and (malformed := catalog.first_key_only()):
            raise malformed[1]
        return catalog

    def _make_version(self) -> bytes:
        files = self.files
        own = [file.source for file in files.own]
        if self.ref.container == "ark":
            return versions.version_of(self.site.identity, [], own)
        if corpus := self.corpus:
            corpus.catalogs()
            return versions.version_of(
                self.site.identity, corpus.manifests, [*corpus.tars, *files.listed.values()]
            )
        if not self._pinned:
            for script in filter(None, own):
                # What is wrong with the script is for the read to report, after the entries before it.
                with suppress(DataError, LimitError):
                    for piece in read_script(script, self.site.limits):
                        files.pin(script, piece)
            self._pinned = True
        return versions.version_of(self.site.identity, own, list(files.listed.values()))

    def _marked(self, batches: BatchesWithProgress) -> Iterator[Batch]:
        return (self._with_cursor(batch, 0, done) for batch, done in batches)

    def _with_cursor(self, batch: Batch, number: int, position: int | None) -> Batch:
        batch.cursor = self.cursor_at(number, position)
        return batch


def _position(cursor: bytes) -> tuple[int, int]:
    return _POSITION.unpack(cursor[versions.VERSION_BYTES :]) if version_in(cursor) else (0, 0)
