"""Noise and reverberation, on (channels, samples) arrays of int16 or float32.

Each function returns a new float32 array, or its input if there is nothing to do. Nothing is clipped.
The noise or the impulse response has either one channel or as many as the samples.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kio_client.core.errors import DataError


def add_noise(samples: NDArray[Any], noise: NDArray[Any], snr: float) -> NDArray[Any]:
    """Adds `noise`, repeated or cut to length, at `snr` decibels. If either is silent, nothing is added."""
    length = samples.shape[1]
    if 0 < noise.shape[1] < length:
        noise = np.tile(noise, -(-length // noise.shape[1]))
    noise = noise[:, :length]
    signal_power, noise_power = _mean_power(samples, "the utterance"), _mean_power(noise, "the noise")
    if not (signal_power and noise_power):
        return samples
    gain = math.sqrt(signal_power / noise_power) * 10 ** (-snr / 20)
    mixed: NDArray[Any] = np.multiply(np.broadcast_to(noise, samples.shape), gain, dtype=np.float32)
    mixed += samples
    return mixed


def reverberate(samples: NDArray[Any], response: NDArray[Any]) -> NDArray[Any]:
    """Convolves with an impulse response, and keeps the length, the timing and the mean power.

    The response's largest sample is taken as the direct sound. Raises DataError if the response is silent.
    """
    if not _mean_power(response, "the impulse response"):
        raise DataError("the impulse response is silent")
    if not (power := _mean_power(samples, "the utterance")):
        return samples
    magnitudes = np.abs(response, dtype=np.float32).max(axis=0)
    direct = int(magnitudes.argmax())
    audible = np.divide(response[:, : direct + samples.shape[1]], magnitudes[direct], dtype=np.float32)
    result = _convolved(samples, audible, direct)
    result *= np.float32(math.sqrt(power / (_mean_power(result, "the utterance") or power)))
    return result


def _convolved(samples: NDArray[Any], response: NDArray[Any], start: int) -> NDArray[Any]:
    """The convolution from `start` on, as long as `samples` and at any scale, by the overlap-save method."""
    channels, length = samples.shape
    overlap = response.shape[1] - 1
    size = 1 << max(min(3 * overlap, overlap + length), 1023).bit_length()
    hop = size - overlap
    padded = np.zeros((channels, overlap + start + length + hop), np.float32)
    padded[:, overlap : overlap + length] = samples
    blocks = sliding_window_view(padded[:, start:-1], size, axis=1)[:, ::hop]
    # With numpy's default scaling, the forward transform of float32 takes three times as long.
    spectra = np.fft.rfft(blocks, norm="ortho")
    spectra *= np.fft.rfft(response, size, norm="ortho")[:, None]
    result = np.fft.irfft(spectra, size)[..., overlap:].reshape(channels, -1)
    return np.asarray(result[:, :length], np.float32)


def _mean_power(samples: NDArray[Any], what: str) -> float:
    # np.dot would be shorter, but it starts BLAS's threads in every worker.
    power = float(np.square(samples, dtype=np.float32).mean()) if samples.size else 0.0
    if not math.isfinite(power):
        raise DataError(f"{what} has samples that are not finite numbers")
    return power
