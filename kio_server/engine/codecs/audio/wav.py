"""WAV files.

A program that writes to a pipe cannot go back to fill in the lengths, and leaves placeholders. Such a file
runs to the end of its input, so it cannot be an entry of an archive.
"""

from __future__ import annotations

import re
import struct

import numpy as np

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import BadValueError, DataError
from kio_client.core.packed_layouts import SAMPLE_RATE
from kio_client.values.audio_formats import WAV
from kio_server.engine.codecs.audio.compressed import Compressed
from kio_server.engine.codecs.audio.pcm import THE_WAVE, WIDTHS, Coding, Pcm, no_samples, streamed_length
from kio_server.engine.codecs.base import Window
from kio_server.engine.codecs.binary import flat, need, need_more
from kio_server.engine.codecs.encodings import sample_rate
from kio_server.engine.codecs.markers import RIFX

_CHUNK_HEADER = 8
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_CODINGS: dict[int, Coding] = {1: "signed", 3: "float", 6: "a-law", 7: "mu-law"}
_COMPRESSED_CODES = (0x2, 0x11, 0x31)
"""Microsoft's ADPCM, IMA ADPCM and GSM 6.10."""
_UNSUPPORTED_CODES = {0x22: "TrueSpeech", 0x42: "G.723.1", 0x45: "G.726", 0x55: "MP3", 0x28F: "G.722"}
_EXTENSIBLE = 0xFFFE
_GUID_TAIL = bytes.fromhex("800000aa00389b71")
_UNKNOWN_RIFF_SIZES = (0, 0xFFFFFFFF)
_UNKNOWN_DATA_SIZES = (0xFFFFFFFF, 0xFFFFFFFE, 0x7FFFFFFF, 0x80000000)
_SOX_DATA_SIZE = 0x7FFFF000
_CANONICAL_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")


def _is_placeholder(data_size: int, frame: int) -> bool:
    return data_size in (*_UNKNOWN_DATA_SIZES, _SOX_DATA_SIZE, _SOX_DATA_SIZE - _SOX_DATA_SIZE % frame)


def _damaged(cause: str) -> DataError:
    return DataError(f"the WAV header is damaged: {cause}")


def _format(chunk: memoryview, order: str) -> Pcm | Compressed:
    """What a `fmt ` chunk says. The counts and offsets are left for the caller to fill in."""
    if len(chunk) < 16:
        raise _damaged("its format chunk is too short")
    code, channels, rate, byte_rate, frame, bits = struct.unpack_from(f"{order}HHIIHH", chunk)
    if code == _EXTENSIBLE and len(chunk) >= 40 and chunk[32:40] == _GUID_TAIL:
        # Writers of RIFX disagree on whether the code is a 16-bit or a 32-bit field.
        code = max(struct.unpack_from(f"{order}HH", chunk, 24))
    if code in _COMPRESSED_CODES:
        return Compressed(WAV, 0, 0, 0)
    coding = _CODINGS.get(code)
    width = (bits + 7) // 8
    if coding == "signed" and width == 1:
        coding = "unsigned"
    if coding is None or width not in WIDTHS[coding]:
        name = _UNSUPPORTED_CODES.get(code, f"format {code:#x} with {bits} bits")
        raise DataError(f"the WAV file holds {name}, which kio does not read. Convert it to PCM")
    if not channels or not rate or frame != channels * width or byte_rate != rate * frame:
        raise _damaged("its channels, sample rate and sample size disagree")
    return Pcm(rate, 0, channels, coding, width, order == ">", 0, 0)


def _chunk_at(window: Window, offset: int, order: str) -> tuple[bytes, int]:
    need(window, offset + _CHUNK_HEADER, THE_WAVE)
    name, size = struct.unpack_from(f"{order}4sI", window.view, offset)
    return name, size


def _is_chunk(window: Window, offset: int, order: str, end: int) -> bool:
    if offset + _CHUNK_HEADER > end:
        return False
    name, size = _chunk_at(window, offset, order)
    return bool(_CHUNK_NAME.match(name)) and offset + _CHUNK_HEADER + size <= end


def layout(window: Window) -> Pcm | Compressed:
    """Needs the chunks before the samples, and the end of the input if the lengths are placeholders."""
    view = window.view
    order = ">" if bytes(view[:4]) == RIFX.prefix else "<"
    _, riff_size = _chunk_at(window, 0, order)
    coding, offset = None, 12
    while True:
        name, size = _chunk_at(window, offset, order)
        offset += _CHUNK_HEADER
        if name == b"data":
            break
        if not _CHUNK_NAME.match(name):
            raise _damaged("it has no data chunk")
        need_more(window, offset + size + _CHUNK_HEADER, THE_WAVE)
        if name == b"fmt ":
            coding = _format(view[offset : offset + size], order)
        # Some writers leave out the pad byte after a chunk of odd size. No name begins with NUL.
        offset += size + (size % 2 and not view[offset + size])
    if coding is None:
        raise _damaged("it has no format chunk before its samples")

    frame = coding.channels * coding.width if isinstance(coding, Pcm) else 1
    riff_end = 0 if riff_size in _UNKNOWN_RIFF_SIZES else _CHUNK_HEADER + riff_size
    if not size and riff_end and (_is_chunk(window, offset, order, riff_end) or not window.alone):
        raise no_samples()
    # sox rescales a placeholder that it reads, so in a program's output any excess may be one.
    overstated = window.piped and window.left is not None and offset + size > window.left
    if not size or overstated or _is_placeholder(size, frame):
        length = streamed_length(window, offset, frame)
        size = length - offset
    else:
        length = _stated_length(window, offset + size, size % 2, riff_end, order)
    if size < frame:
        raise no_samples()
    if isinstance(coding, Compressed):
        return coding._replace(size=length, length=length)
    return coding._replace(samples=size // frame, start=offset, length=length)


def _stated_length(window: Window, data_end: int, pad: int, riff_end: int, order: str) -> int:
    """The RIFF size includes the chunks after the samples. An excess too small for a chunk is ignored."""
    chunks = data_end + pad
    if window.alone and window.left is not None:  # A file that has all its samples is good enough.
        return max(data_end, min(riff_end, window.left))
    if riff_end <= chunks + _CHUNK_HEADER:
        return chunks if riff_end == chunks else data_end
    # In an archive, a size that is too large would swallow the next entries.
    in_sight = not window.alone and chunks + _CHUNK_HEADER <= len(window.view)
    if in_sight and not any(_is_chunk(window, offset, order, riff_end) for offset in (chunks, data_end)):
        raise _damaged("its RIFF size reaches past its chunks")
    return riff_end


def encode(value: Packed) -> list[Buffer]:
    """16-bit PCM behind the canonical 44-byte header. Floats are clipped, and cut toward zero."""
    rate, frame = sample_rate(value), 2 * value.cols
    size = value.rows * frame
    if not size or not rate:
        raise BadValueError("cannot store a wave with no samples, or with a sample rate of 0")
    if frame > 0xFFFF or max(rate * frame, size + 36) >= 0xFFFFFFFF or _is_placeholder(size, frame):
        raise BadValueError(
            f"a WAV header cannot hold {value.rows:,} samples of {value.cols:,} channels at {rate:,} Hz"
        )
    data = memoryview(value.data)[SAMPLE_RATE.size :]
    if value.encoding == E.AUDIO_FLOAT32:
        samples = np.frombuffer(data, "<f4")
        if not np.isfinite(samples).all():
            raise BadValueError("cannot store a wave that has NaN or infinity among its samples")
        data = flat(samples.clip(-32768, 32767).astype("<i2"))
    fields = (16, 1, value.cols, rate, rate * frame, frame, 16)
    return [_CANONICAL_HEADER.pack(b"RIFF", size + 36, b"WAVEfmt ", *fields, b"data", size), data]
