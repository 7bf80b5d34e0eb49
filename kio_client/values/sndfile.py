"""Decodes audio files with libsndfile. Samples are int16 or float32 on the int16 scale, a sample to a row."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.errors import DataError
from kio_client.values.audio_formats import (
    FULL_SCALE,
    MP3,
    SNDFILE_FORMATS,
    FileBytes,
    as_file,
    damaged,
    format_of,
)

_INT16_SUBTYPES = ("PCM_16", "IMA_ADPCM", "MS_ADPCM", "GSM610")
_WIDTHS = {"PCM_S8": 1, "PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_24": 3, "DOUBLE": 8}
_BLOCK_SAMPLES = 1 << 16
_MP3_MOST_BYTES_A_SAMPLE = 3
_UNSUPPORTED_ENCODING = (3, 4, 18)
"""libsndfile's codes for a malformed file, an unsupported encoding and an unimplemented format."""


class Sound(NamedTuple):
    """What a file holds."""

    rate: int
    samples: int
    channels: int
    is_int16: bool
    """Whether it is decoded to int16, rather than to float32."""
    width: int
    """The bytes of one sample: as stored if the format is lossless, and otherwise as decoded."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int16 if self.is_int16 else np.float32)

    def nbytes(self, samples: int) -> int:
        """The size of this many samples of every channel, once they are decoded."""
        return samples * self.channels * (2 if self.is_int16 else 4)


def describe(file: FileBytes) -> Sound:
    """What the headers say. For an MP3 with no Xing header, the count of samples is only an estimate."""
    with _opened(file, len(file)) as stream:
        is_int16 = stream.subtype in _INT16_SUBTYPES
        width = _WIDTHS.get(stream.subtype, 2 if is_int16 else 4)
        return Sound(stream.samplerate, stream.frames, stream.channels, is_int16, width)


def read(file: FileBytes, sound: Sound, start: int, stop: int, landing: int = 0) -> NDArray[Any]:
    """Samples `start` up to `stop`, in one call from a new decoder, so that a lossy decode is repeatable.

    It seeks to sample `landing` if the format allows, and decodes from there. Raises DataError if the file
    does not give all the samples.
    """
    size = len(file)
    if format_of(file) is MP3 and describe(file).samples < stop:
        # libsndfile stops at a length that it estimates from the first frame and the size of the file.
        size += sound.samples * _MP3_MOST_BYTES_A_SAMPLE
    with _opened(file, size) as stream:
        if (stream.samplerate, stream.channels) != (sound.rate, sound.channels):
            raise damaged()
        position = stream.seek(landing) if landing and stream.can_seek() else 0
        for skipped in range(position, start, _BLOCK_SAMPLES):
            stream.read(min(_BLOCK_SAMPLES, start - skipped), sound.dtype.name)
        samples = _read(stream, stop - start, sound.dtype)
        # The Ogg readers pass over a page whose checksum is wrong, and only make a note of it.
        if len(samples) < stop - start or (stream.format == "OGG" and "hole" in stream.extra_info):
            raise damaged()
        return samples


def blocks(file: FileBytes, dtype: np.dtype[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """The sample rate and the samples, block by block, of a file whose header does not count them."""
    with _opened(file, len(file)) as stream:
        while len(block := _read(stream, _BLOCK_SAMPLES // stream.channels, dtype)):
            yield stream.samplerate, block


def _read(stream: Any, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    samples: NDArray[Any] = stream.read(count, dtype.name, always_2d=True)
    if dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            samples *= FULL_SCALE
    return samples


@contextmanager
def _opened(file: FileBytes, size: int) -> Iterator[Any]:
    import soundfile

    if (found := format_of(file)) not in SNDFILE_FORMATS or found is None:
        raise damaged()
    try:
        with as_file(file, size) as opened, _sound_file_class()(opened) as stream:
            yield stream
    except soundfile.SoundFileError as error:
        if getattr(error, "code", 0) in _UNSUPPORTED_ENCODING:
            cause = f"the {found.name} file is damaged, or has a codec that kio does not read"
            raise DataError(cause) from None
        raise damaged() from None


@cache
def _sound_file_class() -> Any:
    import soundfile

    class ForwardSoundFile(soundfile.SoundFile):  # type: ignore[misc]
        can_seek = soundfile.SoundFile.seekable

        def seekable(self) -> bool:
            # Otherwise soundfile seeks after each read, which is slow, and fails at the end of some files.
            return False

    return ForwardSoundFile
