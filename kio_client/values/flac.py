"""FLAC files: their header, and all their samples."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client import kernels
from kio_client.core.errors import DataError
from kio_client.kernels import dispatch
from kio_client.values import sndfile
from kio_client.values.audio_formats import FileBytes, damaged
from kio_client.values.sndfile import Sound

STREAM_INFO_END = 42
_KERNEL_BITS = 24
"""The kernel decodes every undamaged file whose samples have at most this many bits."""


class StreamInfo(NamedTuple):
    sound: Sound
    """Its count of samples is 0 if the encoder wrote to a pipe."""
    bits: int
    md5: bytes
    """Of the samples; all NULs if the encoder wrote to a pipe."""
    block: int
    """The most samples in one frame."""

    def check(self, samples: NDArray[Any]) -> None:
        """Raises DataError unless all of the file's samples match its MD5."""
        if not any(self.md5):
            return
        if self.bits != 16:  # The checksum is of the stored integers, each in the fewest bytes.
            words = (samples * 2.0 ** (self.bits - 16)).astype("<i4").reshape(-1, 1)
            samples = words.view(np.uint8)[:, : self.sound.width]
        if self.md5 != hashlib.md5(np.ascontiguousarray(samples).data, usedforsecurity=False).digest():
            raise DataError("the FLAC file is damaged: its samples do not match its checksum")


def decode(file: memoryview, sound: Sound) -> NDArray[Any]:
    """Raises DataError if the file is cut or damaged, or does not hold `sound`."""
    info = stream_info(file)
    if info.sound[:4] != sound[:4]:
        raise damaged()
    samples = np.empty((sound.samples, sound.channels), sound.dtype)
    if kernels.decode_flac(file, samples):
        return samples
    # libFLAC puts silence in place of a missing frame, and may not say so. Only the MD5 would show that.
    if dispatch.compiled and info.bits <= _KERNEL_BITS and not any(info.md5):
        raise damaged()
    samples = sndfile.read(file, sound, 0, sound.samples)
    info.check(samples)
    return samples


def stream_info(file: FileBytes) -> StreamInfo:
    header = bytes(file[:STREAM_INFO_END])
    word = int.from_bytes(header[18:26], "big")
    if not word >> 44:
        raise DataError("the FLAC header is damaged: it has no sample rate")
    channels, bits = (word >> 41 & 7) + 1, (word >> 36 & 31) + 1
    sound = Sound(word >> 44, word & (1 << 36) - 1, channels, bits == 16, (bits + 7) // 8)
    return StreamInfo(sound, bits, header[26:], int.from_bytes(header[10:12], "big"))
