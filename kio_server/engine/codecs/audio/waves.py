"""Waves and their headers alone: WAV, SPHERE and FLAC, bare or inside kaldiio's AUDIO entry."""

from __future__ import annotations

from typing import NamedTuple

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError
from kio_client.core.packed_layouts import AUDIO_INFO
from kio_server.engine.codecs.audio import flac, sphere, wav
from kio_server.engine.codecs.audio.pcm import THE_WAVE, Pcm
from kio_server.engine.codecs.base import Codec, Head, Incomplete, Window
from kio_server.engine.codecs.binary import need, wrapped
from kio_server.engine.codecs.encodings import sample_rate
from kio_server.engine.codecs.markers import AUDIO, FLAC, SPHERE, marker_in, marker_of, mismatch, misread
from kio_server.engine.codecs.ranges import Bounds


class Compressed(NamedTuple):
    """A file that lies from `start` to the end of its object."""

    start: int
    length: int
    info: flac.StreamInfo | None
    """None for formats other than FLAC."""

    def decode(self, window: Window) -> Packed:
        need(window, self.length, THE_WAVE)
        view = window.view[self.start : self.length]
        return (flac.decode if self.info else flac.decode_other)(view, window.limit)


def _file(window: Window) -> Pcm | Compressed:
    if wav.OPENING.match(window.view):
        return wav.layout(window)
    marker = marker_of(window)
    if marker is SPHERE:
        return sphere.layout(window)
    if marker is not FLAC:
        raise mismatch(marker, "wave") if marker else misread("neither WAV, FLAC nor SPHERE", "wave")
    if not window.alone:
        raise DataError(
            "a FLAC file does not say where it ends, so it cannot be an entry of an archive. "
            "List it in an scp as a file of its own"
        )
    need(window, flac.STREAM_INFO_END, THE_WAVE)
    if window.left is None:
        raise Incomplete(len(window.view) + 1, THE_WAVE)
    return Compressed(0, window.left, flac.stream_info(window.view))


def wave_layout(window: Window) -> Pcm | Compressed:
    """From a wave's header, where its samples lie, so that a part can be read alone."""
    if marker_of(window) is not AUDIO:
        return _file(window)
    start, length = wrapped(window, len(AUDIO.prefix), THE_WAVE)
    inner = Window(window.view[start:length], length - start, True, window.limit)
    if flac.OTHER_FORMATS.match(inner.view):
        return Compressed(start, length, None)
    need(window, min(start + 4, length), THE_WAVE)
    cut = DataError("the audio file inside the entry is cut short")
    try:
        file = _file(inner)
    except Incomplete as incomplete:
        needed = start + incomplete.needed
        raise (Incomplete(needed, THE_WAVE) if needed <= length else cut) from None
    if start + file.length > length:
        raise cut
    return file._replace(start=start + file.start, length=length)


def is_wave(view: memoryview) -> bool:
    """Whether a file that begins so is audio."""
    marker = marker_in(view)
    return marker.kind == "wave" if marker else bool(wav.OPENING.match(view))


def _describe(window: Window) -> tuple[Head, bytes]:
    """A wave's head and its AUDIO_INFO. Only a compressed file that does not give its length is decoded."""
    file = wave_layout(window)
    if isinstance(file, Pcm):
        head = Head(file.encoding, file.samples, file.channels, file.length)
        return head, AUDIO_INFO.pack(file.rate, file.width, file.big_endian)
    info = file.info
    if info and info.samples:
        encoding = E.AUDIO_INT16 if info.bits == 16 else E.AUDIO_FLOAT32
        head = Head(encoding, info.samples, info.channels, file.length)
        return head, AUDIO_INFO.pack(info.rate, info.width, 0)
    value = file.decode(window)
    head = Head(value.encoding, value.rows, value.cols, file.length)
    return head, AUDIO_INFO.pack(sample_rate(value), info.width if info else 4, 0)


class WaveCodec(Codec):
    """`Head.start` is never set, because packed audio begins with its rate. See `wave_layout`."""

    def decode(self, window: Window) -> tuple[Packed, int]:
        file = wave_layout(window)
        if not isinstance(file, Pcm):
            return file.decode(window), file.length
        need(window, file.length, THE_WAVE)
        bounds = Bounds.whole(file.samples, file.channels)
        start, stop = file.span(bounds)
        return file.value(window.view[start:stop], bounds), file.length

    def measure(self, window: Window) -> Head:
        return _describe(window)[0]

    def _binary(self, value: Packed) -> list[Buffer]:
        return wav.encode(value)


class WaveInfoCodec(Codec):
    def decode(self, window: Window) -> tuple[Packed, int]:
        head, info = _describe(window)
        return Packed(E.AUDIO_INFO, head.rows, head.cols, info), head.length
