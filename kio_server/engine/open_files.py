"""Reading and writing files that the caller has opened. core/open_files.py documents the functions.

Nothing here is pinned to a version or cached, so a single read costs little more than its system calls.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

import numpy as np

from kio_client.core.backend import Batches, Detail
from kio_client.core.batch import Buffer, Encoding, Packed
from kio_client.core.errors import KioError, located
from kio_client.core.kinds import ANY
from kio_client.core.packed_layouts import SAMPLE_RATE
from kio_client.values.audio import placed
from kio_server.engine import codecs
from kio_server.engine.codecs import kernels, markers
from kio_server.engine.codecs.audio import wav
from kio_server.engine.codecs.binary import TAGGED
from kio_server.engine.limits import LOCAL_LIMITS
from kio_server.engine.readers.archives import Archive
from kio_server.engine.readers.objects import WHOLE, Decoder
from kio_server.engine.readers.windows import Windows, windows_in_order
from kio_server.engine.storage.sources import Source, Stream

_FIRST_READ = 8 << 10
_MOST_UNCHECKED_BYTES = 1 << 28
"""The most that is allocated on a header's word, before the size of the file is known."""
_PLAIN_MATRICES = {markers.FM.prefix: (Encoding.FLOAT32, 4), markers.DM.prefix: (Encoding.FLOAT64, 8)}
_MARKER_BYTES = len(markers.FM.prefix)
_MATRIX_HEADER = _MARKER_BYTES + 2 * TAGGED.size


def read_archive(name: str, read: Callable[[int], bytes]) -> Batches:
    decoder = Decoder(ANY.name, Detail.VALUES)
    with windows_in_order(_CallerStream(name, read), LOCAL_LIMITS) as windows:
        for run in Archive(windows, decoder).runs(permissive=False):
            yield decoder.finish(run.batch)


def read_object(name: str, descriptor: int, offset: int | None) -> Packed:
    if value := _common_object(descriptor, offset or 0):
        return value
    place = f"{name}, byte {offset or 0}"
    windows = Windows(_CallerFile(name, descriptor), LOCAL_LIMITS)
    try:
        value, _ = Decoder(ANY.name, Detail.VALUES).read(windows, offset, WHOLE, _FIRST_READ)
    except KioError as error:
        raise located(error, place) from None
    return placed(value, place) if value.encoding == Encoding.AUDIO_FILE else value


def encode(kind: str, value: Packed) -> list[Buffer]:
    return codecs.codec_for(kind).encode(value, False)


def _common_object(descriptor: int, offset: int) -> Packed | None:
    """A small binary array, or a plain matrix or 16-bit WAV, which is read into memory of its own."""
    head = os.pread(descriptor, _FIRST_READ, offset)
    encodings, rows, cols, data = kernels.scan_objects(head, [0], kernels.Form.ANY, len(head) < _FIRST_READ)
    if encodings:
        return Packed(encodings[0], rows[0], cols[0], data[0])
    if head.startswith(markers.RIFF.prefix):
        return _int16_wave(descriptor, offset, head)
    plain = _PLAIN_MATRICES.get(head[:_MARKER_BYTES])
    if not (plain and (shape := kernels.scan_shape(head, _MOST_UNCHECKED_BYTES))):
        return None
    numbers = np.empty(shape[0] * shape[1] * plain[1], np.uint8).data
    is_whole = os.preadv(descriptor, [numbers], offset + _MATRIX_HEADER) == len(numbers)
    return Packed(plain[0], *shape, numbers) if is_whole else None


def _int16_wave(descriptor: int, offset: int, head: bytes) -> Packed | None:
    try:
        pcm = wav.layout(codecs.Window(memoryview(head), None))
    except (KioError, codecs.Incomplete):
        return None
    if not isinstance(pcm, codecs.Pcm) or (pcm.coding, pcm.width, pcm.big_endian) != ("signed", 2, False):
        return None
    size = pcm.samples * pcm.channels * pcm.width
    if pcm.start + size != pcm.length or size > _MOST_UNCHECKED_BYTES:
        return None
    data = np.empty(SAMPLE_RATE.size + size, np.uint8).data
    SAMPLE_RATE.pack_into(data, 0, pcm.rate)
    is_whole = os.preadv(descriptor, [data[SAMPLE_RATE.size :]], offset + pcm.start) == size
    return Packed(Encoding.AUDIO_INT16, pcm.samples, pcm.channels, data) if is_whole else None


class _CallerStream(Stream):
    def __init__(self, name: str, read: Callable[[int], bytes]) -> None:
        self.name = name
        self._read = read

    def read(self, size: int) -> bytes:
        return self._read(size)


class _CallerFile(Source):
    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        self.size = os.fstat(descriptor).st_size
        self._descriptor = descriptor

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        return [self._read(offset, min(size, self.size - offset)) for offset, size in ranges]

    def _read(self, offset: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := os.pread(self._descriptor, size - len(data), offset + len(data))):
                raise self.changed()
            data += more
        return data
