"""A value that is read from some files, and read again when they change."""

from __future__ import annotations

import logging
import os
import stat
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from kio_client.core.errors import KioError

_T = TypeVar("_T")

_log = logging.getLogger("kio")


class Reloading(Generic[_T]):
    """`read` raises a KioError for malformed files. The first such error is raised, and later ones logged."""

    def __init__(self, name: str, paths: Iterable[str], read: Callable[[], _T]) -> None:
        self._name = name
        self._paths = [path for path in paths if path]
        self._read = read
        self._last_seen = self._last_read = self._stamps()
        self.current = read()

    def refresh(self) -> None:
        """Reads files that have changed, once they are the same in two calls in a row.

        A file that is still being written could give a token without the prefix that follows it.
        """
        before, self._last_seen = self._last_seen, self._stamps()
        if before != self._last_seen or before == self._last_read:
            return
        self._last_read = before
        try:
            value = self._read()
        except (KioError, OSError) as error:
            _log.error("the old %s stay in use: %s", self._name, error)
            return
        if self._stamps() == before:
            self.current = value
            _log.info("the %s were reloaded", self._name)

    def _stamps(self) -> list[tuple[int, ...]]:
        return [_stamp(path) for path in self._paths]


def _stamp(path: str) -> tuple[int, ...]:
    """Follows symlinks. A pipe's stamp never changes, since a pipe cannot be read twice."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    if not stat.S_ISREG(status.st_mode):
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
