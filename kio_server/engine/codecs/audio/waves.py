"""Waves and their headers alone: audio files, bare or inside kaldiio's AUDIO entry."""

from __future__ import annotations

import re

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError
from kio_client.core.packed_layouts import AUDIO_INFO
from kio_client.values import audio_formats as formats
from kio_client.values import flac
from kio_client.values.audio import packed_file, stored_file
from kio_client.values.audio_formats import OPENING_BYTES, format_of, tag_length
from kio_client.values.sndfile import Sound
from kio_server.engine.codecs import kernels
from kio_server.engine.codecs.audio import sphere, wav
from kio_server.engine.codecs.audio.compressed import Compressed, CompressedFile
from kio_server.engine.codecs.audio.pcm import THE_WAVE, Pcm
from kio_server.engine.codecs.base import Codec, Head, Incomplete, Window, malformed
from kio_server.engine.codecs.binary import need, need_more, wrapped
from kio_server.engine.codecs.markers import AUDIO, marker_in, marker_of, mismatch, misread
from kio_server.engine.codecs.ranges import Bounds

_PADDING = re.compile(rb"\0*")


def is_wave(view: memoryview) -> bool:
    """Whether a file that begins so is audio."""
    marker = marker_in(view)
    return marker.kind == "wave" if marker else bool(format_of(view) or tag_length(view))


def need_opening(window: Window, start: int = 0) -> None:
    """Raises Incomplete unless the window shows the format of a file that starts here."""
    if not window.final:
        need_more(window, min(start + OPENING_BYTES, window.left or start + OPENING_BYTES), THE_WAVE)


def wave_layout(window: Window) -> Pcm | Compressed:
    """From a wave's header, where its samples lie, so that a part can be read alone."""
    if window.left and (scanned := kernels.scan_audio(window.view, window.left, window.alone)):
        is_flac, rate, samples, channels, bits, start, length = scanned
        if not is_flac:
            return Pcm(rate, samples, channels, "signed", bits // 8, False, start, length)
        sound = Sound(rate, samples, channels, bits == 16, (bits + 7) // 8)
        return Compressed(formats.FLAC, start, length - start, length, sound, window.piped and not start)
    if format_of(window.view) is formats.WAV:
        return wav.layout(window)
    if marker_of(window) is not AUDIO:
        return _file(window)
    start, length = wrapped(window, len(AUDIO.prefix), THE_WAVE)
    cut = DataError("the audio file inside the entry is cut short")
    try:
        file = _file(Window(window.view[start:length], length - start, True, window.limit))
    except Incomplete as incomplete:
        needed = start + incomplete.needed
        raise (Incomplete(needed, THE_WAVE) if needed <= length else cut) from None
    if start + file.length > length:
        raise cut
    return file._replace(start=start + file.start, length=length)


def wave_info(file: Pcm | Sound) -> Packed:
    big_endian = isinstance(file, Pcm) and file.big_endian
    return Packed(
        E.AUDIO_INFO, file.samples, file.channels, AUDIO_INFO.pack(file.rate, file.width, big_endian)
    )


def scan_wave_info(head: Buffer, left: int, alone: bool) -> Packed | None:
    """The wave_info of a whole wave that has a usual header. None for anything else."""
    if not (scanned := kernels.scan_audio(head, left, alone)):
        return None
    _, rate, samples, channels, bits, _, _ = scanned
    return Packed(E.AUDIO_INFO, samples, channels, AUDIO_INFO.pack(rate, (bits + 7) // 8, False))


def _file(window: Window) -> Pcm | Compressed:
    need_opening(window)
    start = _after_tags(window)
    format = format_of(window.view[start:])
    if format is formats.WAV and not start:
        return wav.layout(window)
    if format is formats.SPHERE and not start:
        return sphere.layout(window)
    if format is None or format in (formats.WAV, formats.SPHERE):
        marker = marker_of(window)
        raise mismatch(marker, "wave") if marker else misread("no audio format that kio knows", "wave")
    if format in formats.UNSUPPORTED:
        raise DataError(
            f"the file is {format.name}, which kio does not read. Convert it to FLAC, or list it as a pipe: "
            "ffmpeg -v error -i FILE -f wav - |"
        )
    if not window.alone:
        raise DataError(
            f"a bare {format.name} file cannot be an entry of an archive. "
            "List it in an scp as a file of its own"
        )
    if window.left is None:
        raise Incomplete(len(window.view) + 1, THE_WAVE)
    sound = None
    if format is formats.FLAC:
        need(window, start + flac.STREAM_INFO_END, THE_WAVE)
        stated = flac.stream_info(window.view[start:]).sound
        sound = stated if stated.samples else None
    return Compressed(format, start, window.left - start, window.left, sound, window.piped)


def _after_tags(window: Window) -> int:
    """Where a file starts, after any ID3v2 tags and the zeros that some taggers leave behind them."""
    start = 0
    while length := tag_length(window.view[start:]):
        need(window, start + length + 1, THE_WAVE)
        padding = _PADDING.match(window.view, start + length)
        assert padding
        start = padding.end()
        need_opening(window, start)
    return start


def _opened(layout: Compressed, window: Window) -> CompressedFile:
    need(window, layout.length, THE_WAVE)
    return CompressedFile(layout, window.view[layout.start : layout.start + layout.size], window.limit)


def _describe(window: Window) -> tuple[Packed, int]:
    """A wave's wave_info and the length of its object. Only a file that gives no length is decoded."""
    layout = wave_layout(window)
    if isinstance(layout, Pcm):
        return wave_info(layout), layout.length
    return wave_info(layout.sound or _opened(layout, window).sound), layout.length


def _wav_in_entry(window: Window, layout: Pcm) -> Packed | None:
    """A 16-bit WAV in an AUDIO entry travels as a file, since kaldiio scales it unlike a bare WAV.

    That lets `kio copy` warn of the difference, or keep the entry as it is.
    """
    if marker_in(window.view) is not AUDIO or layout.width != 2:
        return None
    start, length = wrapped(window, len(AUDIO.prefix), THE_WAVE)
    file = window.view[start:length]
    if format_of(file) is not formats.WAV or not _states_its_length(file):
        return None
    return packed_file(Sound(layout.rate, layout.samples, layout.channels, True, layout.width), file)


def _states_its_length(file: memoryview) -> bool:
    """A WAV from a pipe has a placeholder there, which the trainer's libsndfile may misjudge."""
    return int.from_bytes(file[4:8], "little") + 8 == len(file)


class WaveCodec(Codec):
    """`Head.start` is never set, because packed audio begins with its rate. See `wave_layout`."""

    def decode(self, window: Window) -> tuple[Packed, int]:
        layout = wave_layout(window)
        if not isinstance(layout, Pcm):
            return _opened(layout, window).whole(), layout.length
        need(window, layout.length, THE_WAVE)
        if entry := _wav_in_entry(window, layout):
            return entry, layout.length
        bounds = Bounds.whole(layout.samples, layout.channels)
        start, stop = layout.span(bounds)
        return layout.value(window.view[start:stop], bounds), layout.length

    def measure(self, window: Window) -> Head:
        info, length = _describe(window)
        return Head(E.NONE, info.rows, info.cols, length)

    def _binary(self, value: Packed) -> list[Buffer]:
        if value.encoding != E.AUDIO_FILE:
            return wav.encode(value)
        try:
            _, _, file = stored_file(value)
            head = scan_wave_info(file, len(file), True) or self.measure(Window(file, len(file), alone=True))
        except (DataError, Incomplete):
            raise malformed(self.kind, "its file is cut or damaged") from None
        if (head.rows, head.cols) != (value.rows, value.cols) or format_of(file) is None:
            raise malformed(self.kind, f"its file does not hold {value.rows:,} x {value.cols:,} samples")
        size_bytes = (len(file).bit_length() + 7) // 8
        return [AUDIO.prefix + bytes([size_bytes]) + len(file).to_bytes(size_bytes, "little"), file]


class WaveInfoCodec(Codec):
    def decode(self, window: Window) -> tuple[Packed, int]:
        return _describe(window)
