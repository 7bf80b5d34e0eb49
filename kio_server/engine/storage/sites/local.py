"""The user's own machine: every file that the process may open, stdin, and pipes through the shell."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Hashable
from contextlib import suppress

from kio_client.core.batch import Batch
from kio_client.core.errors import MissingFileError, UsageError, from_os_error
from kio_client.core.keys import to_bytes, to_text
from kio_server.engine.limits import LOCAL_LIMITS
from kio_server.engine.storage import commands
from kio_server.engine.storage.commands.builtin import decoded_file
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.files import File, status_of
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sites.object_names import is_object
from kio_server.engine.storage.sources import Input, Source, Status, Stream
from kio_server.engine.storage.streams import DescriptorStream


class LocalSite(Site):
    """Relative paths resolve against the working directory at the time when the site was made.

    A script's line that leads to nothing there is tried in the script's folder and then in its parents, since
    a server writes its scripts with paths that are relative to its root.
    """

    limits = LOCAL_LIMITS
    gives_cursors = False
    quotes_any_file = True
    working_folder: bytes

    def __init__(self, load_url: Callable[[str, str], Batch]) -> None:
        self._load_url = load_url
        try:
            self.working_folder = os.getcwdb()
        except FileNotFoundError:  # absolute paths still work when the working directory is gone
            self.working_folder = b"."

    @property
    def scope(self) -> Hashable:
        return self.working_folder

    def command_scope(self) -> Hashable:
        """A shell's command may read files that it does not name, so no two tables share its output."""
        return object()

    def file(self, filename: Filename, script: Input | None = None) -> Source | None:
        if not (name := filename.path):
            return None
        try:
            path, status = self._find(name, script)
        except MissingFileError as error:
            raise self._explained(error, name, script) from None
        return File(name, path, status, _open) if stat.S_ISREG(status.st_mode) else None

    def status(self, path: str, script: Input | None = None) -> Status:
        return status_of(self._find(path, script)[1])

    def output_path(self, path: str, script: Input | None = None) -> bytes:
        return os.path.realpath(self._absolute(path))

    def open_folder(self, folder: bytes) -> int:
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)

    def load_url(self, url: str, kind: str) -> Batch:
        return self._load_url(url, kind)

    def _start(self, filename: Filename, script: Input | None) -> Stream:
        if filename.command:
            flac_file = decoded_file(filename.command) if filename.command.split()[:1] == ["flac"] else None
            if flac_file and flac_file.endswith(".flac") and os.path.isfile(self._absolute(flac_file)):
                return self._start(Filename(flac_file), script)  # A process costs more than the decoding.
            return commands.read_shell(filename.command, self.working_folder)
        name = filename.path
        if not name:
            return DescriptorStream("stdin", os.dup(0))
        if self.status(name).is_folder:
            raise UsageError(f"{name} is a folder, and a file is wanted here")
        try:
            return DescriptorStream(name, _open(self._absolute(name)))
        except OSError as error:
            raise from_os_error(error, name) from None

    def _find(self, name: str, script: Input | None) -> tuple[bytes, os.stat_result]:
        path = self._absolute(name)
        try:
            return path, os.stat(path)
        except OSError as cause:
            error = from_os_error(cause, name)
        if script and script.path and not name.startswith("/") and isinstance(error, MissingFileError):
            folder = os.path.normpath(script.path)
            while folder != (folder := os.path.dirname(folder)):
                path = os.path.join(folder, to_bytes(name))
                with suppress(OSError):
                    if stat.S_ISREG((status := os.stat(path)).st_mode):
                        return path, status
        raise error

    def _names(self, folder: str) -> dict[str, None]:
        return dict.fromkeys(map(to_text, os.listdir(self._absolute(folder))))

    def _absolute(self, path: str) -> bytes:
        if "\0" in path:
            raise UsageError(f"{path!r} is no path: it holds a NUL")
        if path.startswith("/"):
            return to_bytes(path)
        if is_object(path):
            raise UsageError(
                "only a server reads s3:// names, and it writes to none. "
                "Run `kio serve s3://BUCKET/PREFIX` and use kio://HOST/PATH. For a script that "
                "names objects, serve its folder with `--also s3://BUCKET/PREFIX`"
            )
        return os.path.join(self.working_folder, to_bytes(path))


def _open(path: bytes) -> int:
    return os.open(path, os.O_RDONLY)
