"""What a site is, and what all sites do alike: globs and listings.

A new store is a Site with `scope`, `file`, `status` and `_names`, and the Source that its `file` returns. The
defaults are those of a read-only server that runs no command.
"""

from __future__ import annotations

import fnmatch
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import suppress

from kio_client.core.backend import FileInfo
from kio_client.core.batch import Batch
from kio_client.core.errors import AccessError, MissingFileError, from_os_error
from kio_server.engine.limits import Limits
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.object_names import is_object
from kio_server.engine.storage.sources import Input, Source, Status, Stream, suppress_file_errors

_WILDCARD = re.compile(r"[*?[]")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]*://")


class Site(ABC):
    """`script` is the script in whose lines a name was found, and None for a name that the caller gave."""

    limits: Limits
    identity: bytes = b""
    """Equal for two sites on which stamps can be compared."""
    gives_cursors = True
    """Whether each batch carries a cursor, from which any replica can go on."""
    quotes_any_file = False
    """Whether an error may quote a file that is probably no table. A server's clients must not see those."""
    decodes_files = False
    """Whether `file` answers a command that only decodes one file with that file."""
    index_site: Site | None = None
    """Another place to look for stored indexes, under the same paths."""
    working_folder: bytes | None = None
    """Set if writers may use pipes, which run in this folder, and stdout and devices."""

    @property
    @abstractmethod
    def scope(self) -> Hashable:
        """Equal for two sites of one engine that give the same answers, and so may share what is cached."""

    @abstractmethod
    def file(self, filename: Filename, script: Input | None = None) -> Source | None:
        """The stored file as it is now. None for a stream, which is not started. Applies no offset."""

    @abstractmethod
    def status(self, path: str, script: Input | None = None) -> Status:
        """Raises MissingFileError or AccessError."""

    @abstractmethod
    def _names(self, folder: str) -> Mapping[str, Status | None]:
        """What the folder holds, with each status that the listing tells. Raises OSError or AccessError."""

    def open(self, filename: Filename, script: Input | None = None) -> Input:
        """As `file`, but starts a stream."""
        return self.file(filename, script) or self._start(filename, script)

    def command_scope(self) -> Hashable:
        """For one table. Tables with equal values share the cached output of a command."""
        return self.scope

    def output_path(self, path: str, script: Input | None = None) -> bytes:
        """The absolute path, free of symlinks, that writing to `path` replaces. Raises AccessError."""
        raise AccessError(f"{path} cannot be written: the store is read-only")

    def open_folder(self, folder: bytes) -> int:
        """A new descriptor of the folder of an `output_path`, for `dir_fd` and `fsync`. Raises OSError."""
        raise PermissionError

    def load_url(self, url: str, kind: str) -> Batch:
        """The object that a script's line names by a URL."""
        raise AccessError(f"{url}: a server follows no URL that it finds in a file")

    def _start(self, filename: Filename, script: Input | None) -> Stream:
        """The stream of a name for which `file` returns None."""
        raise AccessError("this store has only files: it runs no command and reads no stdin")

    def glob(self, pattern: str) -> list[str]:
        """The matches in numeric order. A name that exists is taken as it stands, wildcards or not."""
        return sorted(self._glob(pattern), key=_numeric_order)

    def browse(self, path: str) -> list[FileInfo]:
        """A link that dangles, or leads where it may not, is listed as an empty file, and reading it raises.

        If it were left out, a data dir with such a `segments` would give whole recordings.
        """
        folder, found = "", self._glob(path)
        if list(found) == [path] and self.status(path).is_folder:
            folder = path
            found = {name: status for name, status in self._list(path).items() if not name.startswith(".")}
        files = []
        for name in sorted(found, key=_numeric_order):
            try:
                is_folder, size, _ = found[name] or self.status(posixpath.join(folder, name))
            except (MissingFileError, AccessError):
                is_folder, size = False, 0
            files.append(FileInfo(name, is_folder, 0 if is_folder else size))
        return files

    def exists(self, path: str, script: Input | None = None) -> bool:
        """Whether the path is allowed and leads to something."""
        with suppress_file_errors():
            self.status(path, script)
            return True
        return False

    def _glob(self, pattern: str) -> dict[str, Status | None]:
        if not _WILDCARD.search(pattern) or self.exists(pattern):
            return {pattern: None}
        if paths := self._matches(pattern):
            return paths
        raise MissingFileError(f"{pattern}: no file matches")

    def _matches(self, pattern: str) -> dict[str, Status | None]:
        parent, last = posixpath.split(pattern)
        parents = self._matches(parent) if _WILDCARD.search(parent) and not self.exists(parent) else [parent]
        paths: dict[str, Status | None] = {}
        for folder in parents:
            with suppress(MissingFileError):
                paths |= {
                    posixpath.join(folder, name): status
                    for name, status in self._list(folder).items()
                    if name == last
                    or (fnmatch.fnmatchcase(name, last) and (last[0] == "." or not name.startswith(".")))
                }
        return paths

    def _list(self, folder: str) -> Mapping[str, Status | None]:
        try:
            return self._names(folder)
        except OSError as error:
            raise from_os_error(error, folder) from None

    def _explained(self, error: MissingFileError, name: str, script: Input | None) -> MissingFileError:
        """The error for a name that leads to nothing, with the cause if a script's line is no path at all."""
        words = name.split(maxsplit=2)
        if script and _URL.match(name) and not is_object(name):
            cause = "this is a URL, which kio does not fetch. Download the file, and list its path"
        elif script and len(words) > 1 and all(self.exists(word, script) for word in words[:2]):
            cause = "the line names several files. Give each a line, or join them: sox -M FILES -t wav - |"
        else:
            return error
        return MissingFileError(f"{name}: {cause}")


def _numeric_order(name: str) -> list[tuple[int, str]]:
    """Sorts ali.2.gz before ali.10.gz."""
    pieces = re.split("([0-9]+)", name)
    return [(int(piece) if i % 2 else 0, piece) for i, piece in enumerate(pieces)]
