"""The formats of audio files, as their first bytes show them. A file's name plays no part."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from kio_client.core.batch import Buffer
from kio_client.core.errors import DataError, KioError, LimitError

OPENING_BYTES = 32
"""How many bytes tell the formats apart."""
FULL_SCALE = 32768
"""Kaldi keeps samples of every width on the scale of int16."""


class FileBytes(Protocol):
    """A file that gives slices of itself: a memoryview, or something that reads each slice on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Buffer: ...


class AudioFormat(NamedTuple):
    name: str
    opening: bytes
    """A pattern for the first bytes."""
    demuxer: str = ""
    """FFmpeg's name for a format that PyAV reads."""


WAV = AudioFormat("WAV", rb"RIF[FX]....WAVE")
SPHERE = AudioFormat("SPHERE", rb"NIST_1A\n", "nistsphere")
FLAC = AudioFormat("FLAC", rb"fLaC[\0\x80]\0\0\x22")
MP3 = AudioFormat("MP3", rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
OGG = AudioFormat("Ogg", rb"OggS\0")
RF64 = AudioFormat("RF64", rb"RF64....WAVEds64")
WAVE64 = AudioFormat("Wave64", rb"riff\x2e\x91\xcf\x11")
AIFF = AudioFormat("AIFF", rb"FORM....AIF[FC]")
CAF = AudioFormat("CAF", rb"caff\0\x01")
AU = AudioFormat("AU", rb"\.snd\0")
M4A = AudioFormat("M4A", rb"\0...ftyp", "mov")
WEBM = AudioFormat("WebM", rb"\x1a\x45\xdf\xa3", "matroska")
SHORTEN = AudioFormat("shorten", rb"ajkg[\0-\x03]", "shn")

SNDFILE_FORMATS = (WAV, FLAC, MP3, OGG, RF64, WAVE64, AIFF, CAF, AU)
"""What libsndfile is given. Its rarer parsers are kept from untrusted input."""
UNSUPPORTED = (
    AudioFormat("Ogg Speex", rb"OggS\0.{23}Spee"),
    AudioFormat("Ogg FLAC", rb"OggS\0.{23}\x7fFLA"),
    AudioFormat("raw AAC", rb"\xff[\xf0\xf1\xf8\xf9]"),
    AudioFormat("MP2", rb"\xff[\xf4\xf5\xfc\xfd]"),
    AudioFormat("AMR", rb"#!AMR"),
    AudioFormat("SILK", rb"\x02?#!SILK"),
    AudioFormat("WMA", rb"\x30\x26\xb2\x75\x8e\x66"),
    AudioFormat("WavPack", rb"wvpk...\0"),
    AudioFormat("Monkey's Audio", rb"MAC .\x0f"),
    AudioFormat("AVI", rb"RIFF....AVI "),
    AudioFormat("FLV", rb"FLV\x01"),
    AudioFormat("VOC", rb"Creative Voice File"),
)

_FORMATS = (*UNSUPPORTED, *SNDFILE_FORMATS, SPHERE, M4A, WEBM, SHORTEN)
_ANY = re.compile(b"|".join(b"(%s)" % each.opening for each in _FORMATS), re.DOTALL)
_ID3 = re.compile(rb"ID3[\x02-\x04]\0(.)([\0-\x7f]{4})", re.DOTALL)
_ID3_HEADER = 10
_ID3_HAS_FOOTER = 0x10


def format_of(file: FileBytes) -> AudioFormat | None:
    """The format of a file that has no tag in front, or None if it is not audio."""
    match = _ANY.match(file[:OPENING_BYTES])
    return _FORMATS[match.lastindex - 1] if match and match.lastindex else None


def tag_length(opening: Buffer) -> int:
    """The length of the ID3v2 tag that these bytes begin with, or 0."""
    if not (match := _ID3.match(opening)):
        return 0
    size = sum(byte << shift for byte, shift in zip(match[2], (21, 14, 7, 0), strict=True))
    return size + _ID3_HEADER * (2 if match[1][0] & _ID3_HAS_FOOTER else 1)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(
            f"the audio expands to more than the limit of {limit:,} bytes for one entry "
            "(on a server, --max-entry-bytes)"
        )


def damaged() -> DataError:
    return DataError("the compressed audio is cut or damaged. Was the copy interrupted?")


@contextmanager
def as_file(file: FileBytes, size: int) -> Iterator[io.BufferedReader]:
    """A file object for a decoder, with zeros after the file's bytes up to `size`.

    A decoder's callbacks cannot raise, so the error of a failed read is raised when the block ends.
    """
    raw = _RawFile(file, size)
    try:
        yield io.BufferedReader(raw)
    finally:
        if raw.failure:
            raise raw.failure from None


class _RawFile(io.RawIOBase):
    def __init__(self, file: FileBytes, size: int) -> None:
        self.failure: KioError | None = None
        self._file = file
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = min(max(offset + (0, self._position, self._size)[whence], 0), self._size)
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = min(len(buffer), self._size - self._position)
        try:
            data = self._file[self._position : self._position + count] or bytes(count)
        except KioError as error:
            self.failure, data = error, b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
