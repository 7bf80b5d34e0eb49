"""What a site is, and what all sites do alike: globs and listings."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress

from kio_client.core.backend import FileInfo
from kio_client.core.batch import Batch
from kio_client.core.errors import AccessError, KioError, MissingFileError, from_os_error
from kio_server.engine.limits import Limits
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.files import File
from kio_server.engine.storage.streams import Stream

_WILDCARD = re.compile(r"[*?[]")


class Site(ABC):
    """`script` is the script in whose lines a name was found, and None for a name that the caller gave."""

    limits: Limits
    served: bool
    identity: bytes = b""
    """Equal for two sites on which Stamps can be compared."""

    @property
    @abstractmethod
    def scope(self) -> Hashable:
        """Equal for two sites of one engine that give the same answers, and so may share what is cached."""

    @abstractmethod
    def open(self, filename: Filename, script: File | Stream | None = None) -> File | Stream:
        """The input as it is stored; the filename's offset is the caller's to apply."""

    @abstractmethod
    def status(self, path: str, script: File | Stream | None = None) -> os.stat_result:
        """Raises MissingFileError or AccessError."""

    @abstractmethod
    def output_path(self, path: str, script: File | Stream | None = None) -> bytes:
        """The absolute path, free of symlinks, that writing to `path` replaces. Raises AccessError."""

    @abstractmethod
    def open_folder(self, folder: bytes) -> int:
        """A new descriptor of the folder of an `output_path`, for `dir_fd` and `fsync`. Raises OSError."""

    @abstractmethod
    def load_url(self, url: str, kind: str) -> Batch:
        """The object that a script's line names by a URL."""

    @abstractmethod
    def _names(self, folder: str) -> list[str]:
        """What the folder holds. Raises OSError or AccessError."""

    def glob(self, pattern: str) -> list[str]:
        """The matches in numeric order. A name that exists is taken as it stands, wildcards or not."""
        if not _WILDCARD.search(pattern) or self._exists(pattern):
            return [pattern]
        paths = self._matches(pattern)
        if not paths:
            raise MissingFileError(f"{pattern}: no file matches")
        return sorted(paths, key=_numeric_order)

    def browse(self, path: str) -> list[FileInfo]:
        paths = self.glob(path)
        if paths == [path] and stat.S_ISDIR(self.status(path).st_mode):
            names = [name for name in self._list(path) if not name.startswith(".")]
            found = {name: posixpath.join(path, name) for name in sorted(names, key=_numeric_order)}
        else:
            found = {match: match for match in paths}
        files = []
        for name, match in found.items():
            # A link that dangles, or leads where it may not, is left out.
            with suppress(MissingFileError, AccessError):
                status = self.status(match)
                folder = stat.S_ISDIR(status.st_mode)
                files.append(FileInfo(name, folder, 0 if folder else status.st_size))
        return files

    def _matches(self, pattern: str) -> list[str]:
        parent, last = posixpath.split(pattern)
        parents = self._matches(parent) if _WILDCARD.search(parent) and not self._exists(parent) else [parent]
        paths = []
        for folder in parents:
            with suppress(MissingFileError):
                paths += [
                    posixpath.join(folder, name)
                    for name in self._list(folder)
                    if name == last
                    or (fnmatch.fnmatchcase(name, last) and (last[0] == "." or not name.startswith(".")))
                ]
        return paths

    def _list(self, folder: str) -> list[str]:
        try:
            return self._names(folder)
        except OSError as error:
            raise from_os_error(error, folder) from None

    def _exists(self, path: str) -> bool:
        try:
            self.status(path)
        except KioError:
            return False
        return True


def _numeric_order(name: str) -> list[tuple[int, str]]:
    """Sorts ali.2.gz before ali.10.gz."""
    pieces = re.split("([0-9]+)", name)
    return [(int(piece) if i % 2 else 0, piece) for i, piece in enumerate(pieces)]
