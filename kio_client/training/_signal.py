"""Audio as it is held between stages. Users never see this form: they get a WaveData or a padded array."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, located
from kio_client.core.keys import quoted
from kio_client.values.audio import samples_of
from kio_client.values.types import WaveData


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
