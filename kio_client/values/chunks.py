"""Many entries in one array, for tables in which a Python object for each value would be the main cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client import kernels
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import to_texts
from kio_client.core.kinds import KINDS
from kio_client.values.unpacking import holds_arrays, unpack


@dataclass(frozen=True, slots=True, eq=False)
class Chunk:
    """Consecutive entries. The value of `keys[i]` is `data[offsets[i] : offsets[i + 1]]`."""

    keys: list[str]
    data: NDArray[Any]
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.keys)


def chunks_of(batch: Batch, cast: bool) -> Iterator[Chunk]:
    """A new chunk begins wherever the width or the encoding changes. An error follows the good entries."""
    if batch.keys and not holds_arrays(batch.kind):
        kinds = ", ".join(filter(holds_arrays, KINDS))
        raise UsageError(f"chunks() cannot join values of the kind {batch.kind}. It takes {kinds}")
    for run in _uniform_runs(batch):
        # The first value shows what type and width the ordinary reader would give.
        first = next(unpack(run, cast))
        offsets = np.cumsum(np.fromiter([0, *run.rows], np.int64))
        data = kernels.concatenated(run.encodings, run.rows, run.cols, run.data, int(offsets[-1]), first)
        if data is None:
            yield from _joined_singly(run, cast, offsets)
        else:
            yield Chunk(to_texts(run.keys), data, offsets)


def _uniform_runs(batch: Batch) -> Iterator[Batch]:
    if len(set(batch.encodings)) == len(set(batch.cols)) == 1:  # the usual case, with no pair for each entry
        yield batch
        return
    start = 0
    for _, members in groupby(zip(batch.encodings, batch.cols, strict=True)):
        stop = start + len(list(members))
        yield batch.slice(start, stop)
        start = stop


def _joined_singly(run: Batch, cast: bool, offsets: NDArray[np.int64]) -> Iterator[Chunk]:
    """The general way, which also casts, and which reports a malformed entry."""
    values: list[NDArray[Any]] = []

    def chunk() -> Chunk:
        count = len(values)
        return Chunk(to_texts(run.keys[:count]), np.concatenate(values), offsets[: count + 1].copy())

    try:
        values += unpack(run, cast)
    except DataError:
        yield chunk()
        raise
    yield chunk()
