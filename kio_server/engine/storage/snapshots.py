"""The files of one table, each held to the state in which it was first seen."""

from __future__ import annotations

import stat
from typing import NamedTuple

import numpy as np

from kio_client.core.errors import ChangedError, DataError, KioError, UsageError
from kio_client.core.keys import to_text
from kio_client.core.specifiers import is_url
from kio_server.engine.codecs.kernels import ScriptColumns
from kio_server.engine.readers.windows import Seekable
from kio_server.engine.storage import commands
from kio_server.engine.storage.filenames import Filename, parse_input
from kio_server.engine.storage.files import File, Stamp
from kio_server.engine.storage.pipe_cache import Keep, PipeCache, seekable
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.streams import Stream

_MOST_SINGLES = 10_000
"""A script may name millions of single-object files. Each is read whole, so only this many are pinned."""
_BYTES_PER_FILE = 700


class Member(NamedTuple):
    """An archive or a script. A glob makes a table of several."""

    filename: Filename
    file: File | None
    """None for what can be read only once, which is not opened before its turn."""


class Snapshot:
    def __init__(self, site: Site, path: str, pipe_cache: PipeCache) -> None:
        self.site = site
        self._path = path
        self._pipe_cache = pipe_cache
        self.members = self._members()
        self.sources: dict[tuple[File | Stream, str], File | None] = {}
        """By script and name. None for one that could not be opened."""
        self.nbytes = _BYTES_PER_FILE * (len(self.members) + 100)
        self._singles = 0
        # A shell's command may read files that it does not name, so its output is good for this table only.
        self._sharers = site.scope if site.served else object()

    def open(self, member: Member) -> File | Stream:
        return member.file or self.site.open(member.filename)

    def pin(self, script: File | Stream, columns: ScriptColumns) -> None:
        """Takes note of the files that a piece of a script names, without reading them."""
        chosen = np.zeros(len(columns.sources), np.bool_)
        chosen[columns.source_ids[columns.offsets >= 0]] = True
        singles = np.flatnonzero(~chosen)[: _MOST_SINGLES - self._singles]
        chosen[singles] = True
        self._singles += len(singles)
        for name in map(to_text, columns.sources.take(np.flatnonzero(chosen))):
            if (script, name) not in self.sources:
                self._hold(script, name, self._file(script, name))

    def source(self, script: File | Stream, name: str, has_offset: bool, keep: Keep) -> Seekable | str:
        """The input that a script's line names, or its URL."""
        source: File | Stream | None = self.sources.get((script, name))
        if source is None:
            if is_url(name):
                return name
            filename = _listed(name)
            if filename.command and has_offset:
                raise DataError("a pipe cannot have an offset")
            if filename.command and keep and not self._is_plain(filename):
                return self._pipe_cache.of_command(self.site, filename.command, script, self._sharers, keep)
            source = self.site.open(filename, script)
            if isinstance(source, File) and (script, name) in self.sources:
                raise ChangedError(f"{name} appeared after the table was opened. Open the table again")
            if isinstance(source, File) and has_offset:
                source = self._hold(script, name, source) or source
        if isinstance(source, File) and source.gzipped and (has_offset or keep):
            return self._pipe_cache.of_file(source, self.site.limits, Keep.ALL if has_offset else keep)
        return seekable(source, self.site.limits)

    def is_current(self) -> bool:
        """Whether every name still leads to the same state of the same file."""
        try:
            members = self._members()
        except KioError:
            return False
        if [_stamp(new.file) for new in members] != [_stamp(old.file) for old in self.members]:
            return False
        return all(
            _stamp(self._file(script, name)) == _stamp(file)
            for (script, name), file in list(self.sources.items())
        )

    def _hold(self, script: File | Stream, name: str, file: File | None) -> File | None:
        """The first file that was held under this name."""
        nbytes = self.nbytes + _BYTES_PER_FILE + len(name)
        self.site.limits.enforce("max_index_bytes", nbytes, f"the list of the files that {script.name} names")
        self.nbytes = nbytes
        return self.sources.setdefault((script, name), file)

    def _members(self) -> list[Member]:
        filename = parse_input(self._path)
        names = [filename._replace(path=path) for path in self.site.glob(filename.path)]
        return [Member(name, self._regular(name, None)) for name in names]

    def _regular(self, filename: Filename, script: File | Stream | None) -> File | None:
        """Opening a FIFO or a pipe would start it. A served site refuses those, or makes a file of them."""
        if not self.site.served and not (
            filename.path and stat.S_ISREG(self.site.status(filename.path).st_mode)
        ):
            return None
        source = self.site.open(filename, script)
        assert isinstance(source, File)
        return source

    def _file(self, script: File | Stream, name: str) -> File | None:
        try:
            filename = _listed(name)
            if is_url(name) or (filename.command and not self._is_plain(filename)):
                return None
            return self._regular(filename, script)
        except KioError:  # the entries that need it will say so
            return None

    def _is_plain(self, filename: Filename) -> bool:
        """Whether the site reads a file in place of running the command."""
        return self.site.served and bool(commands.plain_input(filename.command))


def _listed(name: str) -> Filename:
    """A filename from a script. Its offset is off already, so digits after a colon are part of the path."""
    try:
        filename = parse_input(name)
    except UsageError as error:
        raise DataError(str(error)) from None
    return filename if filename.offset is None else Filename(name)


def _stamp(file: File | None) -> Stamp | None:
    return file.stamp if file else None
