"""Which utterances of each dataset an epoch of a mixture has, and in which part of the epoch.

Each dataset is walked round and round in one fixed order, and an epoch takes the next stretch of that walk.
The epoch is cut into sections, each with its share of every stretch, and each section is bucketed by length
on its own. That keeps the shares even when the datasets differ in length, and keeps repeats apart.

Saved cursors depend on all of this. A change to it needs a new STATE_VERSION in _schedule.py.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np

from kio_client.core.batch import Indices
from kio_client.core.rng import draw, draws
from kio_client.training._planning.plan import sorting_order

MAX_SIZE = 2**31 - 1
"""The most utterances in an epoch. `walk` packs two numbers of this size into 64 bits."""
_MAX_SECTIONS = 128
_MIN_SECTION_BATCHES = 8


def apportion(weights: Sequence[int | Fraction], total: int, dice: int | None = None) -> list[int]:
    """Whole numbers that sum to `total`, each less than 1 from its exact share.

    With `dice`, a random number, each is rounded up or down at random, and is right on average.
    """
    whole = sum(weights)
    offset = Fraction(whole, 2) if dice is None else dice % whole
    ends = [(weight * total + offset) // whole for weight in accumulate(weights)]
    return [int(end - start) for start, end in pairwise([0, *ends])]


def walk(
    size: int, count: int, source: int, seed: int, epoch: int, *, adjacent: bool = False
) -> tuple[Indices, Indices]:
    """The `count` positions that an epoch takes from a dataset, and how often each came before in it.

    They are spread over the whole dataset, unless they are to be `adjacent`.
    """
    start = epoch * count % size
    # The stretch is shuffled anew in each epoch, but one round of the dataset ends before the next begins.
    bits = draws(count, "walk", source, seed, epoch)
    if round_bits := ((start + count - 1) // size).bit_length():
        rounds = np.arange(start, start + count, dtype=np.uint64) // np.uint64(size)
        bits >>= np.uint64(round_bits)
        bits |= rounds << np.uint64(64 - round_bits)
    steps = sorting_order(bits)
    stride = 1 if adjacent else _stride(size)
    positions = steps * stride
    positions += (start * stride + draw("origin", source, seed)) % size
    positions -= positions // size * size  # numpy's % is several times slower
    return positions, steps // size


def sections(counts: Sequence[int], batches: int, unit: int, seed: int, epoch: int) -> Iterator[Indices]:
    """For each section, its utterances, as indices into the datasets' stretches laid end to end.

    The epoch has about so many `batches`. All sections but the last hold a multiple of `unit` utterances.
    """
    # More sections spread the datasets more evenly and larger ones need less padding, so both grow.
    number = max(min(math.isqrt(batches), batches // _MIN_SECTION_BATCHES, _MAX_SECTIONS), 1)
    total, ends, left = sum(counts), list(accumulate(counts)), list(counts)
    bounds = [total * section // number // unit * unit for section in range(number)]
    for start, stop in pairwise([*bounds, total]):
        taken = apportion(left, stop - start, draw("shares", start, seed, epoch))
        yield np.concatenate(
            [np.arange(end - rest, end - rest + n) for end, rest, n in zip(ends, left, taken, strict=True)]
        )
        left = [rest - n for rest, n in zip(left, taken, strict=True)]


def _stride(size: int) -> int:
    """A step that visits every position. Near the golden section, any stretch covers the dataset evenly."""
    stride = (math.isqrt(5 * size * size) - size) // 2
    while math.gcd(stride, size) != 1:
        stride += 1
    return stride
