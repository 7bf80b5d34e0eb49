"""Randomness that is a pure function of its inputs, on every platform and every version of numpy.

numpy does not promise that a generator's stream survives an upgrade, and a checkpoint must.
"""

from __future__ import annotations

import hashlib

import numpy as np
from numpy.typing import NDArray

from kio_client.core.keys import to_bytes


def draw(*causes: int | str) -> int:
    """64 bits that depend on `causes` alone."""
    text = "\n".join(map(str, causes))
    return int.from_bytes(hashlib.blake2b(to_bytes(text), digest_size=8).digest(), "little")


def draws(count: int, *causes: int | str) -> NDArray[np.uint64]:
    """`count` distinct numbers: the SplitMix64 sequence that starts from `draw(*causes)`."""
    bits = np.arange(1, count + 1, dtype=np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(draw(*causes))
    shifted = np.empty_like(bits)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= np.right_shift(bits, np.uint64(shift), out=shifted)
        bits *= np.uint64(factor)
    return bits


def crop_start(frames: int, length: int, seed: int, epoch: int, key: str) -> int:
    """Where a random stretch of `length` begins, among an utterance's `frames`."""
    return draw("crop", seed, epoch, key) % (max(frames - length, 0) + 1)
