"""Reads all the files of one corpus into catalogs, and gives the listing that a Dataset opens it with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Literal, TypeVar

import msgspec
import numpy as np

from kio_client.core.backend import CorpusView
from kio_client.core.batch import Batch, Skipped
from kio_client.core.errors import DataError, KioError, MissingFileError, UsageError
from kio_client.core.keys import to_bytes
from kio_server.engine.readers.catalogs import LISTED_ROWS
from kio_server.engine.readers.manifests.catalog import ManifestCatalog
from kio_server.engine.readers.manifests.formats import is_tar, reader_of
from kio_server.engine.readers.manifests.records import Records
from kio_server.engine.readers.manifests.tars import Tar, TarContents
from kio_server.engine.readers.manifests.utterances import CorpusFile
from kio_server.engine.storage.pinned_files import PinnedFiles
from kio_server.engine.storage.sources import Input, Source

_Stored = TypeVar("_Stored")


class StoredCorpus(msgspec.Struct):
    """What a stored index keeps of a corpus, so that opening it reads nothing of its tars."""

    version: Literal[1]
    format: str
    tars: dict[int | bytes, bytes]
    """The encoded TarContents of each: of the corpus's own files by number, and of listed tars by name."""

    @classmethod
    def parse(cls, section: bytes) -> StoredCorpus:
        return _decoded(section, cls)

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class CorpusReader:
    def __init__(self, files: PinnedFiles, view: CorpusView, stored: StoredCorpus | None = None) -> None:
        self._files, self._view = files, view
        self._limits = files.site.limits
        self.own = [file.source for file in files.own if file.source]
        if len(self.own) < len(files.own) or any(file.filename.offset is not None for file in files.own):
            raise UsageError("a corpus is read from whole regular files, and not from a pipe or a device")
        self._numbers = {source.name: number for number, source in enumerate(self.own)}
        self._stored_tars = stored.tars if stored else {}
        self._walked: dict[int | bytes, TarContents] | None = None
        self.is_as_stored = stored is not None and stored.format == view.format and not view.member
        """Whether the entries are those that the stored index was made from."""
        self._catalogs: list[ManifestCatalog] = []

    @property
    def nbytes(self) -> int:
        return sum(catalog.nbytes for catalog in self._catalogs)

    @property
    def manifests(self) -> list[Source]:
        return [source for source in self.own if not is_tar(source.name)]

    @property
    def tars(self) -> list[Source]:
        return [source for source in self.own if is_tar(source.name)]

    def catalogs(self) -> list[ManifestCatalog]:
        """One for each own file, which is empty for a manifest's tar. The first call pins what they name."""
        self._catalogs = self._catalogs or self._read()
        return self._catalogs

    def _read(self) -> list[ManifestCatalog]:
        catalogs, size, has_manifests = [], 0, bool(self.manifests)
        records = Records()
        for source in self.own:
            file = CorpusFile(
                source, self._view, self._limits, self._own_tar, partial(self._listed_tar, source)
            )
            is_companion = has_manifests and is_tar(source.name)
            utterances = iter(()) if is_companion else reader_of(file)(file)
            catalogs.append(ManifestCatalog(self._files, file, utterances, records))
            size += catalogs[-1].nbytes
            self._limits.enforce(
                "max_index_bytes", size, f"the index of {source.name} and the files before it"
            )
        for catalog in catalogs:
            catalog.pin_files()
        return catalogs

    def keep_tars(self) -> None:
        """Call this before `catalogs`, if `stored` will be wanted."""
        self._walked = {}

    def stored(self) -> StoredCorpus:
        tars = {key: msgspec.msgpack.encode(each) for key, each in (self._walked or {}).items()}
        return StoredCorpus(1, self._view.format, tars)

    def listing(self, repeats: Mapping[int, KioError], done: int) -> Iterator[tuple[Batch, int]]:
        """Batches for `Detail.LISTING` after the first `done` rows, each with the rows done by its end."""
        absent = sum(not any(has) for has in zip(*(each.has_field for each in self._catalogs), strict=True))
        first = 0
        for catalog in self._catalogs:
            catalog.check()
            for start in range(max(done - first, 0), len(catalog), LISTED_ROWS):
                rows = range(start, min(start + LISTED_ROWS, len(catalog)))
                batch = catalog.listing(np.arange(rows.start, rows.stop), absent)
                for row in rows if catalog.faults or repeats else ():
                    fault = catalog.faults.get(row)
                    if error := catalog.located(DataError(fault), row) if fault else repeats.get(first + row):
                        batch.skipped.append(Skipped(catalog.columns.keys[row], error))
                yield batch, first + rows.stop
            first += len(catalog)

    def _own_tar(self, path: str) -> Tar:
        if path not in self._numbers:
            raise MissingFileError(f"{path}: no such file, though the manifest's audio lies in it")
        return self._tar(self._numbers[path], self.own[self._numbers[path]])

    def _listed_tar(self, manifest: Input, name: str) -> Tar:
        if not (source := self._files.pinned(manifest, name)):
            raise DataError(f"{name} is no regular file, and kio reads a tar only from one")
        return self._tar(to_bytes(name), source)

    def _tar(self, key: int | bytes, source: Source) -> Tar:
        stored = _decoded(self._stored_tars[key], TarContents) if key in self._stored_tars else None
        if stored is None and not source.seekable():
            raise DataError(
                f"{source.name} is gzipped, so its members cannot be read singly. Run gunzip on it"
            )
        tar = Tar(source, self._limits, stored)
        if self._walked is not None:
            self._walked[key] = tar.contents  # not the Tar, which holds what it has read ahead
        return tar


def _decoded(data: bytes, type: type[_Stored]) -> _Stored:
    try:
        return msgspec.msgpack.decode(data, type=type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise DataError("the index is malformed in its list of tars") from None
