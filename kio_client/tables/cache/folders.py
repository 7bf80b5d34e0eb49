"""The folders of a cache, one for each version of a table.

A process that has a table open holds a shared `flock` on its folder, which tells others not to evict it.
Nobody ever waits for that lock, and the kernel releases it when the process ends, however it ends.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kio_client.core.errors import AccessError

FORMAT_VERSION = 1
ENTRIES, SLOTS = "entries", "slots"
LABEL = "table"
"""A file with the table's path on its server, for `kio cache` to show."""

_FOLDER_NAME = re.compile(r"kio-v[0-9]+-(indexed|temporary)-[0-9a-f]{32}")


def folder_name(identity: bytes, is_temporary: bool) -> str:
    return f"kio-v{FORMAT_VERSION}-{'temporary' if is_temporary else 'indexed'}-{identity.hex()}"


def check_private(path: Path, status: os.stat_result) -> None:
    """Whoever can write to a cache can choose what its user trains on, since they can write checksums too."""
    if not stat.S_ISDIR(status.st_mode):
        raise AccessError(f"{path} cannot be a cache, since it is not a folder")
    if status.st_uid != os.geteuid():
        raise AccessError(f"{path} cannot be a cache, since another user owns it. Name a new folder in it")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise AccessError(
            f"{path} cannot be a cache, since other users can write to it. Name a new folder, or chmod it 700"
        )


class HeldFolder:
    """A table's folder, made if it is absent, and marked as in use for as long as this object lives."""

    def __init__(self, path: Path, label: bytes) -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        check_private(path.parent, path.parent.stat())
        path.mkdir(0o700, exist_ok=True)
        self.descriptor = _open_folder(path)
        weakref.finalize(self, _release, self.descriptor, path)
        check_private(path, os.fstat(self.descriptor))
        fcntl.flock(self.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        for name, content in ((LABEL, label), (SLOTS, b""), (ENTRIES, b"")):
            with suppress(FileExistsError), open(name, "xb", opener=self._create) as file:
                file.write(content)
        os.utime(self.descriptor)

    def _create(self, name: str, flags: int) -> int:
        return os.open(name, flags, 0o600, dir_fd=self.descriptor)


class TableFolder(NamedTuple):
    path: Path
    size: int
    """The bytes that it takes on the disk."""
    last_opened: float

    @property
    def is_temporary(self) -> bool:
        """Whether only the Dataset that made it can use it."""
        return _is_temporary(self.path)


def table_folders(root: Path) -> list[TableFolder]:
    """Those of every format version, and nothing else that lies in `root`. The longest unopened is first."""
    folders = []
    for name in filter(_FOLDER_NAME.fullmatch, os.listdir(root)):
        with suppress(FileNotFoundError):
            status = (path := root / name).lstat()
            if stat.S_ISDIR(status.st_mode):
                size = sum(512 * file.lstat().st_blocks for file in path.iterdir())
                folders.append(TableFolder(path, size, status.st_mtime))
    return sorted(folders, key=lambda folder: folder.last_opened)


def remove(path: Path) -> None:
    """Removes a table's folder. A process that is using it starts a new one, which may be there already."""
    with suppress(FileNotFoundError):
        for file in path.iterdir():
            file.unlink(missing_ok=True)
        try:
            path.rmdir()
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise


def remove_if_unused(path: Path) -> bool:
    """Returns whether the folder is gone."""
    try:
        descriptor = _open_folder(path)
    except FileNotFoundError:
        return True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    else:
        remove(path)
        return True
    finally:
        os.close(descriptor)


def _release(descriptor: int, path: Path) -> None:
    os.close(descriptor)
    if _is_temporary(path):
        with suppress(OSError):
            remove_if_unused(path)


def _is_temporary(path: Path) -> bool:
    return "-temporary-" in path.name


def _open_folder(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
