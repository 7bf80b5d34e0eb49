"""A remote table whose entries are kept on this machine's disk.

The cache holds whole entries and whole segments. Rows of them are cut by the engine's own code, so that a
crop has the same bits from the cache as from a server. Whenever that cannot be done, or the server finds
fault with an entry, the request goes to the server as it was made, and the answer is the server's.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import compress, groupby, repeat
from typing import Any, NamedTuple

from kio_client._version import __version__
from kio_client.core.backend import Batches, Detail, OpenTable, Part, Rows, Segment, TableRef, covers_all
from kio_client.core.batch import Batch, Encoding, Packed
from kio_client.core.errors import ChangedError, KioError, UnavailableError
from kio_client.core.keys import to_bytes
from kio_client.core.traffic import count_traffic
from kio_client.tables.cache.disk_cache import DiskCache
from kio_client.tables.cache.folders import HeldFolder, folder_name
from kio_client.tables.cache.records import DamagedRecordError, Record, RecordFiles, record_name, record_size
from kio_client.values.audio_formats import FileBytes

RowCutter = Callable[[int, int, int, FileBytes, Rows], Packed]
"""Gives some rows of a value, from its encoding, rows, cols and data."""

_MOST_SHAPES = 4096
"""A request for more shapes comes from the opening of a corpus, and the server answers it faster."""


class _Request(NamedTuple):
    key: bytes
    part: Part
    whole: Part
    """The part without its rows."""
    rows: Rows | None
    name: bytes


class _NotCacheableError(KioError):
    """Only the server can answer this fetch."""


_Answer = tuple[str, Packed]
"""A kind and a value."""


class CachedTable:
    """An OpenTable. Only `fetch` uses the cache."""

    def __init__(self, table: OpenTable, ref: TableRef, cache: DiskCache, cut_rows: RowCutter) -> None:
        self._table, self._cache, self._cut_rows = table, cache, cut_rows
        is_temporary = not covers_all(table.version)
        # kio's version decides which encodings the client asks for.
        identity = (__version__, *ref, bytes(table.version), cache.dataset_id if is_temporary else b"")
        self._identity = hashlib.sha256(ascii(identity).encode()).digest()[:16]
        self._path = cache.root / folder_name(self._identity, is_temporary)
        self._label = to_bytes(f"{ref.container}:{ref.path}")
        self._folder: HeldFolder | None = None
        if files := self._open_files():
            files.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def __len__(self) -> int:
        return len(self._table)

    def scan(self, detail: Detail) -> Batches:
        return self._table.scan(detail)

    def fetch(
        self,
        keys: Sequence[bytes],
        parts: Sequence[Part] = (),
        detail: Detail = Detail.VALUES,
        skip_missing: bool = False,
    ) -> Batches:
        answers = None
        if not skip_missing and _is_worth_caching(len(keys), parts, detail):
            requests = list(map(self._request, keys, parts or repeat(None), repeat(detail)))
            answers = self._answers(requests, detail)
        if answers is None:
            yield from self._table.fetch(keys, parts, detail, skip_missing)
            return
        for kind, some in groupby(zip(keys, answers, strict=True), lambda entry: entry[1][0]):
            batch = Batch(kind)
            for key, (_, value) in some:
                batch.append(key, value)
            yield batch

    def _request(self, key: bytes, part: Part, detail: Detail) -> _Request:
        whole, rows = _split(part) if detail is Detail.VALUES else (part, None)
        name = record_name(b"%b%d %a %b" % (self._identity, detail, whole, key))
        return _Request(key, part, whole, rows, name)

    def _answers(self, requests: list[_Request], detail: Detail) -> list[_Answer] | None:
        """None if the server must answer all of them."""
        answers, hits = None, 0
        if files := self._open_files():
            try:
                with closing(files):
                    found = [self._look_up(files, request) for request in requests]
                    missing = [place for place, answer in enumerate(found) if answer is None]
                    fetched = self._fetch(files, [requests[place] for place in missing], detail)
                answers = [answer or next(fetched) for answer in found]
                hits = len(found) - len(missing)
            except (ChangedError, UnavailableError):
                raise
            except KioError:
                pass  # The fault may lie in a part of an entry that was not asked for.
        if detail is Detail.VALUES:
            count_traffic("cache_hits", hits)
            count_traffic("cache_misses", len(requests) - hits)
        return answers

    def _look_up(self, files: RecordFiles, request: _Request) -> _Answer | None:
        try:
            record = files.read(request.name, lazily=request.rows is not None)
            return record and self._cut(record, request)
        except DamagedRecordError:
            self._cache.warn("has a damaged entry")
            with suppress(OSError):
                files.drop(request.name)
        except OSError as error:
            self._cache.failed(error)
        return None

    def _fetch(self, files: RecordFiles, requests: list[_Request], detail: Detail) -> Iterator[_Answer]:
        """Asks the server, and keeps what it sends. A full cache asks for no more rows than are needed."""
        if any(request.rows for request in requests) and not self._has_room():
            keys, parts = [each.key for each in requests], [each.part for each in requests]
            batches = _unskipped(self._table.fetch(keys, parts, detail))
            return iter([(batch.kind, value) for batch in batches for value in batch.values()])
        sharing: dict[bytes, list[_Request]] = {}
        for request in requests:
            sharing.setdefault(request.name, []).append(request)
        distinct = [first for first, *_ in sharing.values()]
        keys, parts = [each.key for each in distinct], [each.whole for each in distinct]
        names, answers = iter(sharing), {}
        for batch in _unskipped(self._table.fetch(keys, parts if any(parts) else (), detail)):
            named = [(next(names), value) for value in batch.values()]
            self._keep(files, batch.kind, named, evict=detail is Detail.VALUES)
            for name, value in named:
                for request in sharing[name]:
                    answers[request] = self._cut(Record(batch.kind, *value), request)
        return map(answers.__getitem__, requests)

    def _cut(self, record: Record, request: _Request) -> _Answer:
        kind, encoding, rows, cols, data = record
        if request.rows is None or request.rows == (0, rows):
            return kind, Packed(encoding, rows, cols, data[:])
        if request.whole and encoding == Encoding.AUDIO_FLOAT32:
            # The recording may be in a lossy format, whose samples depend on where decoding starts.
            raise _NotCacheableError
        return kind, self._cut_rows(encoding, rows, cols, data, request.rows)

    def _keep(self, files: RecordFiles, kind: str, named: list[tuple[bytes, Packed]], evict: bool) -> None:
        try:
            new = [(name, value) for name, value in named if not files.has(name)]
            sizes = [record_size(value) for _, value in new]
            if admitted := list(compress(new, self._cache.admit(sizes, evict))):
                files.append(kind, admitted)
        except OSError as error:
            self._cache.failed(error)

    def _has_room(self) -> bool:
        try:
            return self._cache.has_room()
        except OSError as error:
            self._cache.failed(error)
            return False

    def _open_files(self) -> RecordFiles | None:
        """Each fetch opens the files anew, so a cleared cache is noticed and its space comes free."""
        try:
            if folder := self._folder:
                with suppress(FileNotFoundError):
                    return RecordFiles(folder.descriptor, len(self))
            folder = self._folder = HeldFolder(self._path, self._label)
            return RecordFiles(folder.descriptor, len(self))
        except (FileNotFoundError, BlockingIOError):
            return None  # Another process is removing the folder just now.
        except OSError as error:
            self._cache.failed(error)
            return None


def _split(part: Part) -> tuple[Segment | None, Rows | None]:
    if isinstance(part, Segment):
        return part._replace(rows=None), part.rows
    return None, part


def _is_worth_caching(count: int, parts: Sequence[Part], detail: Detail) -> bool:
    if detail is Detail.SHAPES:
        return count <= _MOST_SHAPES
    # A request for one row of each entry is after its header, and must not fetch the whole corpus.
    windows = (rows for _, rows in map(_split, parts) if rows)
    return detail is Detail.VALUES and all(stop - start > 1 for start, stop in windows)


def _unskipped(batches: Batches) -> Batches:
    with closing(batches):
        for batch in batches:
            if batch.skipped:
                raise _NotCacheableError
            yield batch
