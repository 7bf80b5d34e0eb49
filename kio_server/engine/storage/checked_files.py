"""The files of a table that has a stored index. They are pinned by their checksums, and found on first use.

The index only says what a file must hold. Names and commands come from the script, and the site resolves and
confines them as it does without an index.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from kio_client.core.errors import AccessError, MissingFileError
from kio_client.core.keys import to_bytes, to_text
from kio_client.kernels import KeyIndex, Strings
from kio_server.engine.codecs.kernels import ScriptColumns
from kio_server.engine.storage.checked_source import (
    BLOCK_BYTES,
    SUM_BYTES,
    CheckedSource,
    FileSums,
    mismatch,
    missing,
)
from kio_server.engine.storage.commands.words import stages_of
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.pinned_files import Expand, PinnedFiles
from kio_server.engine.storage.pipe_cache import PipeCache
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input


class TableSums:
    """The FileSums of a table's own files, and then those of the files that `names` lists, in columns."""

    def __init__(
        self, names: Strings, sizes: NDArray[np.int64], gzipped: NDArray[np.uint8], sums: bytes
    ) -> None:
        self.names, self.sizes, self.gzipped, self.sums = names, sizes, gzipped, sums
        self.own_count = len(sizes) - len(names)
        self.sum_ends = (-(-sizes // BLOCK_BYTES) * SUM_BYTES).cumsum()
        self._rows = KeyIndex(names)
        self.nbytes = names.nbytes + self._rows.nbytes + 2 * sizes.nbytes + gzipped.nbytes + len(sums)

    @classmethod
    def of(cls, own: list[FileSums], listed: Mapping[str, FileSums]) -> TableSums:
        sizes, gzipped, sums = zip(*own, *listed.values(), strict=True)
        names = Strings.of(list(map(to_bytes, listed)))
        return cls(names, np.array(sizes, np.int64), np.array(gzipped, np.uint8), b"".join(sums))

    def __getitem__(self, number: int) -> FileSums:
        sums = self.sums[self.sum_ends.item(number - 1) if number else 0 : self.sum_ends.item(number)]
        return FileSums(self.sizes.item(number), bool(self.gzipped.item(number)), sums)

    def named(self, name: str) -> FileSums | None:
        [row] = self._rows.find([to_bytes(name)])
        return None if row < 0 else self[self.own_count + row]


def arguments_of(command: str) -> list[str]:
    """The words of a pipeline that may name its input files. There are none if it needs a shell."""
    try:
        return [word for stage in stages_of(command) for word in stage[1:] if word]
    except AccessError:
        return []


class CheckedFiles(PinnedFiles):
    def __init__(
        self, site: Site, path: str, pipe_cache: PipeCache, sums: TableSums, expand: Expand | None = None
    ) -> None:
        """Raises StorageError if the table's own files differ from the index in number or in size."""
        super().__init__(site, path, pipe_cache, expand)
        if len(self.own) != sums.own_count:
            raise mismatch(
                "file", f"{path} matches {len(self.own)} files, but its index has {sums.own_count}"
            )
        self._sums = sums
        self.own = [
            file._replace(source=CheckedSource(source, sums[number], partial(site.file, file.filename)))
            for number, file in enumerate(self.own)
            if (source := file.source)
        ]
        # The output of a command whose inputs were not checked must not be shared with this table.
        self._command_scope = self._command_scope, hash(sums.sums)

    @property
    def stored_bytes(self) -> int:
        return int(self._sums.sizes.sum())

    @cached_property
    def are_allowed(self) -> bool:
        """Whether the site has and allows the folder of every file. To ask for each file takes too long."""
        script = self.own[0].source

        def is_allowed(folder: bytes) -> bool:
            return self.site.exists(to_text(folder) or ".", script)

        folders = {name.rpartition(b"/")[0] for name in self._sums.names}
        return all(overlapped(is_allowed, folders) if script and script.bucket else map(is_allowed, folders))

    def pin(self, script: Input, columns: ScriptColumns) -> None:
        """The checksums have pinned every file already."""

    def is_current(self) -> bool:
        return self._own_are_current()

    def find(self, script: Input, filename: Filename) -> CheckedSource | None:
        find = partial(self.site.file, filename, script)
        try:
            file = find()
        except MissingFileError:
            raise missing(filename.path or filename.command) from None
        if file is None and filename.command:
            return None
        if file is None or (recorded := self._sums.named(file.name)) is None:
            raise mismatch("file", f"{filename.path or filename.command} is not a file that the index has")
        return CheckedSource(file, recorded, find)

    def _start(self, script: Input, filename: Filename) -> Input:
        """Checks the files that a command names. Its output need not be the same twice, as with dither."""
        for word in arguments_of(filename.command):
            if self._sums.named(word) and isinstance(
                file := self.find(script, Filename(word)), CheckedSource
            ):
                file.check_all()
        return super()._start(script, filename)
