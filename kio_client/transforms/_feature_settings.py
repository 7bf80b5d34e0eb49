"""The options of `fbank` and `mfcc`: their defaults in each style, their checks, and Kaldi's config files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from kio_client.core.arguments import check_choice
from kio_client.core.errors import UsageError, from_os_error, located

ConfigPath = str | os.PathLike[str]

WINDOW_TYPES = ("povey", "hamming", "hanning", "sine", "blackman", "rectangular")
MAX_BINS = 1024


@dataclass(frozen=True)
class FeatureSettings:
    """Checked options, which do not yet depend on a sample rate. The defaults are the style `kaldi`."""

    style: str = "kaldi"
    """A style of `fbank`, or "mfcc"."""
    sample_frequency: float = 0.0
    """0 accepts any rate."""
    allow_downsample: bool = False
    allow_upsample: bool = False
    channel: int = -1
    frame_length: float = 25.0
    frame_shift: float = 10.0
    snip_edges: bool = True
    dither: float = 0.0
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = 0.97
    window_type: str = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    num_mel_bins: int = 80
    low_freq: float = 20.0
    high_freq: float = 0.0
    vtln_warp: float = 1.0
    vtln_low: float = 100.0
    vtln_high: float = -500.0
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 0.0
    htk_compat: bool = False
    subtract_mean: bool = False
    use_power: bool = True
    use_log_fbank: bool = True
    num_ceps: int = 13
    cepstral_lifter: float = 22.0

    @property
    def like_kaldi(self) -> bool:
        """Whether the frames and the filters are Kaldi's, rather than librosa's."""
        return self.style in ("kaldi", "lhotse", "mfcc")

    @property
    def dim(self) -> int:
        return self.num_ceps if self.style == "mfcc" else self.num_mel_bins + self.use_energy

    @property
    def text(self) -> str:
        """The same for equal settings. It omits defaults, so that a new option does not change it."""
        defaults = vars(_DEFAULTS[self.style])
        changed = sorted(name for name, value in vars(self).items() if value != defaults[name])
        return " ".join([self.style, *(f"{name}={getattr(self, name)}" for name in changed)])


_LIBROSA = FeatureSettings(
    snip_edges=False,
    remove_dc_offset=False,
    preemphasis_coefficient=0.0,
    window_type="periodic",
    low_freq=0.0,
)
_DEFAULTS = {
    "kaldi": FeatureSettings(),
    "lhotse": FeatureSettings("lhotse", snip_edges=False, high_freq=-400.0),
    "whisper": replace(_LIBROSA, style="whisper", round_to_power_of_two=False),
    "nemo": replace(_LIBROSA, style="nemo", preemphasis_coefficient=0.97, window_type="hanning"),
    # ESPnet counts its frames in samples at any rate, which 0 stands for.
    "espnet": replace(_LIBROSA, style="espnet", frame_length=0.0, frame_shift=0.0),
    "mfcc": FeatureSettings("mfcc", num_mel_bins=23, use_energy=True),
}

_KALDI_OPTIONS = {field.name for field in fields(FeatureSettings)} - {"style"}
_LIBROSA_OPTIONS = {
    *("sample_frequency", "channel", "frame_length", "frame_shift", "round_to_power_of_two", "dither"),
    *("num_mel_bins", "low_freq", "high_freq"),
}
_LIMITS = {
    "sample_frequency": (1, 1e7),
    "channel": (-1, 65535),
    "frame_length": (0.001, 1e5),
    "frame_shift": (0.001, 1e5),
    "dither": (0, 32768),
    "preemphasis_coefficient": (0, 1),
    "num_mel_bins": (3, MAX_BINS),
    "low_freq": (0, 1e7),
    "vtln_warp": (0.1, 10),
    "energy_floor": (0, 1e30),
    "num_ceps": (1, MAX_BINS),
}
_BOOLEANS = {"": True, "true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_WITHOUT_EFFECT = ("debug_mel", "max_feature_vectors", "print_args", "verbose")
"""Options in Kaldi's config files that change no feature."""


def fbank_settings(
    num_mel_bins: int | None, style: str, config: ConfigPath | None, options: Mapping[str, Any]
) -> FeatureSettings:
    """Checks the arguments of `fbank`."""
    check_choice("style", style, *(name for name in _DEFAULTS if name != "mfcc"))
    if num_mel_bins is not None:
        options = {**options, "num_mel_bins": num_mel_bins}
    return _settings(_DEFAULTS[style], config, options)


def mfcc_settings(config: ConfigPath | None, options: Mapping[str, Any]) -> FeatureSettings:
    """Checks the arguments of `mfcc`."""
    settings = _settings(_DEFAULTS["mfcc"], config, options)
    if settings.num_ceps > settings.num_mel_bins:
        raise UsageError(f"num_ceps is {settings.num_ceps}, but num_mel_bins is only {settings.num_mel_bins}")
    return settings


def _settings(
    defaults: FeatureSettings, config: ConfigPath | None, options: Mapping[str, Any]
) -> FeatureSettings:
    given = {} if config is None else _read_config(defaults, config)
    given |= {name: _checked(defaults, name, value) for name, value in options.items()}
    return replace(defaults, **given)


def _option_type(defaults: FeatureSettings, name: str) -> type:
    if defaults.style == "mfcc":
        function, known = "mfcc", _KALDI_OPTIONS - {"use_power", "use_log_fbank"}
    else:
        function = f"fbank in the style {defaults.style!r}"
        known = _KALDI_OPTIONS - {"num_ceps", "cepstral_lifter"} if defaults.like_kaldi else _LIBROSA_OPTIONS
    if name not in known:
        close = get_close_matches(name, known, 1, 0.8)
        advice = f"Did you mean {close[0]}?" if close else f"It has {', '.join(sorted(known))}."
        raise UsageError(f"{function} has no option {name[:80]!r}. {advice}")
    return type(getattr(defaults, name))


def _checked(defaults: FeatureSettings, name: str, value: Any) -> Any:
    kind = _option_type(defaults, name)
    is_bool = isinstance(value, bool | np.bool_)
    if kind is bool:
        valid, wanted = is_bool, "true or false"
    elif kind is str:
        valid, wanted = value in WINDOW_TYPES, f"one of {', '.join(WINDOW_TYPES)}"
    else:
        least, most = _LIMITS.get(name, (-1e7, 1e7))
        is_number: bool = isinstance(value, Integral if kind is int else Real) and not is_bool
        valid = is_number and least <= value <= most
        wanted = f"a {'whole ' * (kind is int)}number from {least:g} to {most:g}"
    if not valid:
        raise UsageError(f"{name} is {value!r}, but must be {wanted}")
    return kind(value)


def _read_config(defaults: FeatureSettings, path: ConfigPath) -> dict[str, Any]:
    try:
        text = Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise from_os_error(error, os.fspath(path)) from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: a config file must be saved as UTF-8 text") from None
    options = {}
    for number, line in enumerate(text.split("\n"), 1):
        if setting := line.partition("#")[0].strip():
            try:
                options.update(_parse_setting(defaults, setting))
            except UsageError as error:
                raise located(error, f"{path}, line {number}") from None
    return options


def _parse_setting(defaults: FeatureSettings, setting: str) -> dict[str, Any]:
    flag, _, text = (part.strip() for part in setting.partition("="))
    if not flag.startswith("--") or len(flag.split()) > 1:
        raise UsageError(f"expected --name=value, but found {setting[:80]!r}")
    name = flag[2:].lower().replace("-", "_")
    if name in _WITHOUT_EFFECT:
        return {}
    kind = _option_type(defaults, name)
    try:
        value = _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        value = text  # The check refuses it, and says what is wanted.
    return {name: _checked(defaults, name, value)}
