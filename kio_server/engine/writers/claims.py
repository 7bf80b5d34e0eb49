"""The lock that a writer takes on its target, and the hidden files beside that target.

Every name is taken relative to a descriptor of the folder, and no symlink is followed, so nothing that is
swapped in later leads anywhere else.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import hashlib
import os
import re
from contextlib import suppress

from kio_client.core.errors import BusyError, UsageError
from kio_server.engine.storage.close_on_fork import CloseOnFork, no_fork
from kio_server.engine.storage.sites.base import Site

_HIDDEN = re.compile(rb"\..*\.kio-(lock|new|spare|old|note)", re.DOTALL)
_LONGEST_STEM = 240
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EBADF)
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
_RENAME_EXCHANGE = 2


class TargetClaim:
    """Its methods raise OSError."""

    def __init__(self, site: Site, name: str, path: bytes) -> None:
        self.name = name
        """As the user wrote it."""
        self.path = path
        self.site = site
        self._folder = self._lock = CloseOnFork(-1)
        self.target = stem = os.path.basename(path)
        if _HIDDEN.fullmatch(stem):
            raise UsageError(f"{name} cannot be written: writers keep such names for their own files")
        if len(stem) > _LONGEST_STEM:
            stem = hashlib.sha256(stem).hexdigest().encode()
        self._lock_name = b".%s.kio-lock" % stem
        self.new = b".%s.kio-new" % stem
        self.spare = b".%s.kio-spare" % stem
        self.old = b".%s.kio-old" % stem
        self.note = b".%s.kio-note" % stem

    @property
    def is_held(self) -> bool:
        return self._lock.is_open

    def acquire(self) -> None:
        """Raises BusyError if another writer, of any process, holds the target."""
        self._folder = CloseOnFork(self.site.open_folder(os.path.dirname(self.path)))
        try:
            while not self.is_held:
                self._try_lock()
        except BaseException:
            self._folder.close()
            raise

    def release(self) -> None:
        """Never raises."""
        if self.is_held:
            with suppress(OSError):
                self.remove(self._lock_name)
        self._lock.close()
        self._folder.close()

    @property
    def folder(self) -> CloseOnFork:
        """The folder that the target lies in."""
        return self._folder

    def open(self, name: bytes, flags: int, mode: int = 0o666) -> CloseOnFork:
        # O_NONBLOCK: a FIFO of that name must not hang the writer.
        return CloseOnFork(
            os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=self._folder.number)
        )

    def status(self, name: bytes) -> os.stat_result | None:
        try:
            return os.lstat(name, dir_fd=self._folder.number)
        except FileNotFoundError:
            return None

    def is_file(self, name: bytes, descriptor: CloseOnFork) -> bool:
        status = self.status(name)
        return status is not None and os.path.samestat(status, os.fstat(descriptor.number))

    def may_write_target(self) -> bool:
        return os.access(self.target, os.W_OK, dir_fd=self._folder.number, effective_ids=True)

    def rename(self, source: bytes, name: bytes) -> None:
        os.rename(source, name, src_dir_fd=self._folder.number, dst_dir_fd=self._folder.number)

    def exchange(self, first: bytes, second: bytes) -> bool:
        """Swaps two names in one step. Returns False if it could not, as on NFS or outside Linux."""
        folder = self._folder.number
        return _renameat2 is not None and _renameat2(folder, first, folder, second, _RENAME_EXCHANGE) == 0

    def link_target(self, name: bytes) -> None:
        """Gives the target a second name, if there is a target and the file system has hard links."""
        folder = self._folder.number
        with suppress(OSError):
            os.link(self.target, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)

    def remove(self, *names: bytes) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self._folder.number)

    def sync(self) -> None:
        """Makes the folder's renames durable."""
        sync(self._folder)

    def _try_lock(self) -> None:
        with no_fork:
            try:
                lock = self.open(self._lock_name, os.O_RDWR | os.O_CREAT)
            except PermissionError:  # it may be another user's
                lock = self.open(self._lock_name, os.O_RDONLY | os.O_CREAT)
        try:
            fcntl.flock(lock.number, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Where there are no locks, as on some cluster mounts, the earlier writer fails as it publishes.
            if error.errno not in _NO_LOCKS:
                lock.close()
                if isinstance(error, BlockingIOError):
                    raise BusyError(f"{self.name} is being written by another writer") from None
                raise
        # A writer removes the file when it releases the lock, and a lock on a removed file keeps nobody out.
        if self.is_file(self._lock_name, lock):
            self._lock = lock


def sync(descriptor: CloseOnFork) -> None:
    """As fsync, but what has nothing to sync is no error: a pipe, a device, a folder on some mounts."""
    try:
        os.fsync(descriptor.number)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
