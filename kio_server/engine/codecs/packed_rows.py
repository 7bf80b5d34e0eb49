"""Rows of a value that a server has sent whole, with the bits that the server would send for those rows."""

from __future__ import annotations

from kio_client.core.backend import Rows
from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.packed_layouts import AUDIO_FILE_HEADER, GRIDS
from kio_client.values.audio import MAX_DECODED_BYTES, stored_file
from kio_client.values.audio_formats import OPENING_BYTES, FileBytes, damaged, format_of
from kio_server.engine.codecs.audio.compressed import Compressed, CompressedFile
from kio_server.engine.codecs.ranges import Bounds, crop


def cut_rows(encoding: int, rows: int, cols: int, data: FileBytes, part: Rows) -> Packed:
    """Of audio, which can be hours long, it reads little more of `data` than the rows. Raises DataError."""
    bounds = Bounds.whole(rows, cols).narrowed(part)
    if encoding in (E.AUDIO_INT16, E.AUDIO_FLOAT32):
        header, item = GRIDS[encoding]
        start, stop = (header + row * cols * item.itemsize for row in part)
        return Packed(encoding, bounds.rows, cols, b"".join((data[:header], data[start:stop])))
    if encoding == E.AUDIO_FILE:
        *_, place_length = AUDIO_FILE_HEADER.unpack(data[: AUDIO_FILE_HEADER.size])
        start = AUDIO_FILE_HEADER.size + place_length
        sound, _, opening = stored_file(Packed(encoding, rows, cols, data[: start + OPENING_BYTES]))
        if (format := format_of(opening)) is None:
            raise damaged()
        file = _Tail(data, start)
        layout = Compressed(format, 0, len(file), len(file), sound, piped=True)
        return CompressedFile(layout, file, MAX_DECODED_BYTES).part(bounds)
    cropped = crop(Packed(encoding, rows, cols, data[:]), bounds)
    return cropped._replace(data=bytes(cropped.data))  # A view would keep the whole value in memory.


class _Tail:
    """The bytes of a file from `start` on."""

    def __init__(self, file: FileBytes, start: int) -> None:
        self._file, self._start = file, start

    def __len__(self) -> int:
        return len(self._file) - self._start

    def __getitem__(self, span: slice, /) -> Buffer:
        start, stop, _ = span.indices(len(self))
        return self._file[self._start + start : self._start + stop]
