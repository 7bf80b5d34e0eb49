"""Reading a stretch of a stored wave, and little else of it."""

from __future__ import annotations

import io
from functools import cached_property

from kio_client.core.batch import Packed
from kio_client.core.errors import KioError
from kio_server.engine import codecs, memory
from kio_server.engine.codecs.audio import flac
from kio_server.engine.readers.windows import HEADER_BYTES, Windows
from kio_server.engine.storage.sources import Slice, Source


class StoredWave:
    """The wave at an offset. `info` is its wave_info, and `length` that of its object."""

    def __init__(self, windows: Windows, offset: int, alone: bool) -> None:
        self.place = windows, offset, alone
        self._layout = windows.parse(offset, _layout, HEADER_BYTES, alone)
        self.info, self.length = self._decoded("wave_info", HEADER_BYTES)

    def read(self, bounds: codecs.Bounds) -> Packed:
        windows, offset, _ = self.place
        layout = self._layout
        if isinstance(layout, codecs.Pcm):
            start, stop = layout.span(bounds)
            windows.limits.enforce("max_entry_bytes", stop - start, f"a segment of {stop - start:,} bytes")
            memory.reserve(stop - start)
            return layout.value(windows.source.read(offset + start, stop - start), bounds)
        if not (layout.info and layout.info.samples):
            return codecs.crop(self._whole, bounds)
        size = layout.length - layout.start
        with _SourceFile(Slice(windows.name, windows.source, offset + layout.start, size)) as file:
            return flac.decode_part(file, layout.info, bounds, windows.limits.max_entry_bytes)

    @cached_property
    def _whole(self) -> Packed:
        """For a compressed file that cannot be sought."""
        return self._decoded("wave", self.length)[0]

    def _decoded(self, kind: str, wanted: int) -> tuple[Packed, int]:
        windows, offset, alone = self.place
        return windows.parse(offset, codecs.codec_for(kind).decode, wanted, alone)


def _layout(window: codecs.Window) -> codecs.Pcm | codecs.Compressed:
    layout = codecs.wave_layout(window)
    window.require(layout.length)
    return layout


class _SourceFile(io.RawIOBase):
    """A source as a file, for libsndfile. Its callbacks cannot raise, so `__exit__` raises a failed read."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0
        self._failure: KioError | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._source.size)[whence], 0)
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            data = self._source.read(self._position, len(buffer))
        except KioError as error:
            self._failure, data = error, b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def __exit__(self, *_: object) -> None:
        if self._failure:
            raise self._failure from None
