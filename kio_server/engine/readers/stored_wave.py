"""Reading the header or a stretch of a stored wave, and little else of it."""

from __future__ import annotations

from kio_client.core.batch import Buffer, Packed
from kio_server.engine import codecs, memory
from kio_server.engine.readers.windows import HEADER_BYTES, Windows


class StoredWave:
    """The wave at an offset. `info` is its wave_info, and `length` that of its object."""

    def __init__(self, windows: Windows, offset: int, alone: bool) -> None:
        self.place = windows, offset, alone
        layout = windows.parse(offset, _layout, HEADER_BYTES, alone)
        self._file: codecs.Pcm | codecs.CompressedFile
        if isinstance(layout, codecs.Pcm):
            self._file, self.info = layout, codecs.wave_info(layout)
        else:
            stored = _LazyBytes(windows, offset + layout.start, layout.size)
            self._file = codecs.CompressedFile(layout, stored, windows.limits.max_entry_bytes)
            self.info = codecs.wave_info(self._file.sound)
        self.length = layout.length

    def read(self, bounds: codecs.Bounds) -> Packed:
        if not isinstance(self._file, codecs.Pcm):
            return self._file.part(bounds)
        windows, offset, _ = self.place
        start, stop = self._file.span(bounds)
        windows.limits.enforce("max_entry_bytes", stop - start, f"a segment of {stop - start:,} bytes")
        memory.reserve(stop - start)
        return self._file.value(windows.source.read(offset + start, stop - start), bounds)


def _layout(window: codecs.Window) -> codecs.Pcm | codecs.Compressed:
    layout = codecs.wave_layout(window)
    window.require(layout.length)
    return layout


class _LazyBytes:
    """A range of an input, of which only the slices that are asked for are read."""

    def __init__(self, windows: Windows, start: int, size: int) -> None:
        self._windows = windows
        self._start = start
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> Buffer:
        start, stop, _ = span.indices(self._size)
        if (size := stop - start) <= 0:
            return b""
        self._windows.limits.enforce("max_entry_bytes", size, f"the wave of {size:,} bytes")
        self._windows.load(self._start + start, size, HEADER_BYTES)
        return self._windows.held(self._start + start).view[:size]
