"""A whole data dir: text files, scripts with their archives, and the indexes that `kio index` would store.

A script names its archives with no folder, so that the data dir can be moved. Readers try such a name in the
working directory or the served root first. So it includes a hash of the archives, as in feats.1.HASH.ark, and
a file of that name that is found elsewhere has the same content.
"""

from __future__ import annotations

import os
import re
from contextlib import closing, suppress

from xxhash import xxh3_64

from kio_client.core.backend import FolderTable, TableRef, Target
from kio_client.core.batch import BATCH_BYTES, Batch
from kio_client.core.errors import DataError, LimitError, UsageError, naming
from kio_client.core.keys import to_bytes
from kio_server.engine.storage.close_on_fork import CloseOnFork
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.index_builder import build_index
from kio_server.engine.tables.stored_index import index_path
from kio_server.engine.writers.claims import sync
from kio_server.engine.writers.encoder import Encoder, script_lines
from kio_server.engine.writers.layouts import Layout
from kio_server.engine.writers.outputs import write_all
from kio_server.engine.writers.staged_folder import StagedFolder

KALDI_LISTS = re.compile(r"text|segments|(utt|spk|reco)2\w+")
"""The text files of a data dir that are verified and indexed."""
_NAME = re.compile(r"\w[\w.+-]{0,49}(?<!\.ark)(?<!\.gz)")
_MOST_TABLES = 64
"""Each table holds up to two descriptors."""
_HASH_MARK = b"\0"
"""Stands for the hash in the draft of a script. No key or name holds it."""


class _TextFile:
    def __init__(self, folder: StagedFolder, table: FolderTable, site: Site) -> None:
        self.kind, self._name = table.kind, table.name
        self._encoder = Encoder(Target(table.kind, text=True), site.limits)
        self._file = folder.create(table.name)

    def write(self, batch: Batch, shard: int) -> None:
        # Kaldi's programs end a line with a space, which the files of a data dir do not have.
        lines = b"".join(self._encoder.entries(batch)[0]).replace(b" \n", b"\n")
        write_all(self._file.number, [lines])

    def finish(self) -> None:
        sync(self._file)

    def index(self, site: Site) -> bytes:
        return build_index(site, TableRef("ark", self._name, "token_vector"))

    def close(self) -> None:
        self._file.close()


class _ShardedScript:
    def __init__(self, folder: StagedFolder, table: FolderTable, site: Site) -> None:
        self.kind, self._name, self._folder = table.kind, table.name, folder
        self._encoder = Encoder(Target(table.kind), site.limits)
        self._draft = folder.create(f".{table.name}")
        self._archive = CloseOnFork(-1)
        self._hash = xxh3_64()
        self._shard, self._archives, self._offset = -1, 0, 0

    def write(self, batch: Batch, shard: int) -> None:
        if shard != self._shard:
            self._end_archive()
            self._shard, self._archives, self._offset = shard, self._archives + 1, 0
            self._archive = self._folder.create(self._archive_name(self._archives, "draft"))
        pieces, sizes = self._encoder.entries(batch)
        write_all(self._archive.number, pieces)
        for piece in pieces:
            self._hash.update(piece)
        name = to_bytes(self._archive_name(self._archives, _HASH_MARK.decode()))
        lines, self._offset = script_lines(batch.keys, sizes, name, self._offset)
        write_all(self._draft.number, [lines])

    def finish(self) -> None:
        self._end_archive()
        digest = self._hash.hexdigest()
        for number in range(1, self._archives + 1):
            self._folder.rename(self._archive_name(number, "draft"), self._archive_name(number, digest))
        os.lseek(self._draft.number, 0, os.SEEK_SET)
        with closing(self._folder.create(self._name)) as script:
            while lines := os.read(self._draft.number, BATCH_BYTES):
                write_all(script.number, [lines.replace(_HASH_MARK, digest.encode())])
            sync(script)
        self._draft.close()
        self._folder.remove(f".{self._name}")

    def index(self, site: Site) -> bytes:
        # If the kind is detected, the stored shapes also serve readers that name no kind.
        with suppress(UsageError, DataError):
            return build_index(site, TableRef("scp", self._name))
        return build_index(site, TableRef("scp", self._name, self.kind))

    def close(self) -> None:
        self._archive.close()
        self._draft.close()

    def _archive_name(self, number: int, digest: str) -> str:
        return f"{self._name.removesuffix('.scp')}.{number}.{digest}.ark"

    def _end_archive(self) -> None:
        if self._archive.is_open:
            self._hash.update(b"%d" % self._offset)
            sync(self._archive)
            self._archive.close()


class DataFolder(Layout):
    def __init__(self, site: Site, name: str, overwrite: bool) -> None:
        self._site, self._name = site, name
        self._tables: dict[str, _TextFile | _ShardedScript] = {}
        self._selected: FolderTable | None = None
        with naming(name):
            self._folder = StagedFolder(site, name, overwrite)

    def select(self, table: FolderTable) -> None:
        if table.name not in self._tables:
            if not _NAME.fullmatch(table.name):
                raise UsageError(
                    f"{table.name[:60]!r} cannot name a table of {self._name}. Use up to 50 letters, "
                    "digits and the signs _ . + -, and do not end with .ark or .gz"
                )
            if len(self._tables) == _MOST_TABLES:
                raise LimitError(f"{self._name} cannot have more than {_MOST_TABLES} tables")
            new = _ShardedScript if table.name.endswith(".scp") else _TextFile
            with naming(self._name):
                self._tables[table.name] = new(self._folder, table, self._site)
        if (kind := self._tables[table.name].kind) != table.kind:
            raise UsageError(f"{self._name}: {table.name} holds {kind}, so it cannot take {table.kind}")
        self._selected = table

    def write(self, batch: Batch) -> None:
        if self._selected is None:
            raise UsageError(f"{self._name} is a folder, so a table of it must be named before a batch")
        with naming(self._name):
            self._tables[self._selected.name].write(batch, self._selected.shard)

    def publish(self, final: bool) -> None:
        if not final or not self._tables:
            raise UsageError(f"{self._name} is a folder. It is published once, and with at least one table")
        with naming(self._name):
            # On this site, the names in the scripts can lead nowhere but into the hidden folder.
            hidden = ServedSite(self._folder.hidden_path, limits=self._site.limits)
            for name, table in self._tables.items():
                table.finish()
                if name.endswith(".scp") or KALDI_LISTS.fullmatch(name):
                    with closing(self._folder.create(index_path(name))) as file:
                        write_all(file.number, [table.index(hidden)])
                        sync(file)
            self._folder.publish()

    def close(self) -> None:
        for table in self._tables.values():
            table.close()
        self._folder.close()
