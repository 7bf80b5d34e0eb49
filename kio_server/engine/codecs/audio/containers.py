"""Whether a container is whole. libsndfile and FFmpeg read a cut one as a shorter wave, with no error."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

from kio_client.core.errors import DataError
from kio_client.values import audio_formats as formats
from kio_client.values.audio_formats import AudioFormat, FileBytes

_OGG_SIGNATURE = b"OggS\0"
_OGG_PAGE = struct.Struct("<5xBqI8xB")
"""The flags, the position in samples, the stream's number, and how many bytes give the page's length."""
_OGG_LAST_PAGE = 4
_OGG_TAIL_BYTES = 1 << 16
"""No page is longer."""
_OGG_PROBE_BYTES = 16 << 10
_UNKNOWN_SIZES = (2**32 - 1, 2**63 - 1, 2**64 - 1)
"""What programs write that cannot go back to the header."""


def check_whole(file: FileBytes, format: AudioFormat, piped: bool) -> None:
    """Raises DataError if the file is cut. The sizes in a program's output are only guesses."""
    if format is formats.OGG:
        _check_ogg(file)
    elif not piped and format in _STATED_ENDS and (end := _STATED_ENDS[format](file)) > len(file):
        raise DataError(
            f"the {format.name} file needs {end:,} bytes but has {len(file):,}. Was the copy interrupted?"
        )


def last_ogg_page_samples(file: FileBytes) -> int:
    """How many samples the last page of a whole Ogg file adds. Opus counts them at 48 kHz."""
    last, *before = islice(_ogg_pages_backwards(file), 2)
    return last.position - max([0, *(page.position for page in before)])


def check_ogg_page_order(file: FileBytes, everywhere: bool) -> None:
    """Raises DataError if the pages' numbers start again, as in joined files with one serial number.

    Unless it looks `everywhere`, each probe is half as far again into the file as the last one. A probe after
    a join is then nearer to the start of its stream than the probe before it, so its numbers are lower.
    """
    spans = [slice(None)] if everywhere else _probes(len(file))
    page = re.compile(_OGG_SIGNATURE + b".{9}" + re.escape(bytes(file[14:18])) + b"(....)", re.DOTALL)
    numbers = [int.from_bytes(number, "little") for span in spans for number in page.findall(file[span])]
    if any(later <= earlier for earlier, later in pairwise(numbers)):
        raise _several_streams()


def _probes(size: int) -> Iterable[slice]:
    start, tail = 0, max(size - _OGG_TAIL_BYTES, 0)
    while start < tail:
        yield slice(start, min(start + _OGG_PROBE_BYTES, tail))
        start += max(start // 2, _OGG_PROBE_BYTES)
    yield slice(tail, size)


def _several_streams() -> DataError:
    return DataError("the Ogg file holds several streams. Were several files joined?")


class _OggPage(NamedTuple):
    flags: int
    position: int
    stream: int
    end: int


def _check_ogg(file: FileBytes) -> None:
    last = next(_ogg_pages_backwards(file), None)
    if last is None or not last.flags & _OGG_LAST_PAGE or bytes(file[last.end : last.end + 1]) == b"O":
        raise DataError("the Ogg file lacks its last page. Was the copy interrupted?")
    if last.stream != _number(file, 14, "<I"):
        raise _several_streams()


def _ogg_pages_backwards(file: FileBytes) -> Iterator[_OggPage]:
    """The last few whole pages."""
    tail = bytes(file[-_OGG_TAIL_BYTES:])
    start = len(tail) - _OGG_PAGE.size + 1
    while start > 0 and (start := tail.rfind(_OGG_SIGNATURE, 0, start - 1 + len(_OGG_SIGNATURE))) >= 0:
        flags, position, stream, count = _OGG_PAGE.unpack_from(tail, start)
        body = start + _OGG_PAGE.size + count
        if (end := body + sum(tail[body - count : body])) <= len(tail):
            yield _OggPage(flags, position, stream, len(file) - len(tail) + end)


def _number(file: FileBytes, offset: int, layout: str) -> int:
    """Bytes past the end of the file count as zeros."""
    size = struct.calcsize(layout)
    return int(struct.unpack(layout, bytes(file[offset : offset + size]).ljust(size, b"\0"))[0])


class _Chunks(NamedTuple):
    """A container whose chunks each begin with a name and a size."""

    first: int
    name_bytes: int
    size: str
    """As `struct` writes it."""
    alignment: int
    samples: bytes
    """The name of the chunk that holds them."""
    size_includes_header: bool = False


def _samples_chunk(chunks: _Chunks, file: FileBytes) -> tuple[int, int]:
    """The start and the stated size of the samples. The start is past the end if the file ends first."""
    offset, header = chunks.first, chunks.name_bytes + struct.calcsize(chunks.size)
    while offset + header <= len(file):
        size = _number(file, offset + chunks.name_bytes, chunks.size)
        if chunks.size_includes_header and size not in _UNKNOWN_SIZES:
            size = max(size - header, 0)
        if bytes(file[offset : offset + 4]) == chunks.samples:
            return offset + header, size
        offset += header + size + -size % chunks.alignment
    return offset + header, 0


def _chunks_end(chunks: _Chunks, file: FileBytes) -> int:
    start, size = _samples_chunk(chunks, file)
    return start if size in _UNKNOWN_SIZES else start + size


def _rf64_end(file: FileBytes) -> int:
    start, _ = _samples_chunk(_Chunks(12, 4, "<I", 2, b"data"), file)
    size = _number(file, 28, "<Q")
    return start if size in _UNKNOWN_SIZES else start + size


def _au_end(file: FileBytes) -> int:
    start, size = _number(file, 4, ">I"), _number(file, 8, ">I")
    return start if size in _UNKNOWN_SIZES else start + size


def _m4a_end(file: FileBytes) -> int:
    """A box of size 0 runs to the end, and one of size 1 has its true size after its name."""
    offset = 0
    while offset < len(file):
        size = _number(file, offset, ">I") or len(file) - offset
        offset += max(_number(file, offset + 8, ">Q") if size == 1 else size, 8)
    return offset


def _webm_end(file: FileBytes) -> int:
    """A live recording gives no size for its segment or its clusters, so the walk goes on inside those."""
    offset = 0
    while offset < len(file):
        header = bytes(file[offset : offset + 18]).ljust(18, b"\x80")
        # The leading zeros of an id or a size say how many bytes it has.
        id_bytes = 9 - header[0].bit_length()
        size_bytes = 9 - header[id_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(header[id_bytes : id_bytes + size_bytes], "big") & unknown
        offset += id_bytes + size_bytes + (0 if size == unknown else size)
    return offset


_STATED_ENDS: dict[AudioFormat, Callable[[FileBytes], int]] = {
    formats.RF64: _rf64_end,
    formats.WAVE64: partial(_chunks_end, _Chunks(40, 16, "<Q", 8, b"data", size_includes_header=True)),
    formats.AIFF: partial(_chunks_end, _Chunks(12, 4, ">I", 2, b"SSND")),
    formats.CAF: partial(_chunks_end, _Chunks(8, 4, ">Q", 1, b"data")),
    formats.AU: _au_end,
    formats.M4A: _m4a_end,
    formats.WEBM: _webm_end,
}
