"""Reading whole tables in order."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing

from kio_client.core.backend import Batches
from kio_client.core.errors import KioError, UsageError, is_skippable
from kio_client.core.kinds import ANY
from kio_client.kaldiio._files import File, check_endian, label_of, name_of, open_like_kaldi, parse_specifier
from kio_client.kaldiio._scripts import load_scp_sequential
from kio_client.tables.reading import Entry, entry_groups
from kio_client.tables.routing import open_files, read_batches

_log = logging.getLogger("kio")


def load_ark(fname: File, endian: str = "<") -> Generator[Entry, None, None]:
    """Yields the (key, value) of each entry of an archive. An open file is read ahead of the entries."""
    check_endian(endian)
    return _entries(_batches(fname))


class ReadHelper(AbstractContextManager["ReadHelper"]):
    """Iterates over the (key, value) of `ark:ARK` or `scp:SCP`.

    With the option `p`, an entry that cannot be read ends the iteration with a logged warning.
    """

    def __init__(self, wspecifier: str, segments: File | None = None) -> None:
        spec = parse_specifier(wspecifier)
        ark, scp = spec["ark"], spec["scp"]
        if ark is not None and (scp is not None or segments is not None):
            raise UsageError(f"{wspecifier}: an archive is read alone, with no script and no segments")
        self.closed = False
        self._permissive = spec["p"]
        self._entries = load_scp_sequential(scp, segments=segments) if ark is None else load_ark(ark)

    def __iter__(self) -> Iterator[Entry]:
        if self.closed:
            raise UsageError("the reader is closed")
        try:
            # `yield from` would close the entries when a loop is left early, and a second loop goes on.
            for entry in self._entries:  # noqa: UP028
                yield entry
        except KioError as error:
            if not (self._permissive and is_skippable(error)):
                raise
            _log.warning("skipped the rest of the table: %s", error)

    def close(self) -> None:
        self.closed = True
        self._entries.close()

    def __exit__(self, *_: object) -> None:
        self.close()


def _batches(file: File) -> Batches:
    if (name := name_of(file)) is not None:
        return read_batches(f"ark:{name.strip()}", ANY.name, None)
    stream = open_like_kaldi(file, "rb")
    # `read` would wait on a pipe until it has all the bytes that were asked for.
    return open_files().read_archive(label_of(file), getattr(stream, "read1", stream.read))


def _entries(batches: Batches) -> Generator[Entry, None, None]:
    with closing(batches):
        for batch in batches:
            for group in entry_groups(batch, cast=False):
                yield from group
