"""NIST SPHERE files: a text header of `name -type value` lines, and then the samples."""

from __future__ import annotations

import re

from kio_client.core.errors import DataError
from kio_client.values.audio_formats import SPHERE
from kio_client.values.sndfile import Sound
from kio_server.engine.codecs.audio.compressed import Compressed
from kio_server.engine.codecs.audio.pcm import THE_WAVE, WIDTHS, Coding, Pcm, no_samples, streamed_length
from kio_server.engine.codecs.base import Window
from kio_server.engine.codecs.binary import need

_OPENING = re.compile(rb"NIST_1A\n *(\d{1,7})\n")
_FIELD = re.compile(rb"^(\w+) -(?:i|r|s\d+) ([^\r\n]*)", re.MULTILINE)
_WHOLE = re.compile(rb"(\d{1,18})(?:\.0*)?")
_CODINGS: dict[bytes, Coding] = {b"pcm": "signed", b"ulaw": "mu-law", b"mu-law": "mu-law", b"alaw": "a-law"}
_BIG_ENDIAN = {b"01": False, b"012": False, b"0123": False, b"10": True, b"210": True, b"3210": True}


def layout(window: Window) -> Pcm | Compressed:
    opening = _OPENING.match(window.view)
    if not opening:
        raise DataError("the SPHERE header is damaged: it does not give its own size")
    start = int(opening[1])
    need(window, start, THE_WAVE)
    header = bytes(window.view[:start]).partition(b"\nend_head")[0]
    fields = {name.decode(): value.strip() for name, value in _FIELD.findall(header)}

    def number(name: str, least: int, most: int) -> int:
        match = _WHOLE.fullmatch(fields.get(name, b""))
        if not match or not least <= int(match[1]) <= most:
            raise DataError(f"the SPHERE header is damaged: it has no usable {name}")
        return int(match[1])

    rate, channels = number("sample_rate", 1, 2**32 - 1), number("channel_count", 1, 0xFFFF)
    width, coding_name = number("sample_n_bytes", 1, 4), fields.get("sample_coding", b"pcm")
    if coding_name.startswith(b"pcm,embedded-shorten") and width == 2 and window.alone:
        length = streamed_length(window, start, 1)
        sound = Sound(rate, number("sample_count", 1, 2**62), channels, True, width)
        return Compressed(SPHERE, 0, length, length, sound)
    coding = _CODINGS.get(coding_name)
    big_endian = _BIG_ENDIAN.get(fields.get("sample_byte_format", b"")) if width > 1 else False
    if coding is None or width not in WIDTHS[coding] or big_endian is None:
        raise DataError(
            "the SPHERE file has a coding that kio does not read, such as µ-law with shorten. "
            "Read it through `sph2pipe -f wav FILE |`"
        )
    frame = channels * width
    if "sample_count" in fields:
        length = start + number("sample_count", 0, 2**62) * frame
    else:
        length = streamed_length(window, start, frame)
    if length - start < frame:
        raise no_samples()
    return Pcm(rate, (length - start) // frame, channels, coding, width, big_endian, start, length)
