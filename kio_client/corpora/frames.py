"""Whether a field has an item for each frame of the signal, where no Field says."""

from __future__ import annotations

import numpy as np

from kio_client.core.batch import Indices
from kio_client.corpora.column import MATRICES

LABELS = ("int32_vector", "int8_vector", "int32_vector_vector", "posterior", "gauss_post")
VECTORS = ("float_vector", "double_vector")

_NEAR_FRAMES = 3
"""Lengths that are this close were meant to match: another way to frame the edges costs up to so many."""
_NEAR_SHARE = 1 / 8
"""So were labels within this share, such as those from before a change of speed. No transcript is so long."""


def may_be_timed(name: str, kind: str, signal_kind: str) -> bool:
    """Whether the field's lengths are worth a look."""
    if kind == "token_vector":
        return name != "text" and signal_kind in MATRICES
    return kind in MATRICES + LABELS + VECTORS or kind == signal_kind == "wave"


def follows_frames(name: str, kind: str, lengths: Indices, signal_kind: str, frames: Indices) -> bool | None:
    """None if the field may run in time with the signal all the same, for instance at another rate."""
    if name == "vad" and signal_kind in MATRICES:
        return True
    varied = bool(np.ptp(lengths))
    if kind in VECTORS and not varied:
        # Vectors of one size are embeddings, but nothing shows it if every utterance is that long too.
        return None if np.array_equal(lengths, frames) else False
    if signal_kind in MATRICES or kind == signal_kind == "wave":
        slack = np.maximum(_NEAR_FRAMES, frames * (_NEAR_SHARE if kind in LABELS and varied else 0))
        if 2 * np.count_nonzero(abs(lengths - frames) <= slack) >= len(lengths):
            return True
    return None if varied and kind != "token_vector" else False
