"""FLAC, and the other formats that need libsndfile. Each function takes one file."""

from __future__ import annotations

import hashlib
import io
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Packed
from kio_client.core.errors import DataError, LimitError
from kio_server.engine import memory
from kio_server.engine.codecs.audio.pcm import FULL_SCALE, from_int32, no_samples
from kio_server.engine.codecs.binary import flat
from kio_server.engine.codecs.encodings import audio
from kio_server.engine.codecs.ranges import Bounds

STREAM_INFO_END = 42
OTHER_FORMATS = re.compile(rb"OggS|FORM|RF64|riff|caff|\.snd")
"""Ogg, AIFF, RF64, Wave64, CAF and AU. libsndfile's rarer parsers are kept from untrusted input."""

_BLOCK = 1 << 20


class StreamInfo(NamedTuple):
    rate: int
    samples: int
    """0 if the encoder wrote to a pipe."""
    channels: int
    bits: int
    md5: bytes
    """Of the samples; all NULs if the encoder wrote to a pipe."""
    block: int
    """The most samples in one frame."""

    @property
    def width(self) -> int:
        return (self.bits + 7) // 8

    @property
    def dtype(self) -> np.dtype[Any]:
        """What libsndfile is asked for."""
        return np.dtype(np.int16 if self.bits == 16 else np.int32)

    def packed(self, samples: NDArray[Any]) -> Packed:
        return audio(self.rate, samples if self.bits == 16 else from_int32(samples))


def stream_info(view: memoryview) -> StreamInfo:
    word = int.from_bytes(view[18:26], "big")
    if not word >> 44:
        raise DataError("the FLAC header is damaged: it has no sample rate")
    channels, bits = (word >> 41 & 7) + 1, (word >> 36 & 31) + 1
    md5, block = bytes(view[26:STREAM_INFO_END]), int.from_bytes(view[10:12], "big")
    return StreamInfo(word >> 44, word & (1 << 36) - 1, channels, bits, md5, block)


def decode(view: memoryview, limit: int) -> Packed:
    """Raises DataError if the file is cut or damaged, and LimitError if it expands past `limit` bytes."""
    info = stream_info(view)
    _check_size(info.samples * info.channels * info.dtype.itemsize, limit)
    _, samples = _read(_Memory(view), info.dtype, limit)
    if info.samples not in (0, len(samples)):
        raise DataError(
            f"the FLAC file has {len(samples):,} of its {info.samples:,} samples. Was the copy interrupted?"
        )
    if any(info.md5) and info.md5 != _md5(samples, info):
        raise DataError("the FLAC file is damaged: its samples do not match its checksum")
    return info.packed(samples)


def decode_part(file: io.IOBase, info: StreamInfo, bounds: Bounds, limit: int) -> Packed:
    """A block of the samples, verified by the checksums of its frames. Raises as `decode` does."""
    if not bounds.rows:
        return info.packed(np.empty((0, bounds.cols), info.dtype))
    # libFLAC reports no damage in the frame that a seek lands on, so that must not be a wanted one.
    first = max(bounds.row_start - info.block, 0)
    _, samples = _read(file, info.dtype, limit, first, bounds.row_stop - first)
    if first + len(samples) < bounds.row_stop:
        raise _damaged()
    return info.packed(samples[bounds.row_start - first :, bounds.col_start : bounds.col_stop])


def decode_other(view: memoryview, limit: int) -> Packed:
    rate, samples = _read(_Memory(view), np.dtype(np.float32), limit)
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
        raise LimitError(
            f"the audio expands to more than the limit of {limit:,} bytes for one entry "
            "(on a server, --max-entry-bytes)"
        )
    memory.reserve(size)


def _damaged() -> DataError:
    return DataError("the compressed audio is cut or damaged. Was the copy interrupted?")


class _Memory(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        # A damaged size can send libsndfile anywhere, and an exception in its callback is only printed.
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return -1


def _read(
    file: io.IOBase, dtype: np.dtype[Any], limit: int, first: int = 0, most: int = 1 << 62
) -> tuple[int, NDArray[Any]]:
    """Reads in blocks, so that memory follows the samples that are there and not what the header claims."""
    import soundfile

    class Unseekable(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            # Otherwise soundfile seeks after each read, which fails at the end of a FLAC of unknown length.
            return False

    blocks, size = [], 0
    try:
        with Unseekable(file) as stream:
            if first:
                stream.seek(first)
            while len(block := stream.read(min(_BLOCK // stream.channels, most), dtype.name, always_2d=True)):
                blocks.append(block)
                most -= len(block)
                size += block.nbytes
                _check_size(size, limit)
            rate = stream.samplerate
    except soundfile.SoundFileError:
        raise _damaged() from None
    if not blocks:
        raise _damaged() if first else no_samples()
    return rate, np.concatenate(blocks)
