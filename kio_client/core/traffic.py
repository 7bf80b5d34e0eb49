"""Counts where the entries of one piece of work came from: a server, or the disk cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kio_client.core.forks import ForkSafeLock

TRAFFIC_COUNTS = ("fetched_bytes", "cache_hits", "cache_misses")

_counts: ContextVar[Counter[str] | None] = ContextVar("traffic", default=None)
_lock = ForkSafeLock()


@contextmanager
def counting_traffic() -> Iterator[Counter[str]]:
    """Gives the counts of what is fetched inside the block, also by threads that it starts."""
    counts: Counter[str] = Counter()
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


def count_traffic(name: str, amount: int) -> None:
    if (counts := _counts.get()) is not None:
        with _lock:
            counts[name] += amount
