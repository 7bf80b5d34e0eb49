"""A regular file, written under a hidden name beside its target and renamed over it.

The file that the target names is never written to, since a kill can cut any write. After a flush the writer
goes on in a second file, and from then on the two take turns: each is brought up to date with what it missed,
added to, and published. A byte is thus written twice, however many flushes there are.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from kio_client.core.batch import Buffer
from kio_client.core.errors import AccessError, BusyError, ChangedError, KioError, UsageError, naming
from kio_server.engine.storage.close_on_fork import CloseOnFork
from kio_server.engine.storage.files import Stamp, stamp_of
from kio_server.engine.writers import pairs
from kio_server.engine.writers.claims import TargetClaim, sync
from kio_server.engine.writers.old_indexes import remove_indexes
from kio_server.engine.writers.outputs import Output, write_all

_COPY_BYTES = 1 << 20


class _HiddenCopy:
    """One of the two files that are written and published in turn."""

    def __init__(self, descriptor: CloseOnFork) -> None:
        self.descriptor = descriptor
        self.size = 0
        self.stamp: Stamp | None = None
        """As it was when it was last sealed."""

    def append(self, pieces: Sequence[Buffer]) -> None:
        write_all(self.descriptor.number, pieces)
        self.size = os.lseek(self.descriptor.number, 0, os.SEEK_CUR)

    def matches(self, status: os.stat_result | None) -> bool:
        return status is not None and stamp_of(status) == self.stamp


class StagedFile(Output):
    def __init__(self, claim: TargetClaim) -> None:
        super().__init__(claim.name, claim.name.endswith(".gz"))
        self.claim = claim
        self._draft: _HiddenCopy | None = None
        self._published: _HiddenCopy | None = None
        self._spare: _HiddenCopy | None = None
        claim.acquire()
        try:
            self._clean_up()
            self._draft = self._create_empty()
        except BaseException:
            self.close()
            raise

    @property
    def is_published(self) -> bool:
        return self._published is not None

    def park(self) -> None:
        """Gives up the descriptors of a sealed file, and so its lock. It can still be published or closed."""
        self._close_copies()
        self.claim.release()

    def check(self) -> None:
        """Raises BusyError unless the hidden file is still ours. A parked file takes its lock again."""
        claim, draft = self.claim, self._draft
        if not draft:
            return
        with naming(self.name):
            if not claim.is_held:
                claim.acquire()
            if draft.descriptor.is_open:
                ours = claim.is_file(claim.new, draft.descriptor)
            else:
                ours = draft.matches(claim.status(claim.new))
        if not ours:
            claim.release()  # the hidden files are not ours to remove
            raise BusyError(f"{self.name} was not published: another writer or program took its hidden file")

    def close(self) -> None:
        with suppress(OSError, KioError):
            self.check()
        self._close_copies()
        self._draft = None
        if self.claim.is_held:
            with suppress(OSError, KioError):
                self._clean_up()
        self.claim.release()

    def _write(self, pieces: Sequence[Buffer]) -> None:
        self._draft = self._draft or self._resumed()
        self._draft.append(pieces)

    def _sync(self) -> None:
        if self._draft:
            sync(self._draft.descriptor)
            self._draft.stamp = stamp_of(os.fstat(self._draft.descriptor.number))

    def _publish(self, final: bool) -> None:
        if not self._draft:
            return
        self.check()
        claim = self.claim
        if self._published and not final:
            claim.link_target(claim.spare)
        remove_indexes(claim)
        claim.rename(claim.new, claim.target)
        self._draft, self._published, self._spare = None, self._draft, self._published
        claim.sync()

    def _clean_up(self) -> None:
        pairs.recover(self.claim)
        self.claim.remove(self.claim.note, self.claim.new, self.claim.spare, self.claim.old)

    def _create_empty(self) -> _HiddenCopy:
        """An empty file with the target's permissions, and its owner as far as we may give it."""
        claim = self.claim
        old = claim.status(claim.target)
        if old and stat.S_ISDIR(old.st_mode):
            raise UsageError(f"{self.name} is a folder, and a file is wanted here")
        if old and not stat.S_ISREG(old.st_mode):
            raise AccessError(f"{self.name} is no regular file; a server writes no FIFO, socket or device")
        if old and not claim.may_write_target():
            raise PermissionError(errno.EACCES, "it is write-protected")
        mode = old.st_mode & 0o777 if old else 0o666
        descriptor = claim.open(claim.new, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        if old:
            for owner in (-1, old.st_gid), (old.st_uid, -1):
                with suppress(OSError):
                    os.fchown(descriptor.number, *owner)
            if os.fstat(descriptor.number).st_mode & 0o777 != mode:
                os.fchmod(descriptor.number, mode)
        return _HiddenCopy(descriptor)

    def _resumed(self) -> _HiddenCopy:
        """A hidden file that holds what the target does."""
        claim, published, spare, self._spare = self.claim, self._published, self._spare, None
        assert published
        status = claim.status(claim.spare)
        # A file with a second hard link is somebody's backup, which must not grow.
        if spare and status and status.st_nlink == 1 and spare.matches(status):
            claim.rename(claim.spare, claim.new)
            draft = spare
        else:
            claim.remove(claim.spare)
            draft = self._create_empty()
        while data := os.pread(published.descriptor.number, _COPY_BYTES, draft.size):
            draft.append([data])
        if not published.matches(os.fstat(published.descriptor.number)):
            raise ChangedError(f"{self.name} was changed by another program after it was flushed")
        return draft

    def _close_copies(self) -> None:
        for copy in filter(None, (self._draft, self._published, self._spare)):
            copy.descriptor.close()
