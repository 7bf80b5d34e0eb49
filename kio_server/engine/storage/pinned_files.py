"""The files of one table, each pinned to the version in which it was first seen."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from kio_client.core.errors import ChangedError, DataError, KioError, UsageError
from kio_client.core.keys import to_text
from kio_client.core.specifiers import is_url
from kio_server.engine.codecs.kernels import ScriptColumns
from kio_server.engine.storage.filenames import Filename, parse_input
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.pipe_cache import Buffered, CachePolicy, PipeCache
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input, Source, StoreError

_I = TypeVar("_I")

_MOST_WHOLE_FILES = 10_000
"""A script may name millions of single-object files. Only this many are pinned, and the others must be older
than the opening of the table."""
_BYTES_PER_FILE = 700
_PLAIN_PATH = re.compile(r"[!-9;-{]{2,}")
"""Printable ASCII with no colon or bar, as nearly all names are. It cannot be anything but a path."""

caller_opened_at: ContextVar[int] = ContextVar("caller_opened_at")
"""In nanoseconds. A server's clients share a table but opened it at different times, so each call sets it."""


Expand = Callable[[Site, str], list[str]]
"""Gives the paths of a table's own files, where that takes more than a glob."""


class TableFile(NamedTuple):
    """An archive or a script. A glob makes a table of several."""

    filename: Filename
    source: Source | None
    """None for a stream, which is not opened before its turn."""


class PinnedFiles:
    def __init__(self, site: Site, path: str, pipe_cache: PipeCache, expand: Expand | None = None) -> None:
        self.site = site
        self._expand = expand
        self._path = path
        self._pipe_cache = pipe_cache
        self.own = self._find_own()
        """The archives or scripts that the table's path names."""
        self._own_stamps = [stamp_or_none(file.source) for file in self.own]
        self.listed: dict[tuple[Input, str], Source | None] = {}
        """The files that the scripts name, by script and name. None for one that could not be opened."""
        self.nbytes = _BYTES_PER_FILE * (len(self.own) + 100)
        self.opened_at = time.time_ns()
        self.has_unpinned = False
        self._whole_files = 0
        self._command_scope = site.command_scope()

    @property
    def stored_bytes(self) -> int:
        sources = [*(file.source for file in self.own), *self.listed.values()]
        return sum({source.stamp: source.size for source in sources if source}.values())

    @property
    def are_allowed(self) -> bool:
        """Whether the caller may be told what an index says of the files."""
        return True

    def open(self, file: TableFile) -> Input:
        return file.source or self.site.open(file.filename)

    def pin(self, script: Input, columns: ScriptColumns) -> None:
        """Notes the versions of the files that a piece of a script names, without reading them."""
        chosen = np.zeros(len(columns.sources), np.bool_)
        chosen[columns.source_ids[columns.offsets >= 0]] = True
        whole_files = np.flatnonzero(~chosen)[: _MOST_WHOLE_FILES - self._whole_files]
        chosen[whole_files] = True
        self._whole_files += len(whole_files)
        self.has_unpinned |= not chosen.all()
        names = map(to_text, columns.sources.take(np.flatnonzero(chosen)))
        new = [name for name in names if (script, name) not in self.listed]
        for name, file in zip(new, find_each(partial(self._find_listed, script), new), strict=True):
            self._pin(script, name, file)

    def source(self, script: Input, name: str, has_offset: bool, policy: CachePolicy) -> Source | str:
        """The content that a script's line names, or its URL."""
        site, file = self.site, self.listed.get((script, name))
        if file is None:
            if is_url(name):
                return name
            filename = parse_listed(name)
            if filename.command and has_offset:
                raise DataError("a pipe cannot have an offset")
            file = self.find(script, filename)
            if file is None:
                start, scope = partial(self._start, script, filename), self._command_scope
                if filename.command and policy:
                    return self._pipe_cache.of_command(site, filename, script, scope, policy, start)
                return Buffered(start(), site.limits)
            if (script, name) in self.listed:
                raise ChangedError(f"{name} appeared after the table was opened. Open the table again")
            if has_offset:
                file = self._pin(script, name, file) or file
        if content := file.seekable():
            return content
        if has_offset or policy:
            return self._pipe_cache.of_file(file, site.limits, CachePolicy.ALL if has_offset else policy)
        return Buffered(file, site.limits)

    def file(self, script: Input, name: str) -> Source | None:
        """The stored file that a script names, pinned or not. None for a stream, a URL or a failed pin."""
        if (script, name) in self.listed:
            return self.listed[script, name]
        return None if not name or is_url(name) else self.find(script, parse_listed(name))

    def pinned(self, script: Input, name: str) -> Source | None:
        """The stored file that a script names, pinned from now on. None for a stream or a URL."""
        file = None if is_url(name) else self.find(script, parse_listed(name))
        return file and self._pin(script, name, file)

    def find(self, script: Input, filename: Filename) -> Source | None:
        """The stored file for a name that is not pinned. None for a stream."""
        file = self.site.file(filename, script)
        if file and self.has_unpinned and file.written_after(caller_opened_at.get(self.opened_at)):
            raise file.changed()
        return file

    def is_new(self, script: Input, name: str) -> bool:
        """Whether a file that was left unpinned has been written since the others were pinned."""
        file = self._find_listed(script, name) if self.has_unpinned else None
        return file is not None and file.written_after(self.opened_at)

    def is_current(self) -> bool:
        """Whether every name still leads to the same version of the same file."""
        listed = self.listed.copy()
        found = find_each(lambda line: self._find_listed(*line), listed)
        return self._own_are_current() and all(
            stamp_or_none(now) == stamp_or_none(then)
            for now, then in zip(found, listed.values(), strict=True)
        )

    def _own_are_current(self) -> bool:
        try:
            return [stamp_or_none(file.source) for file in self._find_own()] == self._own_stamps
        except KioError:
            return False

    def _start(self, script: Input, filename: Filename) -> Input:
        return self.site.open(filename, script)

    def _pin(self, script: Input, name: str, file: Source | None) -> Source | None:
        """Returns the file that was pinned first under this name."""
        nbytes, limits = self.nbytes + _BYTES_PER_FILE + len(name), self.site.limits
        if nbytes > limits.max_index_bytes:
            limits.enforce("max_index_bytes", nbytes, f"the list of the files that {script.name} names")
        self.nbytes = nbytes
        return self.listed.setdefault((script, name), file)

    def _find_own(self) -> list[TableFile]:
        filename = parse_input(self._path)
        is_path = filename == Filename(self._path)
        paths = (
            self._expand(self.site, self._path) if self._expand and is_path else self.site.glob(filename.path)
        )
        names = [filename._replace(path=path) for path in paths]
        return list(map(TableFile, names, find_each(self.site.file, names)))

    def _find_listed(self, script: Input, name: str) -> Source | None:
        try:
            return None if is_url(name) else self.site.file(parse_listed(name), script)
        except StoreError:
            raise
        except KioError:  # reading an entry of that file raises the error again
            return None


def find_each(find: Callable[[_I], Source | None], names: Iterable[_I]) -> Iterator[Source | None]:
    """As `map`. Once one name has led to an object store, the others are looked up in parallel."""
    return overlapped(find, names, after=lambda file: file and file.bucket)


def parse_listed(name: str) -> Filename:
    """A filename from a script. Its offset is off already, so digits after a colon are part of the path."""
    if _PLAIN_PATH.fullmatch(name):
        return Filename(name)
    try:
        filename = parse_input(name)
    except UsageError as error:
        raise DataError(str(error)) from None
    return filename if filename.offset is None else Filename(name)


def stamp_or_none(file: Source | None) -> Hashable:
    return file.stamp if file else None
