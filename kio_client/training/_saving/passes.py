"""Cuts a pass over a dataset into chunks, and works on those in threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from kio_client.core.batch import Indices
from kio_client.training._planning.planner import Member

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_CHUNK_BYTES = 8 << 20
_CHUNK_UTTERANCES = 256
_SAMPLE_BYTES, _FRAME_BYTES = 2, 320


class PassSettings(NamedTuple):
    seed: int
    epoch: int
    jobs: int


def costs_of(member: Member) -> Indices:
    """About how many bytes each utterance takes in memory."""
    corpus = member.chain.corpus
    is_audio = corpus.main and corpus.columns[corpus.main].kind == "wave"
    sizes = corpus.lengths[member.rows] * (_SAMPLE_BYTES if is_audio else _FRAME_BYTES)
    return np.maximum(sizes, _CHUNK_BYTES // _CHUNK_UTTERANCES)


def chunk_starts(costs: Indices) -> Indices:
    """The positions at which the chunks after the first begin."""
    return np.flatnonzero(np.diff((costs.cumsum() - costs) // _CHUNK_BYTES)) + 1


def in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item], jobs: int
) -> Generator[_Result, None, None]:
    """As `map`. Unlike an executor's `map`, it works only a little ahead, so memory stays bounded."""
    if jobs == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(jobs, "kio")
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
