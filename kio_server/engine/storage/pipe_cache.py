"""The whole output of a pipe, or the whole of a gzipped file, held in memory where it can be sought."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing, suppress
from enum import IntEnum

from kio_client.core.batch import BATCH_BYTES, Buffer
from kio_client.core.errors import DataError, KioError, LimitError, located
from kio_server.engine import codecs, memory
from kio_server.engine.cache import Cache
from kio_server.engine.limits import Limits
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input, Source
from kio_server.engine.storage.streams import expanded

_REDIRECTION = re.compile(r">+\s*\S+")
"""A log that a command writes to is none of its inputs."""
_INSIDE_WORDS = re.compile(r"""[^\s'"\\|,=:]+""")
"""Finds the files in options, lists and nested commands."""
_WAVE_HEADER_BYTES = 512


class Buffered(Source):
    """The content of a stream or of a gzipped file, in memory."""

    def __init__(self, source: Input, limits: Limits) -> None:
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

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[Buffer]:
        return [self._data[offset : offset + size] for offset, size in ranges]


class CachePolicy(IntEnum):
    """Which contents to keep in the PipeCache, because they are likely to be read again."""

    NOTHING = 0
    AUDIO = 1
    """In an open table, the shape of a recording is asked for first, and its segments later."""
    ALL = 2

    def covers(self, content: Source) -> bool:
        if self is CachePolicy.AUDIO:
            return codecs.is_wave(memoryview(content.read(0, _WAVE_HEADER_BYTES)))
        return self is CachePolicy.ALL


class PipeCache:
    """Runs a command once for all the segments of its output, until a file that it names changes."""

    def __init__(self, limits: Limits) -> None:
        self._cache = Cache[Buffered]("recordings", limits.max_recording_bytes)

    def of_file(self, file: Source, limits: Limits, policy: CachePolicy) -> Buffered:
        file.check()
        return self._cache.get(
            (file.path, file.stamp), lambda: Buffered(file, limits), worth_keeping=policy.covers
        )

    def of_command(
        self,
        site: Site,
        pipe: Filename,
        script: Input,
        scope: Hashable,
        policy: CachePolicy,
        start: Callable[[], Input],
    ) -> Buffered:
        key = (scope, script.path, pipe.command, *_stamps(site, pipe.command, script))
        return self._cache.get(key, lambda: Buffered(start(), site.limits), worth_keeping=policy.covers)


def _stamps(site: Site, command: str, script: Input) -> list[Hashable]:
    stamps: list[Hashable] = []
    text = _REDIRECTION.sub("", command)
    for word in dict.fromkeys([*text.split(), *_INSIDE_WORDS.findall(text)]):
        with suppress(KioError):
            stamps.append(site.status(word.strip("'\""), script).stamp)
    return stamps
