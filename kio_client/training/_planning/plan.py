"""The batches of an epoch: a pure function of the lengths, the limits, the seed and the epoch.

A plan is one order of all utterances, cut into batches. It knows no world size, so a position in an epoch is
one cursor: how many utterances of that order are consumed. A step gives the next batches to the ranks.

1. Utterances are sorted by length. A little noise on each length gives them new neighbours in every epoch.
2. That order is cut into batches within the limits.
3. Groups of neighbouring batches are dealt to sweeps, which run from long to short and back in turn. Each
   sweep is a fair sample of the data, and consecutive batches have similar lengths, wherever a step begins
   and however many ranks share it.

Saved cursors point into this order. A change to it needs a new STATE_VERSION in _schedule.py.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Indices
from kio_client.core.rng import draw, draws

_NOISE_BITS = 5
"""Noise stretches a length by up to 2**-5, which costs about half as much in padding."""
_GROUP_BATCHES = 8
_SWEEP_BATCHES = 256
_MIN_SWEEPS = 4


@dataclass(frozen=True, slots=True)
class Plan:
    order: Indices
    """The utterances of the epoch, each once."""
    ends: Indices
    """Where in `order` each batch ends."""
    drop_last: bool = False
    """Whether a last step that has too few batches for the ranks is dropped. Otherwise they are split."""

    def steps_left(self, cursor: int, world_size: int) -> int:
        batches = len(self.ends) - int(self.ends.searchsorted(cursor, "right"))
        return batches // world_size if self.drop_last else -(-batches // world_size)

    def step(self, cursor: int, world_size: int) -> list[int]:
        """The `world_size + 1` bounds in `order` of the step at `cursor`. The last is the next cursor.

        Batches at the end of the epoch are split, never merged, until each rank has one. If too few
        utterances remain for that, the highest ranks get nothing in the last step.
        """
        first = int(self.ends.searchsorted(cursor, "right"))
        ends: list[int] = self.ends[first : first + world_size].tolist()
        if self.drop_last:
            return [cursor, *ends]
        # Each later step needs an utterance for each rank.
        latest = len(self.order) - (self.steps_left(cursor, world_size) - 1) * world_size
        stop = min(ends[-1], latest) if latest - cursor >= world_size else ends[-1]
        return _split([cursor, *(end for end in ends if end < stop), stop], world_size)


def plan_epoch(
    lengths: Indices,
    *,
    max_frames: int | None = None,
    batch_size: int | None = None,
    size_limits: Indices | None = None,
    shuffle: bool = True,
    seed: int = 0,
    epoch: int = 0,
) -> Plan:
    """Without `shuffle`, the plan runs from the longest utterance to the shortest in every epoch.

    `size_limits` gives for each utterance the greatest size of a batch that holds it.
    """
    if not len(lengths):
        return Plan(np.empty(0, np.int64), np.empty(0, np.int64))
    if not shuffle:
        order = np.argsort(-lengths, kind="stable")
        return Plan(order, _ends(_capacities(lengths[order], max_frames, batch_size), size_limits, order))

    order = _noisily_sorted(lengths, seed, epoch)
    capacities = _capacities(lengths[order], max_frames, batch_size)
    if max_frames is not None and capacities[0] < len(lengths):
        # Where lengths lie too far apart for the noise to reorder them, this still moves the cuts.
        capacities[0] -= draw("first", seed, epoch) % int(capacities[0])
    ends = _ends(capacities, size_limits, order)
    del capacities

    turns = _sweeps(len(ends), seed, epoch)
    sizes = np.diff(ends, prepend=0)[turns]
    new_ends = np.cumsum(sizes)
    sources = np.repeat(ends[turns] - new_ends, sizes)
    sources += np.arange(len(order))
    return Plan(order[sources], new_ends)


def shuffled(count: int, *causes: int | str) -> Indices:
    """The numbers below `count`, in an order that depends only on `causes`."""
    return sorting_order(draws(count, *causes))


def sorting_order(bits: NDArray[np.uint64]) -> Indices:
    """The indices that sort `bits` by their high bits. The result takes over the memory of `bits`."""
    # With the index in the low bits no two are equal, so a fast unstable sort has only one possible result.
    index_mask = np.uint64((1 << len(bits).bit_length()) - 1)
    bits &= ~index_mask
    bits |= np.arange(len(bits), dtype=np.uint64)
    bits.sort()
    bits &= index_mask
    return bits.view(np.int64)


def _noisily_sorted(lengths: Indices, seed: int, epoch: int) -> Indices:
    """The utterances, roughly from the longest to the shortest."""
    bits = draws(len(lengths), "noise", seed, epoch)
    # Random bits low in the mantissa of 1.0 make a factor just above 1.
    bits >>= np.uint64(12 + _NOISE_BITS)
    bits |= np.float64(1).view(np.uint64)
    stretched = bits.view(np.float64)
    stretched *= lengths + 1
    # Positive floats sort as their bits do.
    return sorting_order(bits)[::-1]


def _capacities(lengths: Indices, max_frames: int | None, batch_size: int | None) -> Indices:
    """For each position, how many utterances fit in a batch that starts there. It never decreases."""
    most = min(batch_size or len(lengths), len(lengths))
    if max_frames is None:
        return np.full(len(lengths), most)
    longest_ahead = np.maximum.accumulate(lengths[::-1])[::-1]
    capacities: Indices = max_frames // np.maximum(longest_ahead, 1, out=longest_ahead)
    return capacities.clip(1, most, out=capacities)


def _ends(capacities: Indices, size_limits: Indices | None, order: Indices) -> Indices:
    """The ends of the batches. Size limits follow no order, so with them each batch is found in turn."""
    if size_limits is None:
        return _cut(capacities)
    limits = np.minimum(size_limits[order], capacities)
    sizes = np.arange(1, limits.max() + 1)
    ends = [0]
    while (start := ends[-1]) < len(limits):
        allowed = np.minimum.accumulate(limits[start : start + limits[start]])
        ends.append(start + int(np.count_nonzero(allowed >= sizes[: len(allowed)])))
    return np.array(ends[1:])


def _cut(capacities: Indices) -> Indices:
    """The ends of the batches, found a run of equal sizes at a time."""
    runs = []
    start = 0
    while start < len(capacities):
        size = int(capacities[start])
        runs.append(np.arange(start, capacities.searchsorted(size, "right"), size) + size)
        start = int(runs[-1][-1])
    ends: Indices = np.concatenate(runs)
    ends[-1] = len(capacities)
    return ends


def _sweeps(batches: int, seed: int, epoch: int) -> Indices:
    """The order in which to take batches that are sorted by length."""
    groups = -(-batches // _GROUP_BATCHES)
    # An even number of sweeps returns to the length at which it began, so the order can be rotated. It is
    # rotated to end on the one group that may be short, so that the other groups stay aligned with the steps.
    sweeps = max(_MIN_SWEEPS, batches // (2 * _SWEEP_BATCHES) * 2)
    last = draw("last", seed, epoch) % groups
    sizes = np.full(groups, _GROUP_BATCHES)
    sizes[last] -= groups * _GROUP_BATCHES - batches

    group = np.arange(groups)
    offsets = (draws(groups // sweeps + 1, "deal", seed, epoch) % np.uint64(sweeps)).astype(np.int64)
    sweep = (group + offsets[group // sweeps]) % sweeps
    place = sweep * groups + np.where(sweep % 2, groups - 1 - group, group)
    place = (place - place[last] - 1) % (sweeps * groups)
    return np.lexsort((draws(batches, "within", seed, epoch), place.repeat(sizes)))


def _split(bounds: list[int], parts: int) -> list[int]:
    """Adds cuts to `bounds`, in the largest batches first, until they mark `parts` batches."""
    if len(bounds) > parts:
        return bounds
    start, stop = bounds[0], bounds[-1]
    if stop - start <= parts:
        return [min(start + part, stop) for part in range(parts + 1)]
    sizes = [end - begin for begin, end in pairwise(bounds)]
    pieces = [1] * len(sizes)
    largest = sorted((-float(size), batch) for batch, size in enumerate(sizes))
    for _ in range(parts - len(sizes)):
        batch = largest[0][1]
        pieces[batch] += 1
        heapq.heapreplace(largest, (-sizes[batch] / pieces[batch], batch))
    return [
        begin + size * piece // count
        for begin, size, count in zip(bounds, sizes, pieces, strict=False)
        for piece in range(count)
    ] + [stop]
