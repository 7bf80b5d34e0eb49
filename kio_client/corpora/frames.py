"""Guesses whether a field has an item for each frame of the main field, when no Field declares it."""

from __future__ import annotations

import numpy as np

from kio_client.core.batch import Indices
from kio_client.corpora.column import MATRICES

LABELS = ("int32_vector", "int8_vector", "int32_vector_vector", "posterior", "gauss_post")
VECTORS = ("float_vector", "double_vector")

_NEAR_FRAMES = 3
"""Lengths this close were meant to match. Tools that frame the edges differently differ by this much."""
_NEAR_SHARE = 1 / 8
"""Labels within this share of the frames were meant to match too, as before a change of speed."""
_LONGEST_HOP = 700
"""In samples: 40 ms at 16 kHz, and a little more. The characters of a transcript are sparser."""
_WIDE_SPREAD = 8 * _NEAR_FRAMES
"""If the middle half of the lengths spans this much, they do not follow the audio by chance at any hop."""


def may_be_timed(name: str, kind: str, main_kind: str) -> bool:
    """Whether a field of this name and kind could have an item for each frame."""
    if kind == "token_vector":
        return name != "text" and main_kind in (*MATRICES, "wave")
    return kind in MATRICES + LABELS + VECTORS or kind == main_kind == "wave"


def follows_frames(name: str, kind: str, lengths: Indices, main_kind: str, frames: Indices) -> bool | None:
    """None if the field may run in time with the main field anyway, for instance at another rate."""
    if name == "vad" and main_kind in MATRICES:
        return True
    varied = bool(np.ptp(lengths))
    if kind in VECTORS and not varied:
        # Vectors of one size are embeddings, unless every utterance has that length too, when it is unclear.
        return None if np.array_equal(lengths, frames) else False
    if main_kind in MATRICES or kind == main_kind == "wave":
        slack = np.maximum(_NEAR_FRAMES, frames * (_NEAR_SHARE if kind in LABELS and varied else 0))
        if 2 * np.count_nonzero(abs(lengths - frames) <= slack) >= len(lengths):
            return True
    elif main_kind == "wave" and _grows_with(lengths, frames):
        return None
    return None if varied and kind != "token_vector" else False


def _grows_with(lengths: Indices, samples: Indices) -> bool:
    """Whether there is an item for every so many samples, as there is in an alignment."""
    share = np.median(lengths / np.maximum(samples, 1))
    near = abs(lengths - share * samples) <= _NEAR_FRAMES
    telling = share * _LONGEST_HOP >= 1 or np.ptp(np.percentile(lengths, [25, 75])) >= _WIDE_SPREAD
    return bool(telling and 2 * np.count_nonzero(near) >= len(lengths))
