"""SpecAugment's time warp and masks, with the distributions that icefall's recipes use."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import real, whole
from kio_client.core.batch import Indices
from kio_client.core.rng import RandomStream


class SpecAugmentSettings(NamedTuple):
    time_warp: int
    freq_masks: int
    freq_mask_width: int
    time_masks: int
    time_mask_width: int
    time_mask_fraction: float

    def checked(self) -> SpecAugmentSettings:
        """The settings as plain numbers. Raises UsageError for one that is out of range."""
        return SpecAugmentSettings(
            whole("time_warp", self.time_warp, 0),
            whole("freq_masks", self.freq_masks, 0),
            whole("freq_mask_width", self.freq_mask_width, 1),
            whole("time_masks", self.time_masks, 0),
            whole("time_mask_width", self.time_mask_width, 1),
            real("time_mask_fraction", self.time_mask_fraction, 0, 1),
        )


def warp_positions(frames: int, warp: int, random: RandomStream) -> NDArray[np.float64] | None:
    """For each new frame, its position among the old ones. None if there are too few frames to warp.

    One boundary between frames moves by up to `warp` frames, and the two sides stretch or shrink to fit.
    """
    if not warp or frames <= 2 * warp + 1:
        return None
    old = warp + 1 + random.below(frames - 2 * warp - 1)
    new = old - warp + random.below(2 * warp + 1)
    return np.interp(np.arange(frames), (-0.5, new - 0.5, frames - 0.5), (-0.5, old - 0.5, frames - 0.5))


def nearest_frames(positions: NDArray[np.float64]) -> Indices:
    return (positions + 0.5).astype(np.int64)


def mask(feats: NDArray[Any], settings: SpecAugmentSettings, random: RandomStream) -> None:
    """Fills runs of bins and runs of frames with the mean of `feats`, in place."""
    mean = feats.mean()
    _fill_runs(feats.T, settings.freq_masks, settings.freq_mask_width, mean, random)
    budget = settings.time_mask_fraction * len(feats)
    if count := min(settings.time_masks, math.ceil(budget / settings.time_mask_width)):
        _fill_runs(feats, count, min(settings.time_mask_width, int(budget // count)), mean, random)


def _fill_runs(matrix: NDArray[Any], count: int, width: int, value: float, random: RandomStream) -> None:
    """Each run has fewer rows than `width`, and fewer than the matrix."""
    if width := min(width, len(matrix)):
        for _ in range(count):
            size = random.below(width)
            start = random.below(len(matrix) - size)
            matrix[start : start + size] = value
