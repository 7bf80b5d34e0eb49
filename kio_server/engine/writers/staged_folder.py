"""A folder that is filled under a hidden name beside its target, and then renamed.

A folder that holds files cannot be renamed over. So X and .X.kio-new swap their names in one step, and the
old files are then removed. On a file system that cannot swap names, replacing a folder takes these steps:

    step                                    a kill here leaves      and the next writer
    1. .X.kio-new is filled                 the old folder          removes .X.kio-new
    2. X becomes .X.kio-old                 no folder               puts the old folder back
    3. .X.kio-new becomes X                 the new folder          removes .X.kio-old
    4. .X.kio-old becomes .X.kio-spare      the new folder          removes .X.kio-spare
    5. .X.kio-spare is removed

Step 4 ensures that a folder that is partly removed is never put back.
"""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import closing, suppress

from kio_client.core.backend import AUDIO_SUFFIXES, KINDS_FILE
from kio_client.core.errors import AccessError, BusyError, UsageError
from kio_client.core.keys import to_bytes, to_text
from kio_server.engine.storage.close_on_fork import CloseOnFork
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.tables.stored_index import FOLDER
from kio_server.engine.writers.claims import TargetClaim, sync

_RECORDINGS = (*AUDIO_SUFFIXES, "tar")
_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_NOT_EMPTY = (errno.ENOTEMPTY, errno.EEXIST)
_DATA_DIR_FILES = frozenset(("feats.scp", "wav.scp", "text", "utt2spk", KINDS_FILE))
"""Any script would not do: a recipe's fbank/ has scripts too, beside the archives that its data dirs need."""


class StagedFolder:
    """Its methods raise OSError too. After an error, only `close` may be called."""

    def __init__(self, site: Site, name: str, overwrite: bool) -> None:
        self.name, self._site, self._overwrite = name, site, overwrite
        path = site.output_path(name)
        try:
            site.output_path(posixpath.join(name, "..", ".kio-new"))
        except AccessError:
            raise AccessError(
                f"{name} cannot be written as a whole, since that changes its parent, which the token does "
                "not allow. Name a folder inside it"
            ) from None
        if site.working_folder:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        self._claim = claim = TargetClaim(site, name, path)
        self.hidden_path = to_text(os.path.join(os.path.dirname(path), claim.new))
        self._draft = CloseOnFork(-1)
        claim.acquire()
        try:
            self._clean_up()
            self._check_target()
            os.mkdir(claim.new, dir_fd=claim.folder.number)
            self._draft = claim.open(claim.new, _AS_FOLDER)
            os.mkdir(FOLDER, dir_fd=self._draft.number)
            if old := claim.status(claim.target):
                with suppress(OSError):
                    os.fchown(self._draft.number, -1, old.st_gid)
                os.fchmod(self._draft.number, stat.S_IMODE(old.st_mode))
        except BaseException:
            self.close()
            raise

    def create(self, name: str) -> CloseOnFork:
        return _open(self._draft, to_bytes(name), os.O_RDWR | os.O_CREAT | os.O_EXCL)

    def rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self._draft.number, dst_dir_fd=self._draft.number)

    def remove(self, name: str) -> None:
        os.unlink(name, dir_fd=self._draft.number)

    def publish(self) -> None:
        """The caller has synced the files."""
        claim = self._claim
        with closing(_open(self._draft, to_bytes(FOLDER), _AS_FOLDER)) as indexes:
            sync(indexes)
        sync(self._draft)
        if not claim.is_file(claim.new, self._draft):
            raise BusyError(f"{self.name} was not published: another writer took its hidden folder")
        if not self._check_target():
            claim.rename(claim.new, claim.target)
        elif claim.exchange(claim.new, claim.target):
            claim.rename(claim.new, claim.spare)
        else:
            claim.rename(claim.target, claim.old)
            claim.rename(claim.new, claim.target)
        claim.sync()

    def close(self) -> None:
        """Drops what is not published. Never raises."""
        claim, draft = self._claim, self._draft
        with suppress(OSError):
            # Where there are no locks, the hidden folder may be a later writer's.
            taken = draft.is_open and claim.status(claim.new) and not claim.is_file(claim.new, draft)
            if claim.is_held and not taken:
                self._clean_up()
        draft.close()
        claim.release()

    def _clean_up(self) -> None:
        claim = self._claim
        _remove(claim.folder, claim.spare)
        if (old := claim.status(claim.old)) and stat.S_ISDIR(old.st_mode):
            try:
                claim.rename(claim.old, claim.target)
            except OSError as error:
                if error.errno not in _NOT_EMPTY:
                    raise
                claim.rename(claim.old, claim.spare)
                _remove(claim.folder, claim.spare)
        _remove(claim.folder, claim.new)

    def _check_target(self) -> bool:
        """Returns whether there are old files to replace. Raises if they may not be replaced."""
        claim = self._claim
        if (status := claim.status(claim.target)) is None:
            return False
        if not stat.S_ISDIR(status.st_mode):
            raise UsageError(f"{self.name} is a file, and a folder is wanted here")
        if not claim.may_write_target():
            raise PermissionError(errno.EACCES, "it is write-protected")
        with closing(claim.open(claim.target, _AS_FOLDER)) as folder:
            if not (names := os.listdir(folder.number)):
                return False
            if not self._overwrite:
                raise UsageError(
                    f"{self.name} exists and is not empty. To replace it, pass overwrite=True, or --overwrite"
                )
            if _DATA_DIR_FILES.isdisjoint(names):
                raise UsageError(f"{self.name} is not replaced, since it is no data dir")
            if recordings := [name for name in names if name.rpartition(".")[2].lower() in _RECORDINGS]:
                raise UsageError(
                    f"{self.name} is not replaced, since it holds recordings, such as {min(recordings)}. "
                    "Move them first, or save under another name"
                )
            for path in self._plain_files(folder, self.name):
                self._site.output_path(path)
        return True

    def _plain_files(self, folder: CloseOnFork, path: str) -> Iterator[str]:
        """The paths of its files and their indexes. Raises at anything that a writer could not replace."""
        for name in os.listdir(folder.number):
            mode, inner = os.lstat(name, dir_fd=folder.number).st_mode, posixpath.join(path, name)
            if stat.S_ISDIR(mode) and name == FOLDER:
                with closing(_open(folder, to_bytes(name), _AS_FOLDER)) as indexes:
                    yield from self._plain_files(indexes, inner)
            elif not stat.S_ISREG(mode):
                raise UsageError(
                    f"{self.name} is not replaced, since {inner} is a folder, a link or a special file, "
                    "which kio never deletes. Remove it first, or save under another name"
                )
            elif not os.access(name, os.W_OK, dir_fd=folder.number, effective_ids=True):
                raise AccessError(f"{self.name} is not replaced, since {inner} is write-protected")
            else:
                yield inner


def _open(folder: CloseOnFork, name: bytes, flags: int) -> CloseOnFork:
    return CloseOnFork(os.open(name, flags | os.O_NOFOLLOW, 0o666, dir_fd=folder.number))


def _remove(parent: CloseOnFork, name: bytes) -> None:
    """Removes a file or a tree, if there is one. `shutil.rmtree` takes no `dir_fd` before Python 3.11."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent.number).st_mode):
            os.unlink(name, dir_fd=parent.number)
            return
        with closing(_open(parent, name, _AS_FOLDER)) as folder:
            for inner in os.listdir(folder.number):
                _remove(folder, os.fsencode(inner))
        os.rmdir(name, dir_fd=parent.number)
