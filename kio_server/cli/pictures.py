"""The pictures of `kio show`. Only this module needs matplotlib."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from kio_client.core.errors import UsageError, naming
from kio_client.values.types import WaveData

_MOST_COLUMNS = 2000
"""A picture has fewer pixels than this from side to side, however long the recording."""
_WINDOW_SECONDS, _HOP_SECONDS = 0.025, 0.005
_DECIBELS = 80


def draw(path: str, title: str, kind: str, value: Any) -> None:
    """Raises UsageError for a value that has no picture."""
    value = value[0] if kind == "htk_matrix" else value
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    if isinstance(value, WaveData):
        _wave(figure, value)
    elif not isinstance(value, np.ndarray) or "pair" in kind:
        raise UsageError(f"--png draws matrices, vectors and waves, but this is a {kind}")
    elif not value.size:
        raise UsageError("--png has nothing to draw: the entry is empty")
    elif value.ndim == 2:
        axes = figure.subplots()
        _heat(axes, value, (-0.5, len(value) - 0.5, -0.5, value.shape[1] - 0.5), "")
        axes.set(xlabel="frame", ylabel="dimension")
    else:
        axes = figure.subplots()
        axes.plot(value, linewidth=1, drawstyle="steps-mid", marker="." if len(value) < 50 else "")
        axes.set(xlabel="index", ylabel="value")
    figure.suptitle(title, parse_math=False)
    with naming(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a key may be in a script that the font lacks
        figure.savefig(path, format="png", dpi=100)


def _wave(figure: Figure, wave: WaveData) -> None:
    """Every channel's waveform, over the first one's spectrogram."""
    samples, rate = wave.data.numpy(), wave.sample_freq
    figure.set_figheight(4.5)
    above, below = figure.subplots(2, sharex=True, height_ratios=(1, 2))
    starts = np.arange(0, samples.shape[1], samples.shape[1] // _MOST_COLUMNS + 1)
    for channel in samples:
        extremes = np.c_[np.minimum.reduceat(channel, starts), np.maximum.reduceat(channel, starts)]
        above.plot(starts.repeat(2) / rate, extremes.ravel(), linewidth=0.6)
    above.set(ylabel="amplitude")
    _heat(below, _spectrogram(samples[0], rate), (0, wave.duration, 0, rate / 2000), "dB")
    below.set(xlabel="seconds", ylabel="kHz")


def _spectrogram(samples: NDArray[np.float32], rate: float) -> NDArray[Any]:
    """Shaped (frames, frequencies), in decibels below its peak."""
    size = int(np.clip(rate * _WINDOW_SECONDS, 8, 8192))
    hop = max(int(rate * _HOP_SECONDS), len(samples) // _MOST_COLUMNS + 1)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, size // 2), size)[::hop]
    magnitude = abs(np.fft.rfft(np.nan_to_num(frames) * np.hanning(size)))
    return np.asarray(20 * np.log10(np.maximum(magnitude / (magnitude.max() or 1), 10 ** (-_DECIBELS / 20))))


def _heat(axes: Axes, frames: NDArray[Any], extent: tuple[float, float, float, float], unit: str) -> None:
    shown = frames[:: len(frames) // _MOST_COLUMNS + 1].T
    image = axes.imshow(shown, cmap="magma", aspect="auto", origin="lower", extent=extent)
    if len(frames) < _MOST_COLUMNS // 4:  # each frame has pixels of its own, which smoothing would blur
        image.set_interpolation("nearest")
    axes.figure.colorbar(image, ax=axes, label=unit, pad=0.01)
