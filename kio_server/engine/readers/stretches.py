"""The stretch of a recording that a manifest names, which may be played at another speed or rate."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kio_client.core.backend import Segment
from kio_client.core.batch import Encoding, Packed
from kio_client.core.errors import DataError
from kio_client.core.packed_layouts import AUDIO_INFO
from kio_client.values.audio import packed_samples, samples_of
from kio_server.engine import codecs, memory
from kio_server.engine.limits import Limits

LARGEST_RATIO = 100
"""Past this change of rate, a small file could grow without bound."""


def to_samples(seconds: float, rate: int) -> int:
    """Rounds as Lhotse does: a half goes up, also where the product falls short of it by a rounding error."""
    return int(seconds * rate + 0.50000001)


class Stretch(NamedTuple):
    start: float
    """In the recording as it is stored."""
    seconds: float
    """After the change of speed. 0: to the end of the recording."""
    first_channel: int = 0
    channels: int = 0
    """0: all of them."""
    speed: float = 1.0
    rate: int = 0
    """The rate to resample to. 0: the samples stay as they are stored."""
    lowest_rate: float = 0.0
    """The lowest rate on the way to `rate`. Audio taken to 8 kHz and back has nothing above 4 kHz."""

    def bounds(self, info: Packed) -> codecs.Bounds:
        """The stored samples that it needs. Raises DataError if they lie outside the recording."""
        rate, seconds = codecs.sample_rate(info), self.seconds
        if self.rate:
            seconds = round(to_samples(seconds, self.rate) * self.speed) / self.rate
        first = to_samples(self.start, rate)
        end = (first + to_samples(seconds, rate)) / rate if self.seconds else None
        last_channel = self.first_channel + self.channels - 1 if self.channels else None
        bounds = codecs.segment_bounds(Segment(first / rate, end, last_channel), rate, info.rows, info.cols)
        return bounds._replace(col_start=self.first_channel)

    def resampled_info(self, info: Packed) -> Packed:
        """The wave_info of what `resampled` gives for a recording with this wave_info."""
        bounds, played_rate = self.bounds(info), codecs.sample_rate(info) * self.speed
        if not 1 / LARGEST_RATIO <= self.rate / played_rate <= LARGEST_RATIO:
            raise DataError(f"audio at {played_rate:g} Hz cannot be resampled to {self.rate} Hz")
        listed, found = to_samples(self.seconds, self.rate), int(bounds.rows * self.rate / played_rate + 0.5)
        # Rounding may lose a few samples. A recording that ends early must show in the length.
        rows = listed if listed - found <= self.rate // 1000 + 1 else found
        channels = bounds.col_stop - bounds.col_start
        return Packed(Encoding.AUDIO_INFO, rows, channels, AUDIO_INFO.pack(self.rate, 4, False))

    def resampled(self, info: Packed, read: Callable[[codecs.Bounds], Packed], limits: Limits) -> Packed:
        """The whole stretch at its new speed and rate. `read` gives a block of the recording."""
        import soxr

        _, rows, channels, _ = self.resampled_info(info)
        size = 4 * rows * channels
        limits.enforce("max_entry_bytes", size, f"the resampled cut of {size:,} bytes")
        memory.reserve(size)
        rate, stored = samples_of(read(self.bounds(info)))
        samples, played_rate = stored.astype(np.float32), rate * self.speed
        if self.lowest_rate < min(played_rate, self.rate):
            samples = soxr.resample(samples, played_rate, self.lowest_rate, "HQ")
            played_rate = self.lowest_rate
        samples = soxr.resample(samples, played_rate, self.rate, "HQ")[:rows]
        return packed_samples(self.rate, np.pad(samples, [(0, rows - len(samples)), (0, 0)]))
