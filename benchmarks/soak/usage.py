"""What the processes hold over time, and whether it levels off."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from statistics import median

import psutil

PERIODS = 10
_MOST_GROWTH = 1.1

Usage = dict[str, float]


def measure(side: str, processes: Iterable[psutil.Process]) -> Usage:
    memory = descriptors = threads = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            memory += process.memory_info().rss
            descriptors += process.num_fds()
            threads += process.num_threads()
    return {f"{side} MiB": memory / 2**20, f"{side} descriptors": descriptors, f"{side} threads": threads}


def by_period(samples: Sequence[Usage]) -> list[Usage]:
    count = len(samples)
    return [_typical(samples[count * i // PERIODS : count * (i + 1) // PERIODS]) for i in range(PERIODS)]


def still_growing(periods: Sequence[Usage]) -> list[str]:
    """What ends over a tenth above its highest in the middle of the run, where it should have settled."""
    middle, end = periods[4:7], _typical(periods[-2:])
    return [name for name in end if end[name] > _MOST_GROWTH * max(period[name] for period in middle)]


def _typical(samples: Sequence[Usage]) -> Usage:
    return {name: median(sample[name] for sample in samples) for name in samples[0]}
