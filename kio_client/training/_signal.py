"""Audio as it is held between stages. Users never see this form: they get a WaveData or a padded array."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import DataError, located
from kio_client.core.keys import quoted
from kio_client.values.audio import samples_of
from kio_client.values.types import WaveData

MIN_RATE, MAX_RATE = 100, 1_000_000
"""The rates that can be resampled. Below them, a small file could grow without bound."""


@dataclass(frozen=True, slots=True)
class Signal:
    rate: float
    samples: NDArray[Any]
    """(channels, samples) of int16 or float32, with any strides, on the scale that the schema gives.

    It may be a view of what was fetched or preloaded, so a stage makes a new array and never writes to it.
    """

    def __len__(self) -> int:
        return int(self.samples.shape[1])


def signals_of(batch: Batch) -> Iterator[Signal]:
    for key, value in zip(batch.keys, batch.values(), strict=True):
        try:
            rate, samples = samples_of(value)
        except DataError as error:
            raise located(error, f"key {quoted(key)}") from None
        yield Signal(float(rate), samples.T)


def for_stages(value: Any) -> Any:
    """A Signal for a WaveData, and any other value as it is."""
    return Signal(value.sample_freq, value.data.numpy()) if isinstance(value, WaveData) else value


def for_users(value: Any) -> Any:
    """A WaveData with samples of its own for a Signal, and any other value as it is."""
    if isinstance(value, Signal):
        return WaveData._owning(value.rate, value.samples.astype(np.float32, order="C"))
    return value


def resampled(signal: Signal, rate: float, speed: float = 1.0) -> Signal:
    """`signal` played `speed` times as fast, at `rate`. Its length is exactly `resampled_length`."""
    if signal.rate * speed == rate:
        return Signal(float(rate), signal.samples)
    if not MIN_RATE <= signal.rate <= MAX_RATE:
        raise DataError(f"audio at {signal.rate:g} Hz cannot be resampled. Is its header damaged?")
    import soxr

    length = int(resampled_length(len(signal), rate / signal.rate, speed))
    # soxr would round and clip its output for int16.
    frames = soxr.resample(signal.samples.T.astype(np.float32, copy=False), signal.rate * speed, rate, "HQ")
    if len(frames) < length:  # A length that ends in exactly one half may be rounded either way.
        frames = np.pad(frames, [(0, length - len(frames)), (0, 0)])
    return Signal(float(rate), frames[:length].T)


def resampled_length(samples: Any, ratio: Any, speed: Any = 1.0) -> Indices:
    """`ratio` is the new rate over the old one. Each argument is a number, or an array of them."""
    return np.asarray(samples * (ratio / speed) + 0.5).astype(np.int64)
