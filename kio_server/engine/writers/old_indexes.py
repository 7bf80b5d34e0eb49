"""Removes the stored indexes of a file that is about to be replaced."""

from __future__ import annotations

import fnmatch
import os
from contextlib import closing, suppress

from kio_client.core.keys import to_bytes
from kio_server.engine.tables.stored_index import FOLDER, SUFFIX, find_index_elsewhere
from kio_server.engine.writers.claims import TargetClaim


def remove_indexes(claim: TargetClaim) -> None:
    """Removes its own index, and those of the globs in its folder that match it.

    An index that may not be removed does not stop the write, since it cannot pass for that of the new data.
    """
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        closing(claim.open(to_bytes(FOLDER), os.O_RDONLY | os.O_DIRECTORY)) as folder,
    ):
        for name in map(os.fsencode, os.listdir(folder.number)):
            table = name.removesuffix(to_bytes(SUFFIX))
            if table != name and (table == claim.target or fnmatch.fnmatchcase(claim.target, table)):
                os.unlink(name, dir_fd=folder.number)
    if file := find_index_elsewhere(claim.site, claim.name):
        with suppress(OSError):
            os.unlink(file.path)
