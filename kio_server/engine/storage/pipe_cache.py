"""The whole output of a pipe, or the whole of a gzipped file, held in memory where it can be sought."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import closing, suppress
from enum import IntEnum

from kio_client.core.batch import BATCH_BYTES, Buffer
from kio_client.core.errors import DataError, KioError, LimitError, located
from kio_server.engine import codecs, memory
from kio_server.engine.cache import Cache
from kio_server.engine.limits import Limits
from kio_server.engine.readers.windows import HEADER_BYTES, Seekable
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.files import File, stamp_of
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.streams import Stream, expanded

_REDIRECTION = re.compile(r">+\s*\S+")
"""A log that a command writes to is none of its inputs."""


class Recording:
    def __init__(self, source: File | Stream, limits: Limits) -> None:
        """Reads all of `source`, so that a command's exit status is known before its output is trusted."""
        self.name = source.name
        data = bytearray()
        try:
            with closing(expanded(source, limits)) as stream:
                while piece := stream.read(BATCH_BYTES):
                    limits.enforce("max_entry_bytes", len(data) + len(piece), "the content")
                    memory.reserve(len(data) + len(piece))
                    data += piece
        except (DataError, LimitError) as error:
            raise located(error, self.name) from None
        self._data = memoryview(data).toreadonly()
        self.size = self.nbytes = len(data)

    def read(self, offset: int, size: int) -> Buffer:
        return self._data[offset : offset + size]

    def check(self) -> None:
        """What is in memory cannot change."""


def seekable(source: File | Stream, limits: Limits) -> Seekable:
    return source if isinstance(source, File) and not source.gzipped else Recording(source, limits)


class Keep(IntEnum):
    """Which recordings are likely to be read again."""

    NOTHING = 0
    AUDIO = 1
    """In an open table, the shape of a recording is asked for first, and its segments later."""
    ALL = 2

    def covers(self, recording: Recording) -> bool:
        if self is Keep.AUDIO:
            return codecs.is_wave(memoryview(recording.read(0, HEADER_BYTES)))
        return self is Keep.ALL


class PipeCache:
    """Runs a command once for all the segments of its output, as long as the files that it names stay."""

    def __init__(self, limits: Limits) -> None:
        self._cache = Cache[Recording]("recordings", limits.max_recording_bytes)

    def of_file(self, file: File, limits: Limits, keep: Keep) -> Recording:
        file.check()
        return self._cache.get(
            (file.path, file.stamp), lambda: Recording(file, limits), worth_keeping=keep.covers
        )

    def of_command(
        self, site: Site, command: str, script: File | Stream, sharers: Hashable, keep: Keep
    ) -> Recording:
        key = (sharers, getattr(script, "path", None), command, *_stamps(site, command, script))
        return self._cache.get(
            key,
            lambda: Recording(site.open(Filename(command=command), script), site.limits),
            worth_keeping=keep.covers,
        )


def _stamps(site: Site, command: str, script: File | Stream) -> list[Hashable]:
    stamps: list[Hashable] = []
    for word in _REDIRECTION.sub("", command).split():
        with suppress(KioError):
            stamps.append(stamp_of(site.status(word.strip("'\""), script)))
    return stamps
