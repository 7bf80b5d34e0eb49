"""One version of one table: streamed from its files, or looked up through its index."""

from __future__ import annotations

import struct
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np

from kio_client.core.backend import Batches, Detail, Findings, Part, TableRef
from kio_client.core.batch import Batch
from kio_client.core.errors import ChangedError, DataError, KioError, LimitError, UsageError
from kio_client.core.forks import ForkSafeLock
from kio_client.core.kinds import kind_named
from kio_server.engine.cache import lookups
from kio_server.engine.codecs.kernels import ScriptColumns
from kio_server.engine.readers.archives import Archive
from kio_server.engine.readers.catalogs import ROW_BYTES, ArchiveCatalog, Catalog, ScriptCatalog
from kio_server.engine.readers.entries import EntryReader, Stretch
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.readers.scripts import numbered, read_script
from kio_server.engine.readers.windows import StreamWindows, Windows
from kio_server.engine.storage.files import File
from kio_server.engine.storage.pipe_cache import Keep, PipeCache
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.snapshots import Member, Snapshot
from kio_server.engine.storage.spools import Spool
from kio_server.engine.storage.streams import Stream, expanded
from kio_server.engine.tables import versions
from kio_server.engine.tables.index import Counted, Index
from kio_server.engine.verify.inspection import Inspection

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
        self, site: Site, ref: TableRef, pipe_cache: PipeCache, on_growth: Callable[[], None] = lambda: None
    ) -> None:
        if ref.kind:
            kind_named(ref.kind)
        self.stale = False
        """A read has found that the files changed."""
        self._site = site
        self._ref = ref
        self._snapshot = Snapshot(site, ref.path, pipe_cache)
        self._on_growth = on_growth
        self._version = b""
        self._pinned = ref.container == "ark"
        self._index: Index | None = None
        self._version_lock, self._index_lock = ForkSafeLock(), ForkSafeLock()

    def __len__(self) -> int:
        return len(self.index())

    @property
    def nbytes(self) -> int:
        return self._snapshot.nbytes + (self._index.nbytes if self._index is not None else 0)

    @property
    def stored_bytes(self) -> int:
        files = [*(member.file for member in self._snapshot.members), *self._snapshot.sources.values()]
        return sum({file.stamp: file.size for file in files if file}.values())

    @property
    def version(self) -> bytes:
        if not self._version:
            with self._version_lock, self._watched():
                self._version = self._version or self._make_version()
            self._on_growth()
        return self._version

    def is_current(self) -> bool:
        return not self.stale and self._snapshot.is_current()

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
            raise ChangedError(
                f"{self._ref.path} is not the data that the table was opened on: its files have changed, "
                "or this replica's differ. Open the table again"
            )

    def index(self) -> Index:
        if self._index is None:
            if self._site.served:  # so that no two threads pin the files at once
                _ = self.version
            with self._index_lock, self._watched():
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
        if len(keys) == 1 and not (parts or cursor or self._site.served):
            batch = self.at_hand(keys, detail, skip_missing)
            if batch is not None and batch.keys:
                yield batch
                return
        with self._watched():
            yield from self._marked(
                self.index().fetch(keys, parts, detail, skip_missing, _position(cursor)[1])
            )

    def at_hand(self, keys: Sequence[bytes], detail: Detail, skip_missing: bool) -> Batch | None:
        """What of `fetch` can be had with no wait. If there is more, the batch has a cursor. Never raises."""
        try:
            found = self._index.at_hand(keys, detail, skip_missing) if self._index is not None else None
        except KioError:
            return None
        if found is None:
            return None
        batch, whole = found
        return batch if whole else self._with_cursor(batch, 0, len(batch))

    def scan(self, detail: Detail, cursor: bytes = b"") -> Batches:
        """Every entry, by way of the index."""
        with self._watched():
            yield from self._marked(self.index().scan(detail, _position(cursor)[1]))

    def stream(self, detail: Detail, cursor: bytes = b"") -> Batches:
        """Every entry, with no index."""
        first, position = _position(cursor)
        decoder = Decoder(self._ref.kind, detail)
        read = self._stream_archive if self._ref.container == "ark" else self._stream_script
        with self._watched():
            for number, member in enumerate(self._snapshot.members[first:], first):
                with closing(read(member, decoder, position if number == first else 0)) as batches:
                    for batch, end in batches:
                        yield self._with_cursor(batch, number, end)

    def inspect(self, sums: bool, cursor: bytes = b"") -> Generator[Findings, None, None]:
        """What is found of every entry. The table must be permissive."""
        first, position = _position(cursor)
        inspection = Inspection(self._ref.kind, sums)
        with self._watched():
            for number, member in enumerate(self._snapshot.members[first:], first):
                with ExitStack() as stack:
                    start = position if number == first else 0
                    if self._ref.container == "ark":
                        windows = stack.enter_context(self._windows(member))
                        stages = inspection.of_archive(windows, start or member.filename.offset or 0)
                    else:
                        stages = inspection.of_script(
                            self._site, self.index(), self.index().catalogs[number], start
                        )
                    for findings, end in stages:
                        yield findings._replace(cursor=self._cursor(number, end))

    def _stream_archive(
        self, member: Member, decoder: Decoder, offset: int
    ) -> Generator[tuple[Batch, int | None], None, None]:
        with self._windows(member) as windows:
            archive = Archive(windows, decoder, offset or member.filename.offset or 0)
            for batch, _, end in archive.runs(self._ref.permissive):
                yield decoder.finish(batch), end

    @contextmanager
    def _windows(self, archive: Member) -> Iterator[Windows]:
        source, limits = self._snapshot.open(archive), self._site.limits
        if isinstance(source, File) and not source.gzipped:
            yield Windows(source, limits)
        else:
            with closing(expanded(source, limits)) as stream:
                yield StreamWindows(stream, limits)

    def _stream_script(
        self, member: Member, decoder: Decoder, done: int
    ) -> Generator[tuple[Batch, int | None], None, None]:
        script = self._open_script(member)

        def stretches(pieces: Iterator[ScriptColumns]) -> Iterator[Stretch]:
            behind = done
            for columns in numbered(pieces):
                catalog = ScriptCatalog(self._snapshot, script, columns)
                malformed = None if self._ref.permissive else catalog.first_key_only()
                yield catalog, np.arange(behind, malformed[0] if malformed else len(catalog)), ()
                if malformed:
                    raise malformed[1]
                behind = max(behind - len(catalog), 0)

        reader = EntryReader(self._site, decoder, self._ref.permissive, Keep.NOTHING)
        with closing(read_script(script, self._site.limits)) as pieces:
            for stretch in stretches(pieces):  # no batch waits for the next piece, since a pipe may stall
                for batch in reader.batches([stretch]):
                    yield batch, done + reader.done

    def _open_script(self, member: Member) -> File | Stream:
        if member.filename.offset is not None:
            raise UsageError(f"{self._ref.path}: a script cannot have an offset")
        return self._snapshot.open(member)

    def _make_index(self) -> Index:
        ref, snapshot, limits = self._ref, self._snapshot, self._site.limits
        decoder, spool = Decoder(ref.kind, Detail.SHAPES), Spool()
        catalogs: list[Catalog] = []
        size = 0
        for member in snapshot.members:
            if ref.container == "ark":
                start = member.filename.offset or 0
                catalogs.append(
                    ArchiveCatalog(snapshot.open(member), start, decoder, ref.permissive, spool, limits)
                )
            else:
                catalogs.append(self._script_catalog(member))
            size += catalogs[-1].nbytes
            limits.enforce("max_index_bytes", size, f"the index of {ref.path}")
        self._pinned = True
        index = Index(self._site, ref.path, catalogs, decoder.kind if decoder.settled else "", ref.permissive)
        size = index.nbytes + snapshot.nbytes
        limits.enforce("max_index_bytes", size, f"the index of {ref.path}, {size:,} bytes,")
        return index

    def _script_catalog(self, member: Member) -> Catalog:
        script, limits = self._open_script(member), self._site.limits

        def pieces() -> Iterator[ScriptColumns]:
            size = 0
            for piece in read_script(script, limits):
                size += piece.keys.nbytes + piece.sources.nbytes + piece.ranges.nbytes
                size += ROW_BYTES * len(piece.keys)
                limits.enforce("max_index_bytes", size, f"the index of {script.name}")
                if not self._pinned:
                    self._snapshot.pin(script, piece)
                yield piece

        catalog = ScriptCatalog(self._snapshot, script, ScriptColumns.join(pieces()))
        if not self._ref.permissive and (malformed := catalog.first_key_only()):
            raise malformed[1]
        return catalog

    def _make_version(self) -> bytes:
        snapshot = self._snapshot
        members = [member.file for member in snapshot.members]
        if self._ref.container == "ark":
            return versions.version_of(self._site.identity, [], members)
        if not self._pinned:
            for script in filter(None, members):
                # What is wrong with the script is for the read to report, after the entries before it.
                with suppress(DataError, LimitError):
                    for piece in read_script(script, self._site.limits):
                        snapshot.pin(script, piece)
            self._pinned = True
        return versions.version_of(self._site.identity, members, list(snapshot.sources.values()))

    def _marked(self, batches: Counted) -> Iterator[Batch]:
        return (self._with_cursor(batch, 0, done) for batch, done in batches)

    def _with_cursor(self, batch: Batch, member: int, position: int | None) -> Batch:
        batch.cursor = self._cursor(member, position)
        return batch

    def _cursor(self, member: int, position: int | None) -> bytes:
        # Past damage that a permissive read skips, the next thing to read is the next file.
        place = (member + 1, 0) if position is None else (member, position)
        return self.version + _POSITION.pack(*place) if self._site.served else b""

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except ChangedError:
            self.stale = True
            raise


def _position(cursor: bytes) -> tuple[int, int]:
    return _POSITION.unpack(cursor[versions.VERSION_BYTES :]) if version_in(cursor) else (0, 0)
