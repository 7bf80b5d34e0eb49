"""The length of a shorten file, from the WAV header that it keeps. FFmpeg does not notice a cut one."""

from __future__ import annotations

import struct

from kio_client.values.audio_formats import FileBytes
from kio_client.values.sndfile import Sound

_BITS_START, _HEADER_BYTES = 5, 1024
_VERBATIM = 9
_CANONICAL_WAV = struct.Struct("<4s18xHI6xH4sI")


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._bits = "".join(f"{byte:08b}" for byte in data)
        self._position = 0

    def rice(self, width: int) -> int:
        """Zeros that count the high part, a one, and `width` low bits. Raises ValueError at the end."""
        start, one = self._position, self._bits.index("1", self._position)
        self._position = one + 1 + width
        return (one - start) << width | int("0" + self._bits[one + 1 : self._position], 2)


def stated_sound(file: FileBytes) -> Sound | None:
    """None unless the file begins with the usual header of a 16-bit WAV."""
    bits = _Bits(bytes(file[_BITS_START:_HEADER_BYTES]))
    try:
        for _ in range(6):  # the sample type, the channels, the block size and three more settings
            bits.rice(bits.rice(2))
        header = bytes(bits.rice(8) for _ in range(bits.rice(5))) if bits.rice(2) == _VERBATIM else b""
        riff, channels, rate, sample_bits, chunk, size = _CANONICAL_WAV.unpack(header)
    except (ValueError, struct.error):
        return None
    if (riff, sample_bits, chunk) != (b"RIFF", 16, b"data") or not (rate and 0 < 2 * channels <= size):
        return None
    return Sound(rate, size // (2 * channels), channels, True, 2)
