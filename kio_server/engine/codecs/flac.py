"""FLAC, and the other formats that need libsndfile. Each function takes one whole file."""

from __future__ import annotations

import hashlib
import io
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client._batch import Packed
from kio_client._errors import DataError, LimitError
from kio_server.engine.codecs.binary import flat
from kio_server.engine.codecs.encodings import audio
from kio_server.engine.codecs.pcm import FULL_SCALE, from_int32, no_samples

STREAM_INFO_END = 42
OTHER_FORMATS = re.compile(rb"OggS|FORM|RF64|riff|caff|\.snd")
"""Ogg, AIFF, RF64, Wave64, CAF and AU. A server is better without libsndfile's many rarer parsers."""

_BLOCK = 1 << 20


class StreamInfo(NamedTuple):
    rate: int
    samples: int
    """0 if the encoder wrote to a pipe."""
    channels: int
    bits: int
    md5: bytes
    """Of the samples; all NULs if the encoder wrote to a pipe."""

    @property
    def width(self) -> int:
        return (self.bits + 7) // 8


def stream_info(view: memoryview) -> StreamInfo:
    word = int.from_bytes(view[18:26], "big")
    if not word >> 44:
        raise DataError("the FLAC header is damaged: it has no sample rate")
    channels, bits = (word >> 41 & 7) + 1, (word >> 36 & 31) + 1
    return StreamInfo(word >> 44, word & (1 << 36) - 1, channels, bits, bytes(view[26:STREAM_INFO_END]))


def decode(view: memoryview, limit: int) -> Packed:
    """Raises DataError if the file is cut or damaged, and LimitError if it expands past `limit` bytes."""
    info = stream_info(view)
    dtype = np.dtype(np.int16 if info.bits == 16 else np.int32)
    _check_size(info.samples * info.channels * dtype.itemsize, limit)
    rate, samples = _read(view, dtype, limit)
    if info.samples not in (0, len(samples)):
        raise DataError(
            f"the FLAC file has {len(samples):,} of its {info.samples:,} samples. Was the copy interrupted?"
        )
    if any(info.md5) and info.md5 != _md5(samples, info):
        raise DataError("the FLAC file is damaged: its samples do not match its checksum")
    return audio(rate, samples if info.bits == 16 else from_int32(samples))


def decode_other(view: memoryview, limit: int) -> Packed:
    rate, samples = _read(view, np.dtype(np.float32), limit)
    with np.errstate(over="ignore", invalid="ignore"):
        return audio(rate, samples * FULL_SCALE)


def _md5(samples: NDArray[Any], info: StreamInfo) -> bytes:
    """libsndfile moves samples to the top of their type; the checksum has them in the fewest bytes."""
    if info.bits != 16:
        words = (samples >> 32 - info.bits).astype("<i4").reshape(-1, 1)
        samples = words.view(np.uint8)[:, : info.width]
    return hashlib.md5(flat(samples), usedforsecurity=False).digest()


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(f"the audio expands to more than the limit of {limit:,} bytes for one entry")


class _Memory(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        # A damaged size can send libsndfile anywhere, and an exception in its callback is only printed.
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return -1


def _read(view: memoryview, dtype: np.dtype[Any], limit: int) -> tuple[int, NDArray[Any]]:
    """Reads in blocks, so that memory follows the samples that are there and not what the header claims."""
    import soundfile

    class Stream(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            # Or soundfile seeks after each read, which fails at the end of a FLAC of unknown length.
            return False

    blocks, size = [], 0
    try:
        with Stream(_Memory(view)) as stream:
            while len(block := stream.read(_BLOCK // stream.channels, dtype.name, always_2d=True)):
                blocks.append(block)
                size += block.nbytes
                _check_size(size, limit)
            rate = stream.samplerate
    except soundfile.SoundFileError:
        raise DataError("the compressed audio is cut or damaged. Was the copy interrupted?") from None
    if not blocks:
        raise no_samples()
    return rate, np.concatenate(blocks)
