"""The server's own files, which stay unserved however often they are replaced."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

# Kubernetes writes each version of a mounted secret into a new folder, and only then points `..data` at it.
_VERSION_FOLDER = re.compile(rb"/\.\.\d{4}_[\d_.]+/")


class SecretFiles:
    """Holds every resolved path that one of the names has been seen to lead to."""

    def __init__(self, names: Iterable[str]) -> None:
        self._stamps: dict[bytes, object] = dict.fromkeys(map(os.fsencode, names))
        self._targets = {_in_any_version(os.path.realpath(name)) for name in self._stamps}

    def follow(self) -> None:
        """Notes where the names lead now."""
        for name, known in self._stamps.items():
            try:
                status = os.stat(name)
            except OSError:
                continue
            # Resolving a name costs ten times as much as this check, which runs for every path.
            if (stamp := (status.st_dev, status.st_ino, status.st_ctime_ns)) != known:
                self._targets.add(_in_any_version(os.path.realpath(name)))
                self._stamps[name] = stamp

    def __contains__(self, path: bytes) -> bool:
        self.follow()
        return _in_any_version(path) in self._targets


def _in_any_version(path: bytes) -> bytes:
    return _VERSION_FOLDER.sub(b"/..data/", path)
