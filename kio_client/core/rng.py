"""Randomness that is a pure function of its inputs, on every platform and every version of numpy.

numpy does not promise that a generator's stream survives an upgrade, and a checkpoint must.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from kio_client.core.keys import to_bytes

_MASK = (1 << 64) - 1
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_REPEAT_STEP = 0xD1B54A32D192ED03


def draw(*causes: int | str) -> int:
    """64 bits that depend on `causes` alone."""
    text = "\n".join(map(str, causes))
    return int.from_bytes(hashlib.blake2b(to_bytes(text), digest_size=8).digest(), "little")


def draws(count: int, *causes: int | str) -> NDArray[np.uint64]:
    """`count` distinct numbers: the SplitMix64 sequence that starts from `draw(*causes)`."""
    bits = np.arange(1, count + 1, dtype=np.uint64)
    bits *= np.uint64(_STEP)
    bits += np.uint64(draw(*causes))
    return _scramble(bits)


def key_hashes(keys: Iterable[bytes]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxh3_64_intdigest, keys), np.uint64)


class RandomStream:
    """The random numbers of one key, in order. `repeat` tells apart the times that it comes in an epoch."""

    def __init__(self, key: str, repeat: int, *causes: int | str) -> None:
        self._state = xxh3_64_intdigest(to_bytes(key)) + repeat * _REPEAT_STEP + draw(*causes)

    def bits(self) -> int:
        """The next 64 bits, by SplitMix64."""
        self._state = bits = (self._state + _STEP) & _MASK
        for shift, factor in _ROUNDS:
            bits = (bits ^ bits >> shift) * factor & _MASK
        return bits

    def below(self, count: int) -> int:
        """One of 0 to `count` - 1."""
        return self.bits() % count

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        """From `low` up to `high`, which is not included."""
        return low + (high - low) * (self.bits() >> 11) / (1 << 53)


def first_bits(hashes: NDArray[np.uint64], repeats: ArrayLike, *causes: int | str) -> NDArray[np.uint64]:
    """The first `bits()` of the RandomStream of each key, from their `key_hashes`."""
    bits = hashes + np.array(repeats, np.uint64, ndmin=1) * np.uint64(_REPEAT_STEP)
    bits += np.uint64((draw(*causes) + _STEP) & _MASK)
    return _scramble(bits)


def _scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    shifted = np.empty_like(bits)
    for shift, factor in _ROUNDS:
        bits ^= np.right_shift(bits, np.uint64(shift), out=shifted)
        bits *= np.uint64(factor)
    return bits


def crop_start(frames: int, length: int, seed: int, epoch: int, key: str) -> int:
    """Where a random stretch of `length` begins, among an utterance's `frames`."""
    return draw("crop", seed, epoch, key) % (max(frames - length, 0) + 1)
