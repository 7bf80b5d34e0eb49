"""The frames of an MP3 file. Only a Xing header counts them, and a decoder stops quietly where they stop."""

from __future__ import annotations

import re
import struct

from kio_client.core.errors import DataError
from kio_client.values.audio_formats import FileBytes, tag_length

RESERVOIR_SAMPLES = 26 * 576
"""How far back a frame may keep its bits, at the lowest bit rate."""

_MPEG1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_VERSIONS = {
    # The second byte of a Layer III header, less its CRC bit: (samples in a frame, kbit/s, sample rates)
    0xFA: (1152, _MPEG1_KILOBITS, (44100, 48000, 32000)),
    0xF2: (576, _MPEG2_KILOBITS, (22050, 24000, 16000)),
    0xE2: (576, _MPEG2_KILOBITS, (11025, 12000, 8000)),
}
_FRAME_BYTES = {
    bytes([0xFF, version | crc, bitrate << 4 | rate << 2 | padding << 1 | private]): (
        samples * kilobits * 125 // hertz + padding
    )
    for version, (samples, bitrates, rates) in _VERSIONS.items()
    for bitrate, kilobits in enumerate(bitrates, 1)
    for rate, hertz in enumerate(rates)
    for crc in (0, 1)
    for padding in (0, 1)
    for private in (0, 1)
}
"""The length of a frame, by its first three bytes."""

_XING = re.compile(rb".{4}..\0{7,32}(?:Xing|Info)", re.DOTALL)
_XING_FIELDS = struct.Struct(">III")
_HAS_FRAMES, _HAS_BYTES = 1, 2
_TRAILER = re.compile(rb"TAG|APETAGEX|LYRICSBEGIN|\0*\Z")
_ID3V1_BYTES = 128
_READ_BYTES = 1 << 16


def uncounted_samples(file: FileBytes) -> int | None:
    """The samples of a file that has no count of its own, or None if it has one. Raises if it is cut."""
    opening = bytes(file[:64]).ljust(64, b"\0")
    xing = _XING.match(opening)
    flags, stated_frames, stated_bytes = _XING_FIELDS.unpack_from(opening, xing.end()) if xing else (0, 0, 0)
    is_counted = flags & _HAS_FRAMES and stated_frames
    if is_counted and flags & _HAS_BYTES and len(file) in (stated_bytes, stated_bytes + _ID3V1_BYTES):
        return None
    frames = _count_frames(file) - bool(xing)
    if not is_counted:
        return frames * _VERSIONS[opening[1] & 0xFE][0]
    if frames != stated_frames:
        question = "Was the copy interrupted?" if frames < stated_frames else "Were several files joined?"
        raise DataError(
            f"the MP3 file has {frames:,} frames, but its header says {stated_frames:,}. {question}"
        )
    return None


def _count_frames(file: FileBytes) -> int:
    frames = offset = 0
    while offset < len(file):
        piece, at = bytes(file[offset : offset + _READ_BYTES]), 0
        while size := _FRAME_BYTES.get(piece[at : at + 3]):
            frames += 1
            at += size
        if not (step := at or tag_length(piece)):
            if _TRAILER.match(piece):
                break
            raise DataError(f"the MP3 file is cut or damaged after {frames:,} frames")
        offset += step
    if offset > len(file):
        raise DataError("the MP3 file ends inside a frame. Was the copy interrupted?")
    return frames
