"""Audio files that need a decoder: what they hold, their bytes for a trainer, and parts of their samples."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import DataError, located
from kio_client.values import flac, pyav, sndfile
from kio_client.values.audio import packed_file, packed_samples, samples_of, stored_file
from kio_client.values.audio_formats import (
    FLAC,
    MP3,
    OGG,
    SHORTEN,
    AudioFormat,
    FileBytes,
    check_size,
    damaged,
    format_of,
)
from kio_client.values.sndfile import Sound
from kio_server.engine import memory
from kio_server.engine.codecs.audio import containers, mp3, shorten
from kio_server.engine.codecs.audio.pcm import no_samples
from kio_server.engine.codecs.ranges import Bounds


class Compressed(NamedTuple):
    """Where a file that needs a decoder lies in its object."""

    format: AudioFormat
    start: int
    size: int
    length: int
    """Of the whole object."""
    sound: Sound | None = None
    """Set if the first bytes say all of it."""
    piped: bool = False


class CompressedFile:
    """Raises DataError if the file is cut or damaged, and LimitError if it expands past `limit` bytes."""

    def __init__(self, layout: Compressed, file: FileBytes, limit: int) -> None:
        self._format = layout.format
        self._file = file
        self._limit = limit
        self._probed = False
        containers.check_whole(file, layout.format, layout.piped)
        self._stated = layout.sound or self._from_headers()
        """None if only decoding tells the length."""

    @cached_property
    def sound(self) -> Sound:
        if self._stated:
            return self._stated
        count = 0
        for rate, block in self._blocks():  # noqa: B007 (the last block describes them all)
            count += len(block)
        width = flac.stream_info(self._file).sound.width if self._format is FLAC else block.itemsize
        return Sound(rate, count, block.shape[1], block.dtype == np.int16, width)

    def whole(self) -> Packed:
        """The file itself if a trainer can decode it, and otherwise its samples."""
        if self._stated and self._is_seekable:
            check_size(self._stated.nbytes(self._stated.samples), self._limit)
            file = self._file[:]
            if self._format is OGG:
                containers.check_ogg_page_order(file, everywhere=True)
            return packed_file(self._stated, file)
        rate, samples = self._streamed(0, self._limit)
        if self._stated and (rate, *samples.shape) != self._stated[:3]:
            raise damaged()
        return packed_samples(rate, samples)

    def part(self, bounds: Bounds) -> Packed:
        sound, start, stop = self.sound, bounds.row_start, bounds.row_stop
        if bounds == Bounds.whole(sound.samples, sound.channels):
            return self.whole()
        self._reserve(sound.nbytes(bounds.rows))
        if self._format is OGG and not self._probed:
            containers.check_ogg_page_order(self._file, everywhere=False)
            self._probed = True
        if not bounds.rows:
            samples = np.empty((0, sound.channels), sound.dtype)
        elif self._is_seekable:
            samples = sndfile.read(self._file, sound, start, stop, max(self._landing(start), 0))
        else:
            _, samples = self._streamed(start, stop)
            if len(samples) < bounds.rows:
                raise damaged()
        return packed_samples(sound.rate, samples[:, bounds.col_start : bounds.col_stop])

    @property
    def _is_seekable(self) -> bool:
        return self._stated is not None and not self._format.demuxer

    def _landing(self, start: int) -> int:
        """Where a seek has to land, so that the samples from `start` on come out right."""
        if self._format is FLAC:  # libFLAC reports no damage in the frame that it lands on.
            return start - flac.stream_info(self._file).block
        if self._format is MP3:
            return start - mp3.RESERVOIR_SAMPLES
        if self._format is OGG:  # libsndfile lands on the wrong sample in the last page of Vorbis.
            return min(start, self.sound.samples - containers.last_ogg_page_samples(self._file) - 1)
        return start

    def _from_headers(self) -> Sound | None:
        if self._format is SHORTEN:
            return shorten.stated_sound(self._file)
        if self._format.demuxer or self._format is FLAC:
            return None
        counted = mp3.uncounted_samples(self._file) if self._format is MP3 else None
        sound = sndfile.describe(self._file)
        sound = sound if counted is None else sound._replace(samples=counted)
        if sound.samples < 1:
            raise no_samples()
        return sound

    def _streamed(self, start: int, stop: int) -> tuple[int, NDArray[Any]]:
        """Decodes from the beginning, and keeps only samples `start` up to `stop`."""
        kept, position, size = [], 0, 0
        for rate, block in self._blocks():  # noqa: B007 (every block has the same rate)
            if position + len(block) > start:
                kept.append(block[max(start - position, 0) : stop - position])
                size += kept[-1].nbytes
                self._reserve(size)
            position += len(block)
            if position >= stop:
                break
        if not kept:
            raise damaged()
        return rate, np.concatenate(kept)

    def _blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """At least one block. The limit bounds the time that a small file can take, too."""
        if self._format.demuxer:
            blocks = pyav.blocks(self._file, self._format)
        else:
            blocks = sndfile.blocks(self._file, flac.stream_info(self._file).sound.dtype)
        forms, size = set(), 0
        for rate, block in blocks:
            forms.add((rate, block.shape[1], block.dtype))
            if len(forms) > 1:
                raise DataError("the audio changes its sample rate or its channels midway")
            size += block.nbytes
            check_size(size, self._limit)
            yield rate, block
        if not size:
            raise no_samples()

    def _reserve(self, size: int) -> None:
        check_size(size, self._limit)
        memory.reserve(size)


def decoded_in_full(value: Packed) -> Packed:
    """As `values.audio.decoded`, but it also checks a FLAC file's MD5, which trainers leave out for speed."""
    if value.encoding != E.AUDIO_FILE:
        return value
    sound, place, file = stored_file(value)
    memory.reserve(sound.nbytes(sound.samples))
    rate, samples = samples_of(value)
    if format_of(file) is FLAC:
        try:
            flac.stream_info(file).check(samples)
        except DataError as error:
            raise (located(error, place) if place else error) from None
    return packed_samples(rate, samples)
