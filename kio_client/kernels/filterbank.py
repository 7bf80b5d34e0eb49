"""Turns samples into frames of filterbank or cepstral features.

Unlike the other kernels, the C does not give its twin's bits: it works in float32 with fused multiply-adds,
and the twin in float64. On one engine, a frame's features depend only on that frame's samples.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kio_client.core.errors import DataError
from kio_client.kernels import dispatch

Samples = NDArray[np.int16] | NDArray[np.float32]
_Doubles = NDArray[np.float64]

_TWIN_BLOCK = 1 << 17
"""The twin transforms about this many samples at a time, so that a long recording needs little memory."""


class Edges(IntEnum):
    """What a frame sees beyond the ends of the signal `a b c`."""

    MIRROR = 0  # b a | a b c | c b
    REFLECT = 1  # c b | a b c | b a
    SILENCE = 2  # Zeros, after pre-emphasis.


class MelScale(IntEnum):
    """What is done to a filter's output x."""

    LINEAR = 0
    FLOORED_LOG = 1  # ln(max(x, floor))
    SHIFTED_LOG = 2  # ln(x + floor)


class EnergyColumn(IntEnum):
    """Where a frame's log energy goes."""

    NONE = 0
    FIRST = 1
    LAST = 2


@dataclass(eq=False, kw_only=True)
class Filterbank:
    """The steps from samples to features, in their order. Frame t begins at sample `start + t * shift`."""

    shift: int
    start: int
    edges: Edges
    dither: float
    remove_dc: bool
    preemphasis: float
    window: _Doubles
    magnitude: bool
    filters: _Doubles
    """A row for each filter, and a column for each of the n // 2 + 1 bins of an FFT of even size n."""
    scale: MelScale
    floor: float
    dct: _Doubles | None
    """A row for each cepstrum, and a column for each filter."""
    energy: EnergyColumn
    raw_energy: bool
    """Whether the energy is taken before pre-emphasis and the window."""
    energy_floor: float

    def __post_init__(self) -> None:
        self.dim = len(self.filters if self.dct is None else self.dct) + bool(self.energy)
        self.fft_size = 2 * (int(self.filters.shape[1]) - 1)
        self._arguments = self._c_arguments()

    def compute(
        self, samples: Samples, out: NDArray[np.float32], gain: float = 1.0, seed: int = 0, lanes: int = 16
    ) -> int:
        """Fills `out` with the first frames of `gain * samples`. Returns the lanes used, or 0 for the twin.

        `lanes` limits the width of the C's vectors. Raises DataError if a frame holds NaN or infinity, or
        its power overflows.
        """
        if samples.ndim != 1 or samples.dtype not in (np.int16, np.float32):
            raise ValueError("expected one channel of int16 or float32 samples")
        if out.dtype != np.float32 or out.shape[1:] != (self.dim,) or not out.flags.c_contiguous:
            raise ValueError(f"expected a C-contiguous float32 matrix of {self.dim} columns to fill")
        if not len(out):
            return 0
        if not len(samples):
            raise ValueError("there are no samples to make frames of")
        seed %= 1 << 64
        if dispatch.compiled:
            if not (samples.flags.c_contiguous and samples.flags.aligned):
                samples = samples.copy()
            is_int16 = samples.itemsize == 2
            if used := dispatch.native.fbank(samples, is_int16, out, gain, seed, lanes, *self._arguments):
                return used
        step = _TWIN_BLOCK // max(self.fft_size, self.shift) + 1
        with np.errstate(all="ignore"):
            for first in range(0, len(out), step):
                block = out[first : first + step]
                frames = gain * self._frames(samples, first, len(block))
                if self.dither:
                    frames += self.dither * _noise(seed, first, *frames.shape)
                block[:] = self._features(frames, first)
        return 0

    def _c_arguments(self) -> tuple[Any, ...]:
        """The settings as the C takes them. A filter is its first bin, a count, and that many weights."""
        weights = [np.trim_zeros(row) for row in self.filters]
        spans = np.column_stack([(self.filters != 0).argmax(1), [len(row) for row in weights]])
        return (
            self.window.astype(np.float32),
            np.exp(-2j * np.pi * np.arange(self.fft_size) / self.fft_size).astype(np.complex64),
            spans.astype(np.int32, order="C"),
            np.concatenate(weights).astype(np.float32),
            None if self.dct is None else self.dct.astype(np.float32, order="C"),
            *(self.shift, self.start, self.edges, self.dither, self.remove_dc, self.preemphasis),
            *(self.magnitude, self.scale, self.floor, self.energy, self.raw_energy, self.energy_floor),
        )

    def _frames(self, samples: Samples, first: int, count: int) -> _Doubles:
        size, length = len(samples), len(self.window)
        at = self.start + first * self.shift + np.arange((count - 1) * self.shift + length)
        if self.edges == Edges.SILENCE:
            # Pre-emphasis turns this decay into zeros.
            decay = self.preemphasis ** np.maximum(at - size + 1, 0)
            signal = np.where(at < 0, 0, samples[at.clip(0, size - 1)] * decay)
        else:
            repeats = self.edges == Edges.MIRROR
            period = max(2 * (size - 1 + repeats), 1)
            at %= period
            signal = samples[np.where(at < size, at, period - repeats - at)]
        return sliding_window_view(signal.astype(np.float64), length)[:: self.shift]

    def _features(self, frames: _Doubles, first: int) -> _Doubles:
        if self.remove_dc:
            frames = frames - frames.mean(1, keepdims=True)
        windowed = (frames - self.preemphasis * np.hstack([frames[:, :1], frames[:, :-1]])) * self.window
        energy = np.square(frames if self.raw_energy else windowed).sum(1, keepdims=True)
        spectrum = np.abs(np.fft.rfft(windowed, self.fft_size))
        features: _Doubles = (spectrum if self.magnitude else spectrum**2) @ self.filters.T
        finite = np.isfinite(features.astype(np.float32)).all(1)
        if not finite.all():
            frame = first + int(finite.argmin())
            raise DataError(
                f"frame {frame:,}, from sample {max(self.start + frame * self.shift, 0):,} on, holds NaN, "
                "infinity or samples too large for float32 features"
            )
        if self.scale == MelScale.FLOORED_LOG:
            features = np.log(np.maximum(features, self.floor))
        elif self.scale == MelScale.SHIFTED_LOG:
            features = np.log(features + self.floor)
        if self.dct is not None:
            features = features @ self.dct.T
        if not self.energy:
            return features
        energy = np.log(np.maximum(energy, self.energy_floor))
        return np.hstack([energy, features] if self.energy == EnergyColumn.FIRST else [features, energy])


def _noise(seed: int, first: int, count: int, length: int) -> _Doubles:
    """Nearly Gaussian noise of unit variance for `count` frames: the sum of the four bytes of a hash."""
    frames = np.arange(first, first + count).astype(np.uint32)
    keys = _scrambled(_scrambled(frames ^ np.uint32(seed & 0xFFFFFFFF)) + np.uint32(seed >> 32))
    bits = _scrambled(keys[:, None] + np.arange(1, length + 1, dtype=np.uint32) * np.uint32(0x9E3779B9))
    sums: _Doubles = bits.view(np.uint8).reshape(count, length, 4).sum(2, np.float64)
    return (sums - 510) / 147.80054


def _scrambled(bits: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The last step of MurmurHash3."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    bits ^= bits >> 16
    return bits
