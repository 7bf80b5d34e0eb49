"""Replacing an archive and its script, which cannot be renamed at once.

    step                                        a kill here leaves      and the script's next writer
    1. a note says which archive is which       the old table
    2. the old script is moved aside            the old ark, no scp     puts the old script back
    3. the new archive takes its place          the new ark, no scp     puts the new script in place
    4. the new script takes its place           the new table

Until step 4 is done, all four files are on disk, under their own names or hidden ones.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kio_client.core.errors import DataError, naming
from kio_client.core.keys import to_bytes, to_text
from kio_server.engine.writers.claims import TargetClaim, sync
from kio_server.engine.writers.outputs import write_all

_NOTE_VERSION = 1
_LONGEST_NOTE = 1 << 16


@contextmanager
def replacing(ark: TargetClaim, scp: TargetClaim) -> Iterator[None]:
    """Surrounds steps 3 and 4. If they fail it puts the old archive back, and `recover` does the rest."""
    with naming(ark.name):
        old = ark.status(ark.target)
        note = {
            "version": _NOTE_VERSION,
            "ark": to_text(os.path.relpath(ark.path, os.path.dirname(scp.path))),
            "old": _mark(old),
            "new": _mark(ark.status(ark.new)),
        }
        ark.link_target(ark.old)
    with naming(scp.name):
        descriptor = scp.open(scp.note, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        write_all(descriptor.number, [json.dumps(note).encode()])
        sync(descriptor)
        descriptor.close()
        with suppress(FileNotFoundError):
            scp.rename(scp.target, scp.old)
            scp.sync()
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if scp.status(scp.target) is None:
                if old:
                    ark.rename(ark.old, ark.target)
                else:
                    ark.remove(ark.target)
        raise
    with suppress(OSError):
        scp.remove(scp.note, scp.old)
        ark.remove(ark.old)


def recover(scp: TargetClaim) -> None:
    """If a replacement was cut short, puts in place the script that belongs to the archive as it is."""
    if scp.status(scp.note) is None or scp.status(scp.target):
        return
    descriptor = scp.open(scp.note, os.O_RDONLY)
    try:
        note = json.loads(os.read(descriptor.number, _LONGEST_NOTE))
    except ValueError:  # the kill came in step 1
        return
    if not isinstance(note, dict) or note.get("version") != _NOTE_VERSION:
        raise DataError(
            f"{scp.name} was left half replaced by another version of kio. "
            f"Write it with that version, or remove {to_text(scp.note)}"
        )
    try:
        found = _mark(os.lstat(os.path.join(os.path.dirname(scp.path), to_bytes(note["ark"]))))
    except FileNotFoundError:
        found = None
    for script, archive in (scp.old, note["old"]), (scp.new, note["new"]):
        if found == archive and scp.status(script):
            scp.rename(script, scp.target)
            scp.sync()
            return


def _mark(status: os.stat_result | None) -> list[int] | None:
    """A stamp without the device, whose number differs after a reboot and on another host."""
    return [status.st_ino, status.st_size, status.st_mtime_ns] if status else None
