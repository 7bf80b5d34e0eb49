"""A Dataset's use of a cache folder: its settings, how much it may write, and its warnings.

A full cache admits nothing more, and evicts only tables that no process has open. Under shuffled epochs that
makes the hit rate the share of the corpus that fits, where evicting the least recently used hits far less.
"""

from __future__ import annotations

import logging
import math
import os
import secrets
import shutil
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kio_client.core.arguments import parse_size, whole
from kio_client.core.errors import AccessError, UsageError
from kio_client.core.options import Options
from kio_client.tables.cache.folders import check_private, remove_if_unused, table_folders

CacheFolder = str | os.PathLike[str] | Literal[False] | None

_FREE_SHARE, _MOST_KEPT_FREE = 0.1, 100 * 10**9
_SURVEY_SECONDS = 1.0
_SHARES = 64
"""A process measures the cache again once it has written this part of the room, since others write too."""
_SECONDS_AFTER_FAILURE = 60.0

_log = logging.getLogger("kio")


@dataclass(frozen=True, kw_only=True)
class CachingOptions(Options):
    """Options that carry a Dataset's cache to every table that it opens."""

    cache: DiskCache | None = field(default=None, compare=False)


def cache_of(options: Options | None) -> DiskCache | None:
    return options.cache if isinstance(options, CachingOptions) else None


def with_cache(options: Options, folder: CacheFolder, size: int | str | None) -> Options:
    """Adds the cache that a Dataset's arguments name, or else the environment.

    Options that already come from a Dataset keep their cache. Raises AccessError for a folder that is not
    private to this user.
    """
    if type(options) is not Options:
        return options
    if folder is False:
        return CachingOptions(**vars(options))
    if folder is None and not (folder := os.environ.get("KIO_CACHE_DIR")):
        if size is not None:
            raise UsageError("cache_size needs a cache: pass cache=FOLDER, or set KIO_CACHE_DIR")
        return options
    if not isinstance(folder, str | os.PathLike) or not folder or "://" in str(folder) or "\0" in str(folder):
        raise UsageError(f"cache must be a folder on this machine, or False, not {folder!r}")
    cache = DiskCache(Path(folder).expanduser().absolute(), _limit(size), secrets.token_bytes(16))
    cache.prepare()
    return CachingOptions(**vars(options), cache=cache)


def _limit(size: int | str | None) -> int | None:
    name = "cache_size"
    if size is None:
        name, size = "KIO_CACHE_SIZE", os.environ.get("KIO_CACHE_SIZE") or None
    if not isinstance(size, str):
        return size if size is None else whole(name, size, 1)
    try:
        return parse_size(size)
    except ValueError:
        raise UsageError(f"{name} must be a size such as 500GB or 2TiB, not {size!r}") from None


class DiskCache:
    """Threads share it with no lock: a race costs one survey more, or one batch past the limit."""

    def __init__(self, root: Path, limit: int | None, dataset_id: bytes) -> None:
        self.root, self._limit = root, limit
        self.dataset_id = dataset_id
        """Tells this Dataset and its copies in workers from every other."""
        self._index_hint, self._trouble = _SingleWarning(), _SingleWarning()
        self._room = 0
        """The bytes that still fit, as last measured and less what this process has written since."""
        self._bytes_until_survey = 0
        self._next_survey = -math.inf
        self._refused_size = 1
        """The size of the last entry that did not fit."""

    def __reduce__(self) -> tuple[type[DiskCache], tuple[object, ...]]:
        return DiskCache, (self.root, self._limit, self.dataset_id)

    def prepare(self) -> None:
        """Checks the folder if it is there, and removes the temporary tables of jobs that were killed."""
        try:
            check_private(self.root, self.root.stat())
            for folder in table_folders(self.root):
                if folder.is_temporary:
                    remove_if_unused(folder.path)
        except AccessError:
            raise
        except OSError:
            pass  # Opening a table makes the folder, or reports why it cannot.

    def has_room(self) -> bool:
        """Whether it is worth fetching a whole entry when only a part of it is needed."""
        if self._measured_room(self._refused_size, evict=True) < self._refused_size:
            self._note_full()
        return self._room > 0

    def admit(self, sizes: list[int], evict: bool) -> list[bool]:
        """Which entries may be written. With `evict`, tables that are not in use make way for them."""
        room, admitted = self._measured_room(sum(sizes), evict), []
        for size in sizes:
            admitted.append(size <= room)
            if size <= room:
                room -= size
                self._bytes_until_survey -= size
            else:
                self._refused_size = size
        self._room = room
        if evict and not all(admitted):
            self._note_full()
        return admitted

    def failed(self, error: OSError) -> None:
        """Warns, and writes nothing for a while."""
        self._room, self._next_survey = 0, time.monotonic() + _SECONDS_AFTER_FAILURE
        self.warn(f"has failed ({(error.strerror or str(error)).lower()})")

    def warn(self, trouble: str) -> None:
        self._trouble.log(f"the cache {self.root} {trouble}. What it lacks is fetched from the server")

    def suggest_index(self, path: str) -> None:
        self._index_hint.log(
            f"{path} has no stored index that covers all its entries, so they are cached for this Dataset "
            "alone. To share them with other ranks and later jobs, run `kio index` on the data node"
        )

    def _note_full(self) -> None:
        self._room = 0
        self.warn("is full")

    def _measured_room(self, wanted: int, evict: bool) -> int:
        if time.monotonic() >= self._next_survey or (self._room and wanted > self._bytes_until_survey):
            self._room = max(self._survey(wanted if evict else 0), 0)
            self._bytes_until_survey = self._room // _SHARES
            # A survey that could not evict must not hold up one that can.
            self._next_survey = time.monotonic() + _SURVEY_SECONDS if evict else -math.inf
        return self._room

    def _survey(self, wanted: int) -> int:
        """Measures the room that is left, and evicts until it is as much as is wanted, if it can."""
        with suppress(FileNotFoundError):
            folders = table_folders(self.root)
            if self._limit is None:
                disk = shutil.disk_usage(self.root)
                room = disk.free - min(int(disk.total * _FREE_SHARE), _MOST_KEPT_FREE)
            else:
                room = self._limit - sum(folder.size for folder in folders)
            for folder in sorted(folders, key=lambda folder: not folder.is_temporary):
                if wanted and room < wanted and remove_if_unused(folder.path):
                    room += folder.size
            return room
        return wanted  # The whole cache was removed, and the next fetch makes it again.


class _SingleWarning:
    """Logs one message in all, among this process and the workers that it forks.

    They inherit a pipe with one byte in it, and only the first to read it gets that byte.
    """

    def __init__(self) -> None:
        self._pipe, write_end = os.pipe()
        weakref.finalize(self, os.close, self._pipe)
        os.write(write_end, b"!")
        os.close(write_end)
        os.set_blocking(self._pipe, False)

    def log(self, message: str) -> None:
        with suppress(BlockingIOError):
            if os.read(self._pipe, 1):
                _log.warning("%s", message)
