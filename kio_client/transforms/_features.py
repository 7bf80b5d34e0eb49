"""Filterbanks and MFCCs, as Kaldi, Lhotse, Whisper, NeMo and ESPnet compute them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import whole
from kio_client.core.errors import UsageError
from kio_client.kernels.filterbank import Edges, EnergyColumn, Filterbank, MelScale, Samples
from kio_client.transforms import _feature_tables as tables
from kio_client.transforms._feature_settings import ConfigPath, FeatureSettings, fbank_settings, mfcc_settings
from kio_client.values.types import WaveData

_Counts = TypeVar("_Counts", int, NDArray[np.int64])

MAX_FRAME_SAMPLES = 16384
_EPSILON = float(np.finfo(np.float32).eps)
_FLOORS = {"whisper": 1e-10, "nemo": 2.0**-24, "espnet": 1e-10}
_EDGES = {"whisper": Edges.REFLECT, "nemo": Edges.SILENCE, "espnet": Edges.REFLECT}


def fbank(
    wave: WaveData,
    num_mel_bins: int | None = None,
    *,
    style: str = "kaldi",
    config: ConfigPath | None = None,
    seed: int = 0,
    **options: Any,
) -> NDArray[np.float32]:
    """`compute-fbank-feats`, or the filterbank of the `style` "lhotse", "whisper", "nemo" or "espnet".

    Returns a float32 matrix with a row for each frame, and no rows if the wave is too short for one. Options
    are Kaldi's, with underscores, and override those in the Kaldi `config` file. Unless either says
    otherwise, there are 80 mel bins and no dither. `seed` decides the dither.

    Raises UsageError for an option that is wrong or does not suit the wave, and DataError for NaN or
    infinity in a frame.
    """
    return _extract(wave, fbank_settings(num_mel_bins, style, config, options), seed)


def mfcc(
    wave: WaveData, *, config: ConfigPath | None = None, seed: int = 0, **options: Any
) -> NDArray[np.float32]:
    """`compute-mfcc-feats`, with its defaults but for `dither=0`. In all else it is like `fbank`."""
    return _extract(wave, mfcc_settings(config, options), seed)


def _extract(wave: WaveData, settings: FeatureSettings, seed: int) -> NDArray[np.float32]:
    if not isinstance(wave, WaveData):
        raise UsageError(f"expected a WaveData, not {type(wave).__name__}: use kio.WaveData(rate, samples)")
    extractor = extractor_for(settings, wave.sample_freq)
    return extractor.compute(extractor.channel_of(np.asarray(wave.data)), seed=whole("seed", seed, 0))


class FeatureExtractor:
    """Computes one kind of features at one sample rate. It can be pickled, and threads may share it.

    Raises UsageError if the settings do not suit the rate.
    """

    def __init__(self, settings: FeatureSettings, rate: float) -> None:
        if settings.sample_frequency not in (0, rate):
            raise UsageError(
                f"sample_frequency is {settings.sample_frequency:g}, but the audio is at {rate:g} Hz. "
                "Resample it first: allow_downsample and allow_upsample do not do that here."
            )
        if not 0 < rate < np.inf:
            raise UsageError(f"features need a positive sample rate, not {rate:g}")
        self.settings, self.rate, self.dim = settings, rate, settings.dim
        self.text = f"{settings.text} rate={float(rate)}"
        """The same for equal settings and rates, so a stored state may hold it."""
        length = self._in_samples("frame_length", least=2, espnet=512)
        shift = self._in_samples("frame_shift", least=1, espnet=128)
        self.frame_shift = shift / rate
        """In seconds."""
        self._shift = shift
        self._unit = 1.0 if settings.style in ("kaldi", "mfcc") else 1 / 32768
        fft_size = 1 << (length - 1).bit_length() if settings.round_to_power_of_two else length
        start, self._extra_samples = _framing(settings, length, shift, fft_size)
        self._filterbank = _filterbank(settings, rate, length, shift, start, fft_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return extractor_for, (self.settings, self.rate)

    def frame_count(self, samples: _Counts) -> _Counts:
        """The number of frames for a number of samples, or for each of an array of them."""
        frames = (samples + self._extra_samples) // self._shift
        return frames * ((frames > 0) & (samples > 0))

    def channel_of(self, data: NDArray[Any]) -> NDArray[Any]:
        """The row of a (channels, samples) array that the `channel` option names."""
        channel, count = self.settings.channel, len(data)
        if channel < 0 and count != 1:
            raise UsageError(f"the audio has {count} channels: choose one with channel=, or mix them first")
        if channel >= count:
            raise UsageError(f"channel is {channel}, but they count from 0 and the audio has only {count}")
        row: NDArray[Any] = data[max(channel, 0)]
        return row

    def compute(
        self, samples: Samples, out: NDArray[np.float32] | None = None, *, scale: float = 1.0, seed: int = 0
    ) -> NDArray[np.float32]:
        """Returns the features of one channel, in `out` if that is given.

        `scale * samples` is on the int16 scale, so samples within ±1 need `scale=32768`. `out` is
        C-contiguous and has exactly the features' shape, as `batch[i, :frames]` has.
        """
        shape = self.frame_count(len(samples)), self.dim
        if out is None:
            out = np.empty(shape, np.float32)
        elif out.shape != shape:
            raise ValueError(f"{len(samples):,} samples give features of shape {shape}, not {out.shape}")
        if len(out):
            self._filterbank.compute(samples, out, scale * self._unit, seed)
            self._normalize(out)
        return out

    def _normalize(self, feats: NDArray[np.float32]) -> None:
        """The steps that need the whole utterance."""
        style = self.settings.style
        if style == "whisper":
            decade = np.float32(np.log(10))
            np.maximum(feats, feats.max() - 8 * decade, out=feats)
            feats *= 1 / (4 * decade)
            feats += 1
        if style == "nemo" or self.settings.subtract_mean:
            feats -= feats.mean(0, np.float64).astype(np.float32)
        if style == "nemo":
            squares = np.einsum("ij,ij->j", feats, feats)
            feats /= np.sqrt(squares / max(len(feats) - 1, 1)) + np.float32(1e-5)

    def _in_samples(self, option: str, *, least: int, espnet: int) -> int:
        milliseconds = getattr(self.settings, option)
        if not milliseconds:
            return espnet
        if self.settings.style in ("kaldi", "mfcc"):
            count = int(self.rate * 0.001 * float(np.float32(milliseconds)))  # As Kaldi rounds it.
        else:
            count = int(round(self.rate * milliseconds / 1000, 6))
        if not least <= count <= MAX_FRAME_SAMPLES:
            raise UsageError(
                f"{option} is {milliseconds:g} milliseconds, or {count:,} samples at {self.rate:g} Hz, "
                f"but must be from {least} to {MAX_FRAME_SAMPLES:,} samples"
            )
        return count


@lru_cache(32)
def extractor_for(settings: FeatureSettings, rate: float) -> FeatureExtractor:
    """A shared extractor, since building one costs more than an utterance's features."""
    return FeatureExtractor(settings, rate)


def _framing(settings: FeatureSettings, length: int, shift: int, fft_size: int) -> tuple[int, int]:
    """Where frame 0 starts, and the `extra` for which n samples give (n + extra) // shift frames."""
    if settings.snip_edges:
        return 0, shift - length
    if settings.style == "lhotse":
        return -((length - shift) // 2), shift // 2
    if settings.like_kaldi:
        return shift // 2 - length // 2, shift // 2
    # torch.stft centres the window in the FFT, and the FFT on the sample. Only ESPnet keeps the last frame.
    return (fft_size - length) // 2 - fft_size // 2, shift * (settings.style == "espnet") - fft_size % 2


def _filterbank(
    settings: FeatureSettings, rate: float, length: int, shift: int, start: int, fft_size: int
) -> Filterbank:
    filters = tables.mel_filters(settings, rate, fft_size)
    if fft_size % 2:
        # The kernel needs an even size. Every other bin of an FFT of twice the size is a bin of this one.
        doubled = np.zeros((len(filters), fft_size + 1))
        doubled[:, ::2] = filters
        filters = doubled
    log = MelScale.SHIFTED_LOG if settings.style == "nemo" else MelScale.FLOORED_LOG
    energy = EnergyColumn.LAST if settings.htk_compat else EnergyColumn.FIRST
    return Filterbank(
        shift=shift,
        start=start,
        edges=_EDGES.get(settings.style, Edges.MIRROR),
        dither=settings.dither,
        remove_dc=settings.remove_dc_offset,
        preemphasis=settings.preemphasis_coefficient,
        window=tables.window(settings, length),
        magnitude=not settings.use_power,
        filters=filters,
        scale=log if settings.use_log_fbank else MelScale.LINEAR,
        floor=_FLOORS.get(settings.style, _EPSILON),
        dct=tables.dct(settings) if settings.style == "mfcc" else None,
        energy=energy if settings.use_energy else EnergyColumn.NONE,
        raw_energy=settings.raw_energy,
        energy_floor=max(settings.energy_floor, _EPSILON),
    )
