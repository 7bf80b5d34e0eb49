"""Selects and matches millions of keys, a chunk at a time, so that few are Python objects at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Indices
from kio_client.kernels import KeyIndex, Strings

_CHUNK = 8192


def chunks(indices: Indices, size: int = _CHUNK) -> Iterator[Indices]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def selected(strings: Strings, indices: Indices) -> Strings:
    return Strings.join(Strings.of(strings.take(chunk)) for chunk in chunks(indices))


def locate(wanted: Strings, among: Strings, index: KeyIndex) -> Indices:
    """The first position in `among` of each of `wanted`, or -1. `index` is the KeyIndex of `among`."""
    everything = np.arange(len(wanted))
    # The files of a sound data dir list the same keys in the same order.
    if not index.duplicates and wanted.blob == among.blob and np.array_equal(wanted.ends, among.ends):
        return everything
    return concatenated(np.array(index.find(wanted.take(chunk)), np.int64) for chunk in chunks(everything))


def aligned(values: NDArray[Any], keys: Strings, wanted: Strings) -> NDArray[Any]:
    """The `values` of `keys` in the order of `wanted`, with -1 where there is none."""
    return np.append(values, -1)[locate(wanted, keys, KeyIndex(keys))]


def concatenated(pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, np.int64), *pieces])
