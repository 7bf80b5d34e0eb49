"""The windows, mel filters and cosine transform that features are made with."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.errors import UsageError
from kio_client.transforms._feature_settings import FeatureSettings

_Doubles = NDArray[np.float64]


def window(settings: FeatureSettings, length: int) -> _Doubles:
    kind = settings.window_type
    angle = 2 * np.pi * np.arange(length) / (length if kind == "periodic" else length - 1)
    hann, blackman = 0.5 - 0.5 * np.cos(angle), settings.blackman_coeff
    windows: dict[str, _Doubles] = {
        "periodic": hann,
        "hanning": hann,
        "povey": hann**0.85,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
        "rectangular": np.ones(length),
    }
    return windows[kind]


def mel_filters(settings: FeatureSettings, rate: float, fft_size: int) -> _Doubles:
    """A row for each mel bin, and a column for each bin of the FFT."""
    nyquist, bins = rate / 2, settings.num_mel_bins
    low, high = settings.low_freq, settings.high_freq + nyquist * (settings.high_freq <= 0)
    if not low < high <= nyquist:
        raise UsageError(
            f"low_freq and high_freq give {low:g} to {high:g} Hz, "
            f"but audio at {rate:g} Hz needs a rising range that ends by {nyquist:g} Hz"
        )
    hertz = np.arange(fft_size // 2 + 1) * rate / fft_size
    if settings.like_kaldi:
        corners = 700 * np.expm1(np.linspace(_kaldi_mel(low), _kaldi_mel(high), bins + 2))
        if settings.vtln_warp != 1:
            corners = _warped(corners, settings, low, high, nyquist)
        filters = _triangles(_kaldi_mel(corners), _kaldi_mel(hertz))
    else:
        corners = _slaney_hertz(np.linspace(_slaney_mel(low), _slaney_mel(high), bins + 2))
        filters = _triangles(corners, hertz) * (2 / (corners[2:] - corners[:-2]))[:, None]
    if not filters.any(1).all():
        raise UsageError(
            f"num_mel_bins is {bins}, which is too many for an FFT of {fft_size} points at {rate:g} Hz: "
            f"mel bin {filters.any(1).argmin()} would be empty. Use fewer bins or a longer frame_length."
        )
    return filters


def dct(settings: FeatureSettings) -> _Doubles:
    """A liftered row for each cepstrum, in the output's order. C0 is left out if energy replaces it."""
    bins, lifter = settings.num_mel_bins, settings.cepstral_lifter
    orders = np.arange(settings.num_ceps)[:, None]
    matrix: _Doubles = np.sqrt(2 / bins) * np.cos(np.pi / bins * (np.arange(bins) + 0.5) * orders)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
    if settings.use_energy:
        return matrix[1:]
    if settings.htk_compat:
        return np.roll(matrix, -1, 0)
    matrix[0] /= np.sqrt(2)
    return matrix


def _triangles(corners: _Doubles, points: _Doubles) -> _Doubles:
    left, centre, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    heights = np.minimum((points - left) / (centre - left), (right - points) / (right - centre))
    return np.where(heights > 1e-9, heights, 0)  # A point on a corner is outside, however it was rounded.


def _kaldi_mel(hertz: Any) -> Any:
    """In units of 1,127 mels, since the unit does not change a triangle."""
    return np.log1p(hertz / 700)


def _warped(hertz: _Doubles, settings: FeatureSettings, low: float, high: float, nyquist: float) -> _Doubles:
    """Kaldi's VTLN divides the middle frequencies by the factor, and keeps both ends in place."""
    warp = settings.vtln_warp
    lower, upper = settings.vtln_low, settings.vtln_high + nyquist * (settings.vtln_high < 0)
    knees = np.array([lower * max(1, warp), upper * min(1, warp)])
    if not (low < lower and upper < high and knees[0] < knees[1]):
        raise UsageError(
            f"vtln_low and vtln_high give {lower:g} to {upper:g} Hz, "
            f"but must leave a range to warp inside the mel bins' {low:g} to {high:g} Hz"
        )
    return np.asarray(np.interp(hertz, [low, *knees, high], [low, *knees / warp, high]))


# Slaney's scale is linear up to 15 mels at 1 kHz. Above that, 27 mels multiply the frequency by 6.4.
def _slaney_mel(hertz: float) -> float:
    return hertz * 0.015 if hertz < 1000 else 15 + 27 * float(np.log(hertz / 1000) / np.log(6.4))


def _slaney_hertz(mels: _Doubles) -> _Doubles:
    return np.where(mels < 15, mels / 0.015, 1000 * 6.4 ** ((mels - 15) / 27))
