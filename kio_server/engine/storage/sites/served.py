"""A data node: only the operator's folders and object prefixes, and only the operator's commands."""

from __future__ import annotations

import copy
import hashlib
import os
import posixpath
import socket
import stat
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from kio_client.core import cancellation
from kio_client.core.errors import AccessError, KioError, MissingFileError, UsageError, from_os_error
from kio_client.core.keys import to_bytes, to_text
from kio_server.engine.limits import Limits
from kio_server.engine.storage import commands
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.files import File, status_of
from kio_server.engine.storage.sites import buckets
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sites.confinement import (
    is_under,
    mapped,
    open_beneath,
    resolve,
    status_beneath,
)
from kio_server.engine.storage.sites.object_names import SCHEME, is_object, prefix_of
from kio_server.engine.storage.sites.secret_files import SecretFiles
from kio_server.engine.storage.sources import Input, Source, Status, StoreError, Stream

_T = TypeVar("_T")

_LONGEST_PATH, _DEEPEST_PATH = 4096, 128
_LEASE_SECONDS = 100
"""Linux ends a lease 45 s after it has asked for it back, and an NFS server a delegation after 90 s."""


class ServedSite(Site):
    """A request names a file under the root. Scripts and symlinks may also lead into the `also` folders.

    Any of these folders may be a prefix in an object store. Making the site sends no request to the store.
    """

    decodes_files = True

    def __init__(
        self,
        root: str,
        *,
        also: Iterable[str] = (),
        maps: Mapping[str, str] | None = None,
        writable: Iterable[str] = (),
        programs: Iterable[str] = (),
        limits: Limits | None = None,
        secrets: Iterable[str] = (),
    ) -> None:
        """No client may touch the `secrets`. Raises UsageError for a folder that cannot be served."""
        self.limits = limits or Limits()
        self.root = _existing_folder(root)
        self.identity = _identity(self.root)
        self.maps = {
            to_bytes(old).rstrip(b"/") or b"/": prefix_of(new)
            if is_object(new)
            else os.path.abspath(to_bytes(new))
            for old, new in (maps or {}).items()
        }
        self._readable = (self.root, *map(_existing_folder, also))
        self.object_prefixes = list(filter(is_object, self._readable))
        if self.object_prefixes:
            buckets.require_extra()
        if is_object(self.root) and (writable or programs):
            raise UsageError(
                f"{root} is served read-only and with no programs: drop --writable and --allow-command"
            )
        self.secrets = SecretFiles(secrets)
        self._prefixes: tuple[bytes, ...] | None = None
        self._uploads = tuple(map(self._writable_folder, writable))
        self._may_write = True
        hidden = (b"KIO_", b"AWS_") if self.object_prefixes else (b"KIO_",)
        self._commands = commands.AllowedCommands(programs, self.limits, hidden)

    @property
    def scope(self) -> Hashable:
        return self._prefixes

    def narrowed(self, prefixes: Iterable[str] | None, may_write: bool) -> ServedSite:
        """The site as a token sees it. Whatever leads outside its prefixes is refused, if it has any."""
        site = copy.copy(self)
        site._may_write = may_write
        if prefixes is not None:
            try:
                site._prefixes = tuple(sorted({self._confined(each, to_bytes(each)) for each in prefixes}))
            except AccessError:
                raise UsageError(
                    "a prefix leads outside the served folders; it is relative to the root"
                ) from None
        return site

    def file(self, filename: Filename, script: Input | None = None) -> Source | None:
        if filename.command:
            self._command_script(script)
            name = commands.decoded_file(filename.command)
            return self.file(Filename(name), script) if name else None
        if not filename.path:
            raise AccessError("a server does not read its stdin; name a file under its root")
        try:
            found = self._find(filename.path, script, _object_or_file)
        except MissingFileError as error:
            raise self._explained(error, filename.path, script) from None
        if isinstance(found, Source):
            return found
        path, status = found
        if stat.S_ISDIR(status.st_mode):
            raise UsageError(f"{filename.path} is a folder, and a file is wanted here")
        if not stat.S_ISREG(status.st_mode):
            raise AccessError(f"{filename.path} is no regular file; a server reads no FIFO, socket or device")
        return File(filename.path, path, status, _open)

    def status(self, path: str, script: Input | None = None) -> Status:
        return self._find(path, script, _status)

    def output_path(self, path: str, script: Input | None = None) -> bytes:
        if not self._may_write:
            raise AccessError(f"{path} cannot be written: the token is read-only")
        real = self._confined(path, next(self._candidates(path, script)))
        if not is_under(os.path.dirname(real), self._uploads):
            folder = posixpath.dirname(path) or "."
            raise AccessError(
                f"{path} is in no writable folder; kio serve --writable {folder} would allow it"
            )
        return real

    def open_folder(self, folder: bytes) -> int:
        """Makes missing folders, since a remote writer has no other way to."""
        return open_beneath(folder, os.O_RDONLY | os.O_DIRECTORY, self._uploads)

    def _glob(self, pattern: str) -> dict[str, Status | None]:
        next(self._candidates(pattern, None))  # refuses what is too long to be worth compiling
        return super()._glob(pattern)

    def _names(self, folder: str) -> Mapping[str, Status | None]:
        path = self._confined(folder, next(self._candidates(folder, None)))
        if is_object(path):
            return buckets.listing(folder, path)
        descriptor = open_beneath(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            names = map(os.fsencode, os.listdir(descriptor))
            return {to_text(name): None for name in names if os.path.join(path, name) not in self.secrets}
        finally:
            os.close(descriptor)

    def _start(self, filename: Filename, script: Input | None) -> Stream:
        origin = self._command_script(script)
        if origin.bucket:
            raise AccessError(
                "a server runs no program for a script in an object store. Name the audio file itself, "
                "or as `cat FILE |`, `flac -c -d -s FILE |` or `gunzip -c FILE |`"
            )
        return self._commands.read(filename.command, self.root, lambda word: self._argument(word, origin))

    def _command_script(self, script: Input | None) -> Input:
        """The script that holds a command. Raises AccessError unless the operator wrote that script."""
        if script is None or not script.path:
            raise AccessError("a server runs no command from a request")
        if is_under(script.path, self._uploads):
            raise AccessError("a server runs no command that it finds under a writable folder")
        return script

    def _argument(self, word: str, script: Input) -> bytes | None:
        """The confined and resolved path that a word of an allowed command names. None if it names none."""
        if word in ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"):
            return to_bytes(word)
        try:
            path, status = self._find(word, script, _for_a_program)
        except KioError:
            # The program runs in the root, and would find there what has just been refused.
            real = self._real(to_bytes(word))
            if mapped(to_bytes(word), self.maps).startswith(SCHEME) or (real and is_object(real)):
                raise
            if word.startswith("/") or not (real and is_under(real, self._readable)) or os.path.isfile(real):
                raise
            return None
        # `speed` stays an effect of sox, even beside a folder of that name.
        return path if "/" in word or stat.S_ISREG(status.st_mode) else None

    def _find(self, name: str, script: Input | None, look: Callable[[str, bytes], _T]) -> _T:
        """What `look` makes of the first of the name's meanings that is allowed and exists."""
        errors: list[KioError] = []
        for candidate in self._candidates(name, script):
            try:
                return look(name, self._confined(name, candidate))
            except StoreError:
                raise
            except OSError as error:
                errors.append(from_os_error(error, name))
                if not isinstance(errors[-1], MissingFileError | AccessError):
                    break
        raise errors[0]

    def _candidates(self, name: str, script: Input | None) -> Iterator[bytes]:
        path = to_bytes(name)
        if b"\0" in path or len(path) > _LONGEST_PATH or path.count(b"/") > _DEEPEST_PATH:
            raise UsageError(f"{name[:100]!r} is no path: it holds a NUL, or is too long or too deep")
        if script is None:
            if _is_absolute(path) or posixpath.normpath(path).split(b"/")[0] == b"..":
                raise AccessError(f"{name} is outside the served root; a URL's path is relative to that root")
            yield path
            return
        yield (path := mapped(path, self.maps))
        if not _is_absolute(path):
            folder = posixpath.normpath(to_bytes(script.name))
            while folder := posixpath.dirname(folder).rstrip(b"/"):
                yield posixpath.join(folder, path)

    def _confined(self, name: str, path: bytes) -> bytes:
        """The refusal is the same whether or not the file exists, and does not say where a link leads."""
        real = self._real(path)
        if self._prefixes is not None and not (real and is_under(real, self._prefixes)):
            raise AccessError(f"{name or '.'} is outside the paths that the token allows")
        if real is None or not is_under(real, self._readable):
            raise AccessError(
                f"{name} leads outside the served folders; kio serve --also DIR would allow it, "
                "or --map OLD=NEW if the data has moved"
            )
        if real in self.secrets:
            raise AccessError(f"{name} is one of the server's own files, and is not served")
        return real

    def _real(self, path: bytes) -> bytes | None:
        path = path if is_object(path) else posixpath.join(self.root, path)
        return resolve(path, self.maps, self._prefixes or self._readable)

    def _writable_folder(self, name: str) -> bytes:
        try:
            path = self._confined(name, to_bytes(name))
            if is_object(path):
                raise UsageError(f"--writable: {name} is in an object store, which is served read-only")
            os.makedirs(path, exist_ok=True)
        except OSError as error:
            raise UsageError(f"--writable: {from_os_error(error, name)}") from None
        return path


def _is_absolute(path: bytes) -> bool:
    return path.startswith((b"/", SCHEME))


def _object_or_file(name: str, path: bytes) -> Source | tuple[bytes, os.stat_result]:
    return buckets.StoredObject(name, path) if is_object(path) else (path, status_beneath(path))


def _status(name: str, path: bytes) -> Status:
    return buckets.status(name, path) if is_object(path) else status_of(status_beneath(path))


def _for_a_program(name: str, path: bytes) -> tuple[bytes, os.stat_result]:
    if is_object(path):
        raise AccessError(f"{name} is in an object store, where a program cannot read it")
    return path, status_beneath(path)


def _existing_folder(name: str) -> bytes:
    if is_object(name):
        return prefix_of(name)
    path = os.path.realpath(to_bytes(name))
    if not os.path.isdir(path):
        raise UsageError(f"{name} cannot be served: it is no folder")
    return path


def _identity(root: bytes) -> bytes:
    """Survives a restart of the server. A reboot, which may renumber the devices, changes it."""
    try:
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        machine = socket.gethostname()
    place = root if is_object(root) else b"%d %d" % ((status := os.stat(root)).st_dev, status.st_ino)
    return hashlib.sha256(to_bytes(machine) + b" " + place).digest()


def _open(path: bytes) -> int:
    """Waits while an NFS or Samba server, or any other holder of a lease on the file, gives it back."""
    deadline = time.monotonic() + _LEASE_SECONDS
    while True:
        try:
            # Without O_NONBLOCK a FIFO that was swapped in would hang here, before File can refuse it.
            return open_beneath(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise BlockingIOError("another program does not give up its lease on it") from None
        cancellation.check()
        time.sleep(0.01)
